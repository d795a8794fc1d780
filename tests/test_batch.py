import json
import math
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapes import compute_mean_error, make_asymmetric_mesh

import pcreg
from pcreg.batch_processing import journal, worker
from pcreg.batch_processing.dask_executor import run_on_cluster
from pcreg.batch_processing.local_executor import run_in_processes
from pcreg.batch_processing.planning import OutputOptions, plan_tasks
from pcreg.config import AlignOptions
from pcreg.formats.pair_columns import PairColumns
from pcreg.geometry.sampling import sample_surface
from pcreg.geometry.transforms import invert_transform, make_transform, sample_random_rotation, transform_points
from pcreg.networks.runtime import GraphiteRunner

PAIR_COUNT = 8
DEFAULT_OUTPUTS = OutputOptions(
    writes_transformed_source=True, deviation_suffix=None, report_suffix=None, tolerance=None
)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """A directory with a reference and sources, and each source's ground-truth transform."""
    directory, rng, mesh, transforms = (
        tmp_path_factory.mktemp("scans"),
        np.random.default_rng(0),
        make_asymmetric_mesh(0),
        {},
    )
    np.save(directory / "model.npy", sample_surface(*mesh, 4000, rng))
    for index in range(PAIR_COUNT):
        transforms[directory / f"{index}.npy"] = reference_from_source = make_transform(
            sample_random_rotation(rng), rng.normal(size=3)
        )
        np.save(
            directory / f"{index}.npy",
            transform_points(invert_transform(reference_from_source), sample_surface(*mesh, 3000, rng)),
        )
    return directory, transforms


@pytest.fixture
def pairs(scans):
    return [(source, scans[0] / "model.npy") for source in scans[1]]


def make_tasks(jobs, output_directory, outputs=DEFAULT_OUTPUTS, columns=(), **options):
    return plan_tasks(jobs, output_directory, outputs, AlignOptions(**options), PairColumns(*columns), force=False)


def read_journal(directory):
    return [json.loads(line) for line in (Path(directory) / "results.jsonl").read_bytes().split(b"\n")[:-1]]


def assert_each_pair_completed_once(directory, transforms):
    assert sorted(Path(line["source"]) for line in read_journal(directory)) == sorted(transforms)
    for line in read_journal(directory):
        source, transformed_path, matrix = pcreg.read(line["source"]).points, *line["written"]
        assert line["verdict"] == "aligned"
        assert compute_mean_error(np.loadtxt(matrix), transforms[Path(line["source"])], source) < 0.002
        assert np.allclose(pcreg.read(transformed_path).points, transform_points(np.array(line["transform"]), source))
    assert len(list(Path(directory).iterdir())) == 2 * len(transforms) + 1


def test_batch_continues_after_bad_file_and_resumes_remaining_pairs(run_cli, pairs):
    Path("[red]bad.npy").write_text("not a scan")
    arguments = "batch", pairs[0][0], "[red]bad.npy", pairs[1][0], "-r", pairs[0][1], "-j", 1, "--tolerance", 0.01
    code, stdout, stderr = run_cli(*arguments)
    first = read_journal("aligned")
    assert (code, [line["verdict"] for line in first]) == (1, ["aligned", "error", "aligned"])
    assert stdout.startswith("2 aligned, 1 error")
    assert all(text in stderr for text in ("[3/3]", "[red]bad.npy: is truncated", "% within 0.01"))
    # The worker's cache does not change the next pair's result.
    assert first[2]["transform"] == pcreg.align(*pairs[1]).transform.tolist()

    Path("[red]bad.npy").write_bytes(pairs[2][0].read_bytes())
    Path(first[0]["written"][0]).unlink()
    code, stdout, _ = run_cli(*arguments, "--json")
    assert (code, [json.loads(line) for line in stdout.splitlines()]) == (0, read_journal("aligned"))
    assert [line["name"] for line in read_journal("aligned")] == [first[index]["name"] for index in (2, 0, 1)]
    assert read_journal("aligned")[0] == first[2]
    assert Path(first[0]["written"][0]).exists()

    original_journal = Path("aligned/results.jsonl").read_bytes()
    assert "3 of 3 were already complete" in run_cli(*arguments)[1]
    code, _, stderr = run_cli(*arguments, "--seed", 1)
    assert (code, Path("aligned/results.jsonl").read_bytes()) == (1, original_journal)
    assert "use --force" in stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT", "SIGTERM"])
