"""The journal: one JSON line for each finished pair. A batch resumes from it."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from pcreg.atomic_files import FileTransaction, remove_temporary_files
from pcreg.batch_processing.planning import Task
from pcreg.errors import OutputError
from pcreg.file_errors import FormatError, wrap_file_errors

type PairResult = dict[str, Any]  # one line of the journal

JOURNAL_NAME = "results.jsonl"
ERROR_VERDICT = "error"  # the verdict of a pair that could not be read or written
LINE_PREFIX = b'{"name": '  # every line starts with these bytes


def make_pair_result(task: Task, fields: dict[str, Any]) -> PairResult:
    identity = {"name": task.name, "source": str(task.source), "reference": str(task.reference)}
    return identity | fields | {"fingerprint": task.fingerprint}


def encode_result(result: PairResult) -> bytes:
    return json.dumps(result).encode() + b"\n"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create the directory and lock it against other batches. On exit, delete temporary files of killed workers."""
    with wrap_file_errors(directory, OutputError):
        if directory.exists() and not directory.is_dir():
            raise FormatError("is not a directory")
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = _acquire_lock(directory)
    try:
        yield
    finally:
        with suppress(OSError):
            remove_temporary_files(directory)
        if descriptor is not None:
            os.close(descriptor)


def _acquire_lock(directory: Path) -> int | None:
    """Return a locked file descriptor. The operating system releases the lock however the process exits."""
    if sys.platform == "win32":
        return None
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # a network file system without lock support is used unlocked
        if isinstance(error, BlockingIOError):
            os.close(descriptor)
            raise FormatError("another batch is writing into this directory") from None
    return descriptor


class ResumedJournal(NamedTuple):
    """The recorded results of the tasks, by name."""

    current_results: dict[str, PairResult]
    outdated_results: dict[str, PairResult]  # their tasks must be rerun


def resume_journal(path: Path, tasks: Sequence[Task], force: bool) -> ResumedJournal:
    """Read the journal, and delete from it the lines of the tasks that must be rerun."""
    with wrap_file_errors(path, OutputError):
        data = path.read_bytes() if path.exists() else b""
        results, resumed = _parse_journal(data), ResumedJournal({}, {})
        for task in tasks:
            if (result := results.get(task.name)) is None:
                continue
            is_complete = result["verdict"] != ERROR_VERDICT
            has_changed = result["fingerprint"] != task.fingerprint
            if is_complete and has_changed and not force:
                raise FormatError(
                    f"{task.name} was computed from other scans or options; use --force or change --output"
                )
            if is_complete and not has_changed and all(map(Path.exists, task.outputs.list_paths(result["verdict"]))):
                resumed.current_results[task.name] = result
            else:
                resumed.outdated_results[task.name] = results.pop(task.name)
    if (retained_data := b"".join(map(encode_result, results.values()))) != data:
        with FileTransaction(force=True) as transaction, transaction.open(path) as stream:
            stream.write(retained_data)
    return resumed


def _parse_journal(data: bytes) -> dict[str, PairResult]:
    results, lines = {}, data.split(b"\n")
    for line_number, line in enumerate(lines, 1):
        try:
            result = json.loads(line)
        except ValueError, RecursionError:
            # A kill can truncate the last line, and a power failure can fill its end with null bytes.
            is_truncated = line_number == len(lines) and LINE_PREFIX.startswith(line.rstrip(b"\0")[: len(LINE_PREFIX)])
            if is_truncated or not line.strip():
                continue
            result = None
        keys = ("name", "verdict", "fingerprint")
        if not (isinstance(result, dict) and all(isinstance(result.get(key), str) for key in keys)):
            raise FormatError(
                f"line {line_number} is not a JSON object with the keys name, verdict and fingerprint; "
                "fix it or change --output"
            )
        results[result["name"]] = result
    return results


def append_result(path: Path, result: PairResult) -> None:
    with wrap_file_errors(path, OutputError), path.open("ab") as stream:
        stream.write(encode_result(result))
        stream.flush()
        os.fsync(stream.fileno())
