import errno
import json
import shutil
import subprocess
import sys
import tomllib
from dataclasses import fields
from functools import partial
from inspect import signature
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from shapes import EXAMPLES, REFERENCE, SOURCE, compute_mean_error, make_asymmetric_mesh, make_scan_pair, save_obj

import pcreg
from pcreg.cli import align, batch
from pcreg.config import AlignOptions
from pcreg.geometry.transforms import transform_points
from pcreg.simulator.shapes import make_box

OUTPUT_PATH, MATRIX_PATH = Path("source_to_reference.ply"), Path("source_to_reference.transform.txt")


@pytest.fixture
def run_align(run_cli):
    return partial(run_cli, "align")


def test_align_writes_transformed_source_and_matrix(run_align):
    code, stdout, stderr = run_align(SOURCE, REFERENCE)
    assert (code, stderr) == (0, "")
    assert all(
        label in stdout
        for label in ("aligned", "overlap", "residual", "rotation", "translation", OUTPUT_PATH.name, MATRIX_PATH.name)
    )
    matrix, points = np.loadtxt(MATRIX_PATH), pcreg.read(SOURCE).points
    assert np.array_equal(matrix, pcreg.align(SOURCE, REFERENCE).transform)
    assert compute_mean_error(matrix, np.loadtxt(EXAMPLES / "true_pose.txt"), points) < 0.002
    assert np.allclose(pcreg.read(OUTPUT_PATH).points, transform_points(matrix, points), atol=1e-6)
    assert sorted(Path().iterdir()) == [OUTPUT_PATH, MATRIX_PATH]


def test_stdout_contains_only_json(run_align):
    code, stdout, _ = run_align(SOURCE, REFERENCE, "--json", "-o", "output.ply")
    result = json.loads(stdout)
    assert (code, result["verdict"], result["format_version"]) == (0, "aligned", 1)
    assert result["transform"] == np.loadtxt("output.transform.txt").tolist()
    assert {"reason", "overlap", "rmse", "method", "seconds"} <= set(result)


def test_different_content_is_replaced_only_with_force(run_align):
    assert run_align(SOURCE, REFERENCE)[0] == run_align(SOURCE, REFERENCE)[0] == 0
    MATRIX_PATH.write_text("mine")
    OUTPUT_PATH.unlink()
    code, _, stderr = run_align(SOURCE, REFERENCE)
    assert (code, MATRIX_PATH.read_text(), OUTPUT_PATH.exists()) == (1, "mine", False)
    assert "--force" in stderr
    assert run_align(SOURCE, REFERENCE, "--force")[0] == 0
    assert np.loadtxt(MATRIX_PATH).shape == (4, 4)


@pytest.mark.parametrize("option", ["-o", "--transform"])
@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
def test_input_is_never_replaced(run_align, option, link):
    target = Path(shutil.copy(REFERENCE, "input.ply"))
    if link:
        link(target := Path("link.ply"), "input.ply")
    assert run_align(SOURCE, "input.ply", option, target, "--force")[0] == 1
    assert Path("input.ply").read_bytes() == REFERENCE.read_bytes()


def test_ambiguous_exits_3_and_still_writes(run_align):
    source, reference, _ = make_scan_pair(make_box(1, 0.6, 0.3))
    assert run_align(save_obj("a.obj", source), save_obj("b.obj", reference))[0] == 3
    assert len(pcreg.read("a_to_b.obj").points) == len(source)


def test_failed_exits_4_writes_nothing_and_names_stale_output(run_align):
    OUTPUT_PATH.write_text("previous")
    code, stdout, stderr = run_align(
        SOURCE, save_obj("reference.obj", 3 * make_scan_pair(make_asymmetric_mesh(0))[1]), "--force"
    )
    assert (code, OUTPUT_PATH.read_text(), MATRIX_PATH.exists()) == (4, "previous", False)
    assert stdout.startswith("failed")
    assert OUTPUT_PATH.name in stderr


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("[red]missing.ply", None, "no such file"),
        ("empty.ply", b"", "empty"),
        ("half.ply", SOURCE.read_bytes()[:5000], "truncated"),
        ("few.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\n", "too few points"),
    ],
    ids=["missing", "empty", "truncated", "few"],
)
def test_bad_input_prints_one_error_line(run_align, name, content, cause):
    if content is not None:
        Path(name).write_bytes(content)
    code, stdout, stderr = run_align(name, REFERENCE, "--json")
    assert (code, stdout, stderr.count("\n")) == (1, "", 1)
    assert name in stderr
    assert cause in stderr.lower()


