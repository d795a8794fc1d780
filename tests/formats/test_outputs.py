"""Output files are written atomically, and existing data is never lost."""

import errno
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from format_samples import POINTS, TRANSFORM, UTM_FROM_SCAN, make_file

from pcreg import OutputError
from pcreg.atomic_files import FileTransaction
from pcreg.formats import make_scan_from_array, read_matrix, read_scan, validate_output_paths, write_transformed_scan

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes and signals")


@pytest.fixture
def scan(tmp_path):
    return read_scan(make_file(tmp_path, "little.ply"))


@pytest.fixture
def no_hard_links(monkeypatch):
    def reject_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", reject_link)


@pytest.fixture(params=["hard_links", "no_hard_links"])
def any_file_system(request):
    if request.param == "no_hard_links":
        request.getfixturevalue("no_hard_links")


def stage_content(transaction, path, content):
    with transaction.open(path) as stream:
        stream.write(content)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_matrix_is_exact_and_permissions_are_normal(tmp_path):
    write_transformed_scan(
        make_scan_from_array(POINTS, "array"), UTM_FROM_SCAN, tmp_path / "a.ply", matrix_path=tmp_path / "a.txt"
    )
    assert np.array_equal(np.loadtxt(tmp_path / "a.txt"), UTM_FROM_SCAN)
    assert np.array_equal(read_matrix(tmp_path / "a.txt"), UTM_FROM_SCAN)
    assert (tmp_path / "a.ply").stat().st_mode == make_file(tmp_path, "ordinary", "x").stat().st_mode


@pytest.mark.parametrize("existing", ["a.ply", "a.txt"])
def test_different_content_requires_force(tmp_path, scan, existing):
    make_file(tmp_path, existing, "existing")
    original_files = read_directory(tmp_path)
    with pytest.raises(OutputError, match=f"{existing}: already exists"):
        write_transformed_scan(scan, TRANSFORM, tmp_path / "a.ply", matrix_path=tmp_path / "a.txt")
    assert read_directory(tmp_path) == original_files
    write_transformed_scan(scan, TRANSFORM, tmp_path / "a.ply", matrix_path=tmp_path / "a.txt", force=True)
    assert read_directory(tmp_path).keys() == {"little.ply", "a.ply", "a.txt"}
    assert read_directory(tmp_path)[existing] != b"existing"


@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
def test_input_is_never_replaced(tmp_path, scan, link):
    output = tmp_path / "link.ply" if link else scan.path
    if link:
        link(output, scan.path)
    original_files = read_directory(tmp_path)
    with pytest.raises(OutputError, match="is an input"):
        write_transformed_scan(scan, TRANSFORM, output, force=True)
    assert read_directory(tmp_path) == original_files


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a.ply", "./a.ply"], "two outputs"),
        (["missing/a.ply"], "does not exist"),
        (["."], "a directory"),
        (["A.ply", "a.ply"], "macOS and Windows"),
        (["\N{LATIN SMALL LETTER E WITH ACUTE}.ply", "e\N{COMBINING ACUTE ACCENT}.ply"], "macOS and Windows"),
        (["\N{EURO SIGN}" * 90 + "a" * 170 + ".ply"], "too long"),
    ],
)
def test_invalid_output_paths_are_rejected(tmp_path, names, cause):
    with pytest.raises(OutputError, match=cause):
        validate_output_paths([tmp_path / name for name in names], [])


def test_read_only_format_is_rejected(tmp_path, scan):
    with pytest.raises(OutputError, match="must end in"):
        write_transformed_scan(scan, TRANSFORM, tmp_path / "a.e57")