def test_signaled_batch_leaves_no_worker_and_resumes(run_cli, scans, signal_name):
    transforms = dict(list(scans[1].items())[:4])
    arguments = ["batch", *map(str, transforms), "-r", str(scans[0] / "model.npy"), "--json", "-j", "1"]
    script = "import signal, pcreg.cli; signal.signal(signal.SIGINT, signal.default_int_handler); pcreg.cli.main()"
    with subprocess.Popen([sys.executable, "-c", script, *arguments], stdout=-1, stderr=-1) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        lock_error = run_cli(*arguments)[2]
        Path("aligned/.pcreg-0123.tmp").touch()  # as left by a worker that is killed while writing
        process.send_signal(getattr(signal, signal_name))
        process.send_signal(signal.SIGCONT)
        _, stderr = process.communicate(timeout=60)  # a surviving worker would keep the pipes open
    assert "another batch" in lock_error
    assert process.returncode == {"SIGKILL": -9, "SIGINT": 130, "SIGTERM": 143}[signal_name]
    assert signal_name != "SIGTERM" or all(line.startswith(b"[") for line in stderr.splitlines())
    assert signal_name != "SIGINT" or stderr.splitlines()[-1] == b"pcreg: interrupted"
    completed = read_journal("aligned")
    assert 0 < len(completed) < len(transforms)
    assert signal_name == "SIGKILL" or list(Path("aligned").glob(".pcreg-*")) == []
    assert run_cli(*arguments)[0] == 0
    assert read_journal("aligned")[: len(completed)] == completed
    assert_each_pair_completed_once("aligned", transforms)


def test_killed_worker_is_replaced(tmp_path, scans, pairs):
    existing_children = set(multiprocessing.active_children())

    def kill_worker(progress):
        if progress.done == 1:
            (set(multiprocessing.active_children()) - existing_children).pop().kill()

    results = pcreg.batch(pairs[:3], tmp_path, jobs=1, progress=kill_worker)
    assert [result["source"] for result in results] == [str(source) for source, _ in pairs[:3]]
    assert_each_pair_completed_once(tmp_path, dict(list(scans[1].items())[:3]))


class CrashOnUnpickle:
    """An object that terminates the worker that unpickles it, as the OOM killer would."""

    def __reduce__(self):
        return os._exit, (1,)


def test_worker_crash_fails_only_its_own_pair(tmp_path, pairs):
    first, second = make_tasks([pcreg.Job(*pair) for pair in pairs[:2]], tmp_path)
    results = list(run_in_processes([first._replace(options=CrashOnUnpickle()), second], 1))
    assert [result["verdict"] for result in results] == ["error", "aligned"]
    assert "worker crashed" in results[0]["reason"]


def start_cluster(directory, worker_count, **scheduler_options):
    return pytest.importorskip("distributed").LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        local_directory=directory / "dask",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0", **scheduler_options},
    )


def test_cluster_blames_a_crash_only_on_the_pair_that_was_running(tmp_path):
    pytest.importorskip("distributed")  # its configuration defaults must be loaded before one is overridden

    class CrashOnLookup:
        """A set of paths whose use terminates the worker, after the task has started."""

        def __contains__(self, _):
            os._exit(1)

    tasks = make_tasks([pcreg.Job(tmp_path / f"{index}.ply", "r.ply") for index in range(3)], tmp_path)
    tasks[0] = tasks[0]._replace(shared_paths=CrashOnLookup())
    # All tasks are queued on the only worker, and Dask abandons them all at its first crash.
    with (
        pytest.importorskip("dask").config.set({"distributed.scheduler.worker-saturation": math.inf}),
        start_cluster(tmp_path, 1, allowed_failures=0) as cluster,
    ):
        reasons = {result["name"]: result["reason"] for result in run_on_cluster(tasks, cluster.scheduler_address)}
    assert "worker crashed" in reasons[tasks[0].name]
    assert all("no such file" in reasons[task.name].lower() for task in tasks[1:])


