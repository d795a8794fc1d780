"""`pcreg.batch`: plans the tasks, resumes from the journal, and runs the remaining tasks."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from pcreg.batch_processing import journal
from pcreg.batch_processing.dask_executor import run_on_cluster
from pcreg.batch_processing.jobs import Job, read_pairs
from pcreg.batch_processing.journal import PairResult
from pcreg.batch_processing.local_executor import run_in_processes
from pcreg.batch_processing.planning import OutputOptions, Task, parse_align_options, plan_tasks, validate_task_paths
from pcreg.errors import OptionError
from pcreg.formats.pair_columns import parse_pair_columns
from pcreg.options import Device
from pcreg.outputs import describe_stale_files
from pcreg.termination import unwind_on_termination
from pcreg.validation import FilePath, validate_range

MAX_WORKER_COUNT = 4096  # more than any machine has cores
DEFAULT_GPU_WORKER_COUNT = 4  # each process loads torch and allocates its own GPU memory


class BatchProgress(NamedTuple):
    """The argument of the `progress` callback, exported as `pcreg.Step`. Its field names are public."""

    outcome: PairResult
    done: int  # number of completed pairs, including this one
    total: int
    is_earlier: bool  # whether the result was resumed from the journal


def run_batch(
    pairs: FilePath | Iterable[Job | Sequence[FilePath]],
    folder: FilePath,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    moved: bool = True,
    deviation: str | None = None,
    report: str | None = None,
    tolerance: float | None = None,
    columns: str | None = None,
    source_columns: str | None = None,
    reference_columns: str | None = None,
    force: bool = False,
    progress: Callable[[BatchProgress], object] | None = None,
    **options: Any,
) -> list[PairResult]:
    """Align many pairs of files, and write their results into `folder`. Pairs completed there are skipped.

    Workers are new processes, so a script must call this under `if __name__ == "__main__":`.

    Args:
        pairs: The path of a CSV file, or an iterable of (source, reference) paths or `Job`s.
        folder: The directory for the outputs and `results.jsonl`. It is created if it does not exist.
        jobs: Number of worker processes; by default, one for each core.
        scheduler: The address of a Dask scheduler, whose workers then run the tasks.
        moved: Whether to write each transformed source in addition to its matrix.
        deviation, report: A suffix such as "ply" or "html", to write such a file for each pair.
        tolerance: As for `pcreg.deviation`.
        columns: As for `pcreg.read`, for every scan that is a text table.
        source_columns, reference_columns: Override `columns` for the sources, or for the references.
        force: Whether to replace outputs that differ, and recompute pairs whose scans or options have changed.
        progress: Called with a `pcreg.Step` as each pair completes.
        options: Keyword arguments of `pcreg.align`, applied to every pair.

    Returns:
        Each pair's line of `results.jsonl`, in input order. A bad file gives the verdict "error", not an exception.
    """
    align_options = parse_align_options(options)
    pair_columns = parse_pair_columns(columns, source_columns, reference_columns)
    worker_count = _resolve_worker_count(jobs, scheduler, align_options.device)
    table_paths = [Path(pairs)] if isinstance(pairs, str | os.PathLike) else []
    job_list = read_pairs(pairs) if isinstance(pairs, str | os.PathLike) else list(map(_parse_job, pairs))
    output_directory = Path(folder).absolute()
    output_options = OutputOptions(moved, deviation, report, tolerance)
    tasks = plan_tasks(job_list, output_directory, output_options, align_options, pair_columns, force)
    journal_path, progress_callback = output_directory / journal.JOURNAL_NAME, progress or (lambda _: None)
    with unwind_on_termination(), journal.lock_directory(output_directory):
        validate_task_paths(tasks, journal_path, table_paths)
        results, outdated_results = journal.resume_journal(journal_path, tasks, force)
        for completed_count, result in enumerate(results.values(), 1):
            progress_callback(BatchProgress(result, completed_count, len(tasks), is_earlier=True))
        dropped_output_notes = {
            task.name: _describe_dropped_outputs(task, outdated_results[task.name])
            for task in tasks
            if task.name in outdated_results
        }
        # Pairs that share a reference run consecutively, while it is in the workers' caches.
        if pending := sorted((task for task in tasks if task.name not in results), key=lambda task: task.reference):
            with closing(
                run_in_processes(pending, worker_count) if scheduler is None else run_on_cluster(pending, scheduler)
            ) as new_results:
                for result in new_results:
                    result["notes"] += dropped_output_notes.get(result["name"], [])
                    journal.append_result(journal_path, result)
                    results[result["name"]] = result
                    progress_callback(BatchProgress(result, len(results), len(tasks), is_earlier=False))
    return [results[task.name] for task in tasks]


def _describe_dropped_outputs(task: Task, outdated_result: PairResult) -> list[str]:
    """Warn of the files that a previous run wrote for this pair and that this run does not request."""
    previous_paths = (task.outputs.matrix.parent / Path(path).name for path in outdated_result.get("written", ()))
    return describe_stale_files(path for path in previous_paths if path not in task.outputs.list_paths())


def _resolve_worker_count(jobs: int | None, scheduler: str | None, device: str) -> int:
    if jobs is None:
        core_count = os.process_cpu_count() or 1
        return min(core_count, DEFAULT_GPU_WORKER_COUNT) if device in (Device.CUDA, Device.MPS) else core_count
    if scheduler is not None:
        raise OptionError("give jobs or a scheduler, not both: a cluster has its own number of workers")
    validate_range("jobs", jobs, 1, MAX_WORKER_COUNT)
    return jobs


def _parse_job(pair: Any) -> Job:
    if isinstance(pair, Job):
        return pair
    if not (isinstance(pair, Sequence) and not isinstance(pair, str) and len(pair) == 2) or not all(
        isinstance(path, str | os.PathLike) for path in pair
    ):
        raise OptionError("each of pairs must be the paths of a source and a reference, or a Job")
    return Job(*pair)