@pytest.mark.parametrize(
    ("existing_names", "function_name"),
    [([], "fsync"), (["a.ply", "a.txt"], "fsync"), (["a.ply", "a.txt"], "replace")],
)
@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(OSError(errno.ENOSPC, "No space left on device"), OutputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
@pytest.mark.usefixtures("any_file_system")
def test_error_on_second_file_rolls_back_first(
    tmp_path, scan, monkeypatch, existing_names, function_name, error, expected_type
):
    for name in existing_names:
        make_file(tmp_path, name, "previous")
    original_files, original_function, calls = read_directory(tmp_path), getattr(os, function_name), []

    def fail_second_call(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise error
        return original_function(*arguments)

    monkeypatch.setattr(os, function_name, fail_second_call)
    with pytest.raises(expected_type):
        write_transformed_scan(scan, TRANSFORM, tmp_path / "a.ply", matrix_path=tmp_path / "a.txt", force=True)
    assert read_directory(tmp_path) == original_files


@pytest.mark.parametrize("suffix", [".ply", ".las", ".laz", ".csv"])
def test_full_disk_leaves_no_file(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    scan = make_scan_from_array(np.random.default_rng(0).normal(size=(60_000, 3)), "array")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OutputError, match=f"a{suffix}: "):
            write_transformed_scan(scan, TRANSFORM, tmp_path / f"a{suffix}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_directory(tmp_path) == {}


@pytest.mark.usefixtures("any_file_system")
@pytest.mark.parametrize(
    ("concurrent_content", "force", "expected_files"),
    [
        (b"theirs", False, {"b": b"theirs"}),
        (b"theirs", True, {"a": b"ours", "b": b"ours"}),
        (b"ours", False, {"a": b"ours", "b": b"ours"}),
    ],
)
def test_file_created_before_commit_is_replaced_only_with_force(tmp_path, concurrent_content, force, expected_files):
    expectation = nullcontext() if "a" in expected_files else pytest.raises(OutputError, match="b: already exists")
    with expectation, FileTransaction(force=force) as transaction:
        for name in "ab":
            stage_content(transaction, tmp_path / name, b"ours")
        (tmp_path / "b").write_bytes(concurrent_content)
    assert read_directory(tmp_path) == expected_files


def test_identical_file_deleted_before_commit_is_written(tmp_path):
    (tmp_path / "a").write_bytes(b"ours")
    with FileTransaction(force=False) as transaction:
        stage_content(transaction, tmp_path / "a", b"ours")
        (tmp_path / "a").unlink()
    assert read_directory(tmp_path) == {"a": b"ours"}


@posix_only
@pytest.mark.usefixtures("any_file_system")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_replaced_file_keeps_its_permissions(tmp_path, mode):
    path = tmp_path / "a"
    path.write_bytes(b"previous")
    path.chmod(mode)
    os.utime(path, (1, 1))
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    original = path.stat()
    with FileTransaction(force=True) as transaction, transaction.open(path) as stream:
        assert stat.S_IMODE(os.fstat(stream.fileno()).st_mode) == 0o600
        stream.write(b"ours")
    status = path.stat()
    assert (status.st_mode, status.st_uid, status.st_gid) == (original.st_mode, original.st_uid, original.st_gid)
    assert (read_directory(tmp_path), status.st_mtime > 1) == ({"a": b"ours"}, True)


def test_name_that_is_too_long_rolls_back_the_transaction(tmp_path):
    with pytest.raises(OutputError, match="too long"), FileTransaction(force=True) as transaction:
        for name in "a", "b" * 256:
            stage_content(transaction, tmp_path / name, b"ours")
    assert read_directory(tmp_path) == {}


@posix_only
@pytest.mark.parametrize(
    ("signal_name", "handler_name", "expected_files"),
    [("SIGTERM", "SIG_DFL", {}), ("SIGHUP", "SIG_DFL", {}), ("SIGHUP", "SIG_IGN", {"a": b"", "b": b""})],
)
def test_termination_signal_leaves_no_temporary_file(tmp_path, signal_name, handler_name, expected_files):
    script = f"""
import pathlib, signal
from pcreg.atomic_files import FileTransaction
signal.signal(signal.{signal_name}, signal.{handler_name})
with FileTransaction(force=False) as transaction:
    with transaction.open(pathlib.Path("a")): pass
    with transaction.open(pathlib.Path("b")): signal.raise_signal(signal.{signal_name})
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, timeout=60)
    expected_code = 0 if expected_files else -getattr(signal, signal_name)
    assert (process.returncode, process.stderr, read_directory(tmp_path)) == (expected_code, b"", expected_files)


def test_transaction_restores_signal_handlers_and_works_on_any_thread(tmp_path):
    def write_file(name):
        with FileTransaction(force=False) as transaction:
            stage_content(transaction, tmp_path / name, b"ours")

    original_handler = signal.getsignal(signal.SIGTERM)
    write_file("a")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(write_file, "b").result()
    assert signal.getsignal(signal.SIGTERM) is original_handler
    assert read_directory(tmp_path) == {"a": b"ours", "b": b"ours"}


@posix_only
def test_terminated_download_leaves_no_partial_file(run_cli, monkeypatch):
    def download_until_terminated(_source, path, _progress_callback):
        path.write_bytes(b"partial")
        assert callable(signal.getsignal(signal.SIGTERM))  # the default action would end the test run
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setenv("PCREG_CACHE", "cache")
    monkeypatch.delenv("PCREG_DATA", raising=False)
    monkeypatch.setattr("pcreg.evaluation.download.download_archive", download_until_terminated)
    assert run_cli("benchmark", "modelnet40", "--device", "cpu")[0] == 128 + signal.SIGTERM
    assert read_directory(Path("cache")) == {}