def test_cluster_completes_batch_after_one_worker_is_killed(tmp_path, scans, pairs):
    distributed = pytest.importorskip("distributed")
    with start_cluster(tmp_path, 2) as cluster:
        target_worker, task_counts = cluster.workers[0], []

        def kill_worker(progress):
            if progress.done == 1:
                task_counts.append(len(cluster.scheduler.workers[target_worker.worker_address].processing))
                target_worker.status = distributed.Status.closing_gracefully  # otherwise its nanny would restart it
                os.kill(target_worker.pid, getattr(signal, "SIGKILL", signal.SIGTERM))

        pcreg.batch(pairs, tmp_path / "stdout", scheduler=cluster.scheduler_address, progress=kill_worker)
        assert (task_counts[0] > 0, len(cluster.scheduler.workers)) == (True, 1)
    assert_each_pair_completed_once(tmp_path / "stdout", scans[1])


def test_descriptors_of_shared_scan_are_computed_once(tmp_path, pairs, monkeypatch):
    pyramids, compute_descriptors = [], GraphiteRunner.compute_descriptors
    monkeypatch.setattr(
        GraphiteRunner, "compute_descriptors", lambda *args: pyramids.append(args[1]) or compute_descriptors(*args)
    )
    for task in make_tasks([pcreg.Job(*pair) for pair in pairs[:4]], tmp_path):
        assert worker.run_task(task)["verdict"] == "aligned"
    assert len({pyramid.base.points.tobytes() for pyramid in pyramids}) == len(pyramids) > 4


def test_task_writes_only_requested_outputs(tmp_path, pairs):
    (task,) = make_tasks([pcreg.Job(*pairs[0], "part.ply")], tmp_path, OutputOptions(False, "csv", "html", None))
    written = [Path(path) for path in worker.run_task(task)["written"]]
    assert [path.name for path in written] == ["part.transform.txt", "part.deviation.csv", "part.report.html"]
    assert sorted(written) == sorted(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a/s.ply,r.ply\nb/s.ply,r.ply", "would write it"),
        ("s.ply,r.ply\ns.obj,r.ply", "s_to_r.transform.txt"),
        ("s.ply,r.ply\nS.ply,r.ply", "would write it"),
        ("s.ply,r.ply\ns.ply,r.ply", "listed twice"),
        ("s.ply,r.ply\nt.ply,r.ply,s.ply", "is an input"),
        ("s.ply,r.ply,pairs.csv", "is an input"),
        ("s.ply,r.ply,../s.ply", "without a directory"),
        pytest.param(f"s.ply,r.ply,{'a' * 256}.ply", "too long", id="long_name"),
        ("s.ply,r.ply,s.e57", "must end in"),
    ],
)
def test_invalid_output_names_are_rejected_before_any_task(run_cli, rows, cause):
    Path("pairs.csv").write_text(f"source,reference,output\n{rows}")
    code, stdout, stderr = run_cli("batch", "pairs.csv", "-o", ".", "--force")
    assert (code, stdout, stderr.count("\n"), list(Path().iterdir())) == (1, "", 1, [Path("pairs.csv")])
    assert cause in stderr


