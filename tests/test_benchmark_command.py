import csv
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from shapes import EXAMPLES, REFERENCE, SOURCE

import pcreg
from pcreg.evaluation.suites import MATRIX_COLUMNS

REFERENCE_FROM_SOURCE = np.loadtxt(EXAMPLES / "true_pose.txt")
SYNTHETIC_ARGUMENTS = "modelnet40", "--data", "synthetic"


@pytest.fixture
def run_benchmark(run_cli):
    return lambda *arguments: run_cli("benchmark", *arguments, "--device", "cpu")


@pytest.fixture
def run_benchmark_json(run_benchmark):
    def run(*arguments):
        exit_code, stdout, stderr = run_benchmark(*arguments, "--json")
        assert (exit_code, stderr) == (0, "")
        return json.loads(stdout)["results"]

    return run


def read_rows(name):
    with Path(name).open() as file:
        return list(csv.DictReader(file))


def write_pairs(*rows):
    shutil.copy(SOURCE, "=[red]a.ply")
    lines = [f"=[red]a.ply,{REFERENCE},{','.join(map(str, row))}" for row in rows]
    Path("input.csv").write_text("\n".join([f"source,reference,{','.join(MATRIX_COLUMNS)}", *lines]))
    return "input.csv"


def test_documented_command_runs(run_benchmark):
    [command] = re.findall(r"```sh\n(.*?)```", (EXAMPLES.parent / "docs/benchmark_command.md").read_text(), re.DOTALL)
    exit_code, stdout, stderr = run_benchmark(*shlex.split(command)[2:])
    assert (exit_code, stderr) == (0, "")
    assert all(text in stdout for text in ("not ModelNet40", "crop", "Chamfer", "graphite.onnx", "the data's"))
    assert [row["method"] for row in read_rows("pairs.csv")] == ["graphite", "plain-icp"] * 2
    assert Path("recall.png").read_bytes().startswith(b"\x89PNG")


def test_json_has_an_entry_for_each_method_and_protocol(run_benchmark_json, monkeypatch):
    monkeypatch.setenv("PCREG_DATA", "synthetic")
    options = "--protocol clean --protocol dcp-unseen --method auto --method icp --limit 1"
    entries = run_benchmark_json("modelnet40", *options.split())
    assert [(entry["protocol"], entry["method"]) for entry in entries] == [
        (protocol, method) for protocol in ("clean", "dcp-unseen") for method in ("auto", "icp")
    ]
    for entry in entries[::2]:
        error_keys = "rotation_error", "translation_error", "chamfer", "r_rmse", "r_mae", "t_rmse", "t_mae"
        assert max(entry[key] for key in error_keys) < 0.1
        assert entry["pairs"] == 1 and entry["seconds"] > 0


def test_pair_results_are_independent_of_limit_and_process(run_benchmark_json):
    for limit in 2, 8:
        run_benchmark_json(
            *SYNTHETIC_ARGUMENTS, "--method", "plain-icp", "--keep", 0.5, "--limit", limit, "--csv", f"{limit}.csv"
        )
    short_run, long_run = (
        [(row["pair"], float(row["rotation_error"])) for row in read_rows(f"{limit}.csv")] for limit in (2, 8)
    )
    assert len(long_run) == 8 and dict(short_run) == pytest.approx(dict(long_run[::7]))


def test_pair_table_counts_correct_incorrect_and_unrelated_pairs(run_benchmark_json):
    table = write_pairs(REFERENCE_FROM_SOURCE[:3].ravel(), np.eye(4)[:3].ravel(), [""] * 12)
    [entry] = run_benchmark_json("pairs", table, "--csv", "out.csv", "--plot", "out.svg")
    assert [entry[key] for key in ("pairs", "recall", "right_aligned", "wrong_aligned")] == [3, 0.5, 1, 2]
    rows = read_rows("out.csv")
    assert rows[0]["source"] == "'=[red]a.ply"
    assert [row["right"] for row in rows] == ["True", "False", "False"]