@pytest.mark.parametrize(
    "arguments", [[SOURCE], [SOURCE, REFERENCE, "--method", "x"], [SOURCE, REFERENCE, "--points", 1]]
)
def test_bad_usage_exits_2(run_align, arguments):
    assert run_align(*arguments)[0] == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "a" * 256 + ".ply"], "too long"),
        (["-o", "a" * 250 + ".ply"], "transform.txt: File name too long"),
        (["-o", "A.ply", "--deviation", "a.ply"], "macOS and Windows"),
    ],
    ids=["long_name", "long_matrix_name", "case_collision"],
)
def test_invalid_output_name_prints_one_error_line(run_align, arguments, cause):
    code, stdout, stderr = run_align(SOURCE, REFERENCE, *arguments)
    assert (code, stdout, stderr.count("\n"), list(Path().iterdir())) == (1, "", 1, [])
    assert cause in stderr


@pytest.mark.parametrize(
    ("error", "expected_text"),
    [
        (MemoryError(), "out of memory"),
        (RuntimeError("Non-zero status code returned while running Gather node: std::bad_alloc"), "out of memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "out of memory"),
        (OSError(errno.ENAMETOOLONG, "File name too long", "cache"), "cache: File name too long"),
    ],
)
def test_system_error_prints_one_error_line(run_align, monkeypatch, error, expected_text):
    monkeypatch.setattr("pcreg.api.align_scans", Mock(side_effect=error))
    code, stdout, stderr = run_align(SOURCE, REFERENCE)
    assert (code, stdout, stderr.count("\n")) == (1, "", 1)
    assert expected_text in stderr


@pytest.mark.parametrize("command", [align, batch])
def test_commands_expose_every_align_option_with_its_default(command):
    expected_defaults = {field.name: field.default for field in fields(AlignOptions) if field.name != "inliers"}
    parameters = signature(command).parameters
    assert {name: parameters[name].default for name in expected_defaults} == expected_defaults


def test_version_is_that_of_the_project(run_cli):
    expected_version = tomllib.loads((EXAMPLES.parent / "pyproject.toml").read_text())["project"]["version"]
    assert run_cli("--version") == (0, f"pcreg {expected_version}\n", "")
    assert pcreg.__version__ == expected_version


def test_help_imports_no_numeric_library():
    script = "import sys, pcreg.cli; pcreg.cli.app(['align', '--help'], standalone_mode=False); print(*sys.modules)"
    stdout = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert "--force" in stdout
    assert "numpy" not in stdout.split()


@pytest.mark.parametrize(
    ("reference_has_ids", "option"), [(True, "--columns"), (False, "--source-columns")], ids=["both", "source"]
)
def test_columns_select_the_coordinates(run_align, reference_has_ids, option):
    source_points, reference_points = pcreg.read(SOURCE).points, pcreg.read(REFERENCE).points
    source_ids, reference_ids = np.arange(len(source_points)), np.arange(len(reference_points))
    np.savetxt("s.txt", np.c_[source_ids, source_points])
    np.savetxt("r.txt", np.c_[reference_ids, reference_points] if reference_has_ids else reference_points)
    assert "--columns" in run_align("s.txt", "r.txt")[2]
    assert run_align("s.txt", "r.txt", option, "id,x,y,z")[0] == 0
    reference_from_source, output = np.loadtxt("s_to_r.transform.txt"), np.loadtxt("s_to_r.txt")
    assert compute_mean_error(reference_from_source, np.loadtxt(EXAMPLES / "true_pose.txt"), source_points) < 0.002
    assert np.allclose(output, np.c_[source_ids, transform_points(reference_from_source, source_points)], atol=1e-6)