@pytest.mark.parametrize(
    "options",
    [{"unknown_option": 1}, {"jobs": 0}, {"tolerance": -1}, {"jobs": 1, "scheduler": ""}, {"source_unit": "mm"}],
)
def test_invalid_option_is_rejected_before_any_task(tmp_path, pairs, options):
    with pytest.raises(pcreg.OptionError):
        pcreg.batch(pairs[:1], tmp_path, **options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "expected_code", "cause"),
    [
        (["--init", "identity.txt", "--source-unit", "mm"], 2, "units of both scans"),
        (["--init", "identity.txt", "--region", 1, 0, 0, 0, 1, 1], 2, "xmin"),
        (["--init", "identity.txt", "--no-preprocess"], 2, "rpmnet"),
        (["--init", "scaled.txt"], 2, "scales by 2"),
        (["--init", "empty.txt"], 1, "empty.txt: is empty"),
        (["--source-columns", "id,x,y"], 2, "x, y and z"),
        (["--weights", "missing.onnx"], 1, "missing.onnx"),
    ],
)
def test_invalid_common_option_is_reported_once(run_cli, pairs, arguments, expected_code, cause):
    np.savetxt("identity.txt", np.eye(4))
    np.savetxt("scaled.txt", np.diag([2, 2, 2, 1]))
    Path("empty.txt").touch()
    code, stdout, stderr = run_cli("batch", pairs[0][0], pairs[1][0], "-r", pairs[0][1], *arguments)
    assert (code, stdout, stderr.count("\n"), Path("aligned").exists()) == (expected_code, "", 1, False)
    assert cause in stderr


def test_invalid_init_fails_one_pair_and_invalid_weights_stop_the_batch(tmp_path, pairs):
    np.savetxt(tmp_path / "scaled.txt", np.diag([2, 2, 2, 1]))
    (tmp_path / "empty.onnx").touch()
    job = pcreg.Job(*pairs[0], init=tmp_path / "scaled.txt")
    (task,) = make_tasks([job], tmp_path)
    assert "scales by 2" in worker.run_task(task)["reason"]
    with pytest.raises(pcreg.InputError, match=r"empty\.onnx"):
        worker.run_task(task._replace(options=AlignOptions(weights=tmp_path / "empty.onnx")))


@pytest.mark.parametrize(
    ("options", "expected_fingerprint"),
    [
        ({}, "38dab6e7ac254578"),
        ({"seed": 0, "method": "auto", "lock": None}, "38dab6e7ac254578"),
        ({"seed": 3, "lock": "yaw", "region": (0.0, 0.0, 0.0, 1.0, 2.0, 3.0), "icp": False}, "85ed3b4e698fe751"),
        ({"init": np.eye(4), "weights": "s.ply", "source_unit": "mm", "reference_unit": "m"}, "9f526903047e9e36"),
    ],
)
def test_fingerprints_match_those_in_existing_journals(tmp_path, monkeypatch, options, expected_fingerprint):
    monkeypatch.chdir(tmp_path)
    for name in "s.ply", "r.ply":
        Path(name).write_text(name)
        os.utime(name, (1_700_000_000, 1_700_000_000))
    (task,) = make_tasks([pcreg.Job("s.ply", "r.ply")], tmp_path, **options)
    assert task.fingerprint == expected_fingerprint


@given(st.data())
def test_truncated_journal_keeps_complete_lines(tmp_path_factory, data):
    directory = tmp_path_factory.mktemp("truncated_data")
    tasks = make_tasks([pcreg.Job(f"{index}.ply", "r.ply") for index in range(3)], directory)
    lines = [journal.encode_result(journal.make_pair_result(task, {"verdict": "failed"})) for task in tasks]
    truncated_data = b"".join(lines)[: data.draw(st.integers(0, sum(map(len, lines))))]
    (directory / journal.JOURNAL_NAME).write_bytes(truncated_data)
    resumed_count = len(journal.resume_journal(directory / journal.JOURNAL_NAME, tasks, force=False).current_results)
    assert resumed_count == truncated_data.count(b"}")
    assert (directory / journal.JOURNAL_NAME).read_bytes() == b"".join(lines[:resumed_count])


@pytest.mark.parametrize("content", ["my notes", '{"mine": 1}\n'])
def test_foreign_journal_is_not_modified(tmp_path, pairs, content):
    (tmp_path / journal.JOURNAL_NAME).write_text(content)
    with pytest.raises(pcreg.OutputError, match="line 1 is not a JSON object"):
        pcreg.batch(pairs, tmp_path, force=True)
    assert (tmp_path / journal.JOURNAL_NAME).read_text() == content


