"""Execution of one task in a worker process, local or remote."""

import math
from pathlib import Path
from typing import Any

from pcreg.api import align_scans
from pcreg.batch_processing.journal import ERROR_VERDICT, PairResult, make_pair_result
from pcreg.batch_processing.planning import Task, select_nondefault_options
from pcreg.cache import LruCache
from pcreg.errors import InputError, OptionError, OutputError, PcregError, is_out_of_memory
from pcreg.file_errors import wrap_file_errors
from pcreg.formats import read_scan
from pcreg.inputs.priors import parse_initial_transform
from pcreg.inputs.scans import PreparedScan, prepare_scan
from pcreg.networks.runtime import ModelRegistry
from pcreg.options import Device
from pcreg.outputs import AlignedPair, describe_stale_files
from pcreg.registration.result import FORMAT_VERSION
from pcreg.validation import parse_paths

MAX_ATTEMPTS = 2  # a worker may be killed for a reason unrelated to its task
# Tasks come sorted by reference, so its entry is never evicted. The others serve all-pairs tables.
SCAN_CACHE_SIZES = {1 << 20: 64, 16 << 20: 16, math.inf: 2}  # maximum file size in bytes -> number of cached scans

_scan_caches = {max_size: LruCache(scan_count) for max_size, scan_count in SCAN_CACHE_SIZES.items()}


def run_task(task: Task) -> PairResult:
    """An error specific to the pair becomes its result. An error common to all pairs is raised."""
    options = task.options
    ModelRegistry(parse_paths(options.weights), Device(options.device), options.method)  # validates the checkpoints
    try:
        parse_initial_transform(options.init, options.unit_factor, options.estimate_scale)
    except (InputError, OptionError) as error:  # the pair's own `init`: planning has validated the common one
        return make_error_result(task, str(error))
    try:
        return make_pair_result(task, _register_and_write(task))
    except (InputError, OutputError) as error:
        return make_error_result(task, str(error))
    except PcregError:
        raise
    except Exception as error:  # a bug that one pair triggers must not stop the others
        cause = (
            "out of memory; try fewer jobs"
            if is_out_of_memory(error)
            else f"unexpected {type(error).__name__}: {error}"
        )
        return make_error_result(task, f"{task.source}: {cause}")


def _register_and_write(task: Task) -> dict[str, Any]:
    source = _load_prepared_scan(task.source, task.columns.source, task)
    reference = _load_prepared_scan(task.reference, task.columns.reference, task)
    keywords = {"inliers": task.outputs.needs_inliers, **select_nondefault_options(task.options)}
    pair = AlignedPair(
        source.scan, reference.scan, align_scans(source, reference, **keywords), task.outputs, task.options
    )
    pair.write_files(force=task.force)
    return pair.to_dict()


def make_error_result(task: Task, reason: str) -> PairResult:
    fields = {"format_version": FORMAT_VERSION, "verdict": ERROR_VERDICT, "reason": reason, "written": []}
    return make_pair_result(task, fields | {"notes": describe_stale_files(task.outputs.list_paths())})


def make_worker_crash_result(task: Task) -> PairResult:
    return make_error_result(
        task, f"{task.source}: its worker crashed on every attempt, perhaps for lack of memory; try fewer jobs"
    )


def _load_prepared_scan(path: Path, columns: str | None, task: Task) -> PreparedScan:
    def read_and_prepare() -> PreparedScan:
        return prepare_scan(read_scan(path, columns=columns), task.options.seed)

    if path not in task.shared_paths:
        return read_and_prepare()
    with wrap_file_errors(path, InputError):
        status = path.stat()
    cache = next(cache for max_size, cache in _scan_caches.items() if status.st_size <= max_size)
    return cache.get((path, status.st_size, status.st_mtime_ns, columns, task.options.seed), read_and_prepare)