def test_open3d_baselines_register_an_easy_pair(run_benchmark_json):
    pytest.importorskip("open3d", exc_type=ImportError)
    Path("input.csv").write_text(
        f"source,reference,{','.join(MATRIX_COLUMNS)}\nrotated.npy,points.npy,0,-1,0,9,1,0,0,0,0,0,1,0"
    )
    points = pcreg.read(SOURCE).points[::4] * 1000
    np.save("points.npy", points)
    np.save("rotated.npy", (points - [9, 0, 0]) @ [[0, -1, 0], [1, 0, 0], [0, 0, 1]])
    entries = run_benchmark_json("pairs", "input.csv", "--method", "fgr", "--method", "fpfh-ransac")
    assert [(entry["recall"], entry["wrong_aligned"]) for entry in entries] == [(1, None)] * 2


def test_3dmatch_evaluates_a_scene_in_the_official_layout(run_benchmark_json, run_benchmark):
    for directory in "data/[b]room", "data/[b]room-evaluation", "other/[b]room-evaluation":
        Path(directory).mkdir(parents=True)
    for index, path in enumerate([REFERENCE, SOURCE, SOURCE]):
        shutil.copy(path, f"data/[b]room/cloud_bin_{index}.ply")
    incorrect_transform = REFERENCE_FROM_SOURCE + np.outer([1, 0, 0, 0], [0, 0, 0, 5])
    for root, transform in ("data", REFERENCE_FROM_SOURCE), ("other", incorrect_transform):
        for name, matrix in ("gt.log", transform), ("gt.info", np.eye(6)):
            rows = "\n".join(" ".join(map(str, row)) for row in matrix)
            Path(root, "[b]room-evaluation", name).write_text(f"0 1 3\n{rows}\n0 2 3\n{rows}\n")
    keys = "scene", "pairs", "feature_match_recall", "registration_pairs", "registration_recall", "wrong_aligned"
    scene, mean = run_benchmark_json("3dmatch", "--data", "data", "--voxel", 0.02)
    assert [scene[key] for key in keys] == ["[b]room", 2, 1, 1, 1, 0] and mean == scene | {"scene": "mean"}
    scene, _ = run_benchmark_json("3dmatch", "--data", "data", "--poses", "other", "--voxel", 0.02)
    assert [scene[key] for key in keys] == ["[b]room", 2, 0, 1, 0, 1]

    _, stdout, _ = run_benchmark("3dmatch", "--data", "data", "--no-registration")
    assert "[b]room" in stdout and "registration recall" not in stdout
    Path("data/[b]room-evaluation/gt.log").write_text("0 1 3\n1 0 0")
    exit_code, _, stderr = run_benchmark("3dmatch", "--data", "data")
    assert exit_code == 1 and "gt.log: is not a list" in stderr


@pytest.mark.parametrize(
    ("arguments", "expected_exit_code", "cause"),
    [
        ((*SYNTHETIC_ARGUMENTS, "--protocol", "clean", "--keep", 0.5), 2, "only with --protocol crop"),
        ((*SYNTHETIC_ARGUMENTS, "--separate-noise"), 2, "only to --protocol dcp-noise"),
        ((*SYNTHETIC_ARGUMENTS, "--voxel", 0), 2, "above 0"),
        ((*SYNTHETIC_ARGUMENTS, "--csv", "input.csv"), 1, "use --force"),
        ((*SYNTHETIC_ARGUMENTS, "--plot", "a.doc"), 1, "must end in .png"),
        ((*SYNTHETIC_ARGUMENTS, "--baselines"), 1, "needs the open3d extra"),
        (("pairs", "input.csv", "--csv", "input.csv", "--force"), 1, "is an input"),
        (("pairs", "missing.csv"), 1, "missing.csv: No such file"),
        (("3dmatch", "--data", "."), 1, "gt.log"),
    ],
)
def test_invalid_arguments_are_rejected_before_the_run(
    run_benchmark, monkeypatch, arguments, expected_exit_code, cause
):
    monkeypatch.setitem(sys.modules, "open3d", None)
    original_text = Path(write_pairs(REFERENCE_FROM_SOURCE[:3].ravel())).read_text()
    exit_code, stdout, stderr = run_benchmark(*arguments)
    assert (exit_code, stdout, stderr.count("\n")) == (expected_exit_code, "", 1) and cause in stderr
    assert Path("input.csv").read_text() == original_text