def test_changed_scan_is_recomputed_only_with_force(tmp_path):
    (tmp_path / "s.ply").write_text("first")
    jobs, path = [pcreg.Job(tmp_path / "s.ply", "r.ply")], tmp_path / journal.JOURNAL_NAME
    journal.append_result(path, journal.make_pair_result(make_tasks(jobs, tmp_path)[0], {"verdict": "failed"}))
    assert journal.resume_journal(path, make_tasks(jobs, tmp_path), force=True).current_results
    (tmp_path / "s.ply").write_text("second")
    with pytest.raises(pcreg.OutputError, match="other scans or options"):
        journal.resume_journal(path, make_tasks(jobs, tmp_path), force=False)
    assert journal.resume_journal(path, make_tasks(jobs, tmp_path), force=True).current_results == {}


def test_pair_that_now_errs_names_its_previous_outputs(run_cli):
    Path("s.ply").write_text("not a scan")
    (task,) = make_tasks([pcreg.Job("s.ply", "r.ply")], Path("aligned").absolute())
    previous_paths = [*task.outputs.list_paths(), Path("aligned/s_to_r.report.html").absolute()]
    Path("aligned").mkdir()
    for path in previous_paths:
        path.write_text("previous")
    previous_result = journal.make_pair_result(task, {"verdict": "aligned", "written": list(map(str, previous_paths))})
    journal.append_result(Path("aligned", journal.JOURNAL_NAME), previous_result)
    Path("s.ply").write_text("still not a scan")
    code, _, stderr = run_cli("batch", "s.ply", "-r", "r.ply", "--force")
    (result,) = read_journal("aligned")
    assert (code, result["verdict"], result["written"]) == (1, "error", [])
    for path, note in zip(previous_paths, result["notes"], strict=True):
        assert (note.startswith(str(path)), note in stderr, path.read_text()) == (True, True, "previous")


def test_memory_error_fails_one_pair(tmp_path, pairs, monkeypatch):
    monkeypatch.setattr(worker, "align_scans", Mock(side_effect=MemoryError))
    result = worker.run_task(make_tasks([pcreg.Job(*pairs[0])], tmp_path)[0])
    assert (result["verdict"], result["reason"]) == ("error", f"{pairs[0][0]}: out of memory; try fewer jobs")


def test_columns_reach_the_workers(run_cli, scans, pairs):
    source_points, reference_points = map(np.load, pairs[0])
    np.savetxt("s.txt", np.c_[np.arange(len(source_points)), source_points])
    np.savetxt("r.txt", reference_points[:, ::-1])
    assert run_cli("batch", "s.txt", "-r", "r.txt", "--columns", "id,x,y,z", "--reference-columns", "z,y,x")[0] == 0
    (result,) = read_journal("aligned")
    assert compute_mean_error(np.array(result["transform"]), scans[1][pairs[0][0]], source_points) < 0.002


def test_columns_change_only_the_fingerprints_of_text_tables(tmp_path):
    jobs = [pcreg.Job("a.txt", "r.ply"), pcreg.Job("b.ply", "r.ply")]
    default_tasks, tasks = make_tasks(jobs, tmp_path), make_tasks(jobs, tmp_path, columns=("id,x,y,z", "id,x,y,z"))
    assert tasks[0].fingerprint != default_tasks[0].fingerprint
    assert tasks[1].fingerprint == default_tasks[1].fingerprint


def test_scan_cache_distinguishes_columns(tmp_path, pairs):
    points = np.load(pairs[0][0])
    np.savetxt(path := tmp_path / "s.txt", points)
    (task,) = make_tasks([pcreg.Job(path, path)], tmp_path)
    assert np.array_equal(worker._load_prepared_scan(path, None, task).scan.points, points)
    assert np.array_equal(worker._load_prepared_scan(path, "z,y,x", task).scan.points, points[:, ::-1])
