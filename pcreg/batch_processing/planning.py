"""Conversion of jobs to self-contained tasks. Every output name is validated before the first task starts."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcreg.atomic_files import fold_file_name, validate_output_paths
from pcreg.batch_processing.jobs import Job
from pcreg.config import AlignOptions
from pcreg.errors import InputError, OptionError, OutputError
from pcreg.file_errors import wrap_file_errors
from pcreg.formats.pair_columns import PairColumns
from pcreg.inputs.priors import parse_initial_transform, parse_region
from pcreg.outputs import OutputPlan, list_option_files, make_output_name, make_sibling_path
from pcreg.validation import parse_paths

DEFAULT_OPTIONS = AlignOptions()


class OutputOptions(NamedTuple):
    """The optional outputs of each pair. The matrix file is always written. The field order enters fingerprints."""

    writes_transformed_source: bool
    deviation_suffix: str | None
    report_suffix: str | None
    tolerance: float | None


class Task(NamedTuple):
    """Paths are absolute, because a worker may have another working directory."""

    name: str  # file name of the transformed source; unique within the batch
    source: Path
    reference: Path
    columns: PairColumns
    outputs: OutputPlan
    options: AlignOptions
    fingerprint: str  # hash of everything that could change the result
    shared_paths: frozenset[Path]  # its scans that other tasks also read
    force: bool


def parse_align_options(keywords: Mapping[str, Any]) -> AlignOptions:
    """Validate the options that are common to all pairs, so that an invalid one is not reported for each pair."""
    option_names = {field.name for field in fields(AlignOptions)}
    if unknown_names := [name for name in keywords if name not in option_names]:
        raise OptionError(f"{unknown_names[0]} is not an option of batch or of align")
    options = AlignOptions(**keywords)
    parse_region(options.region)
    parse_initial_transform(options.init, options.unit_factor, options.estimate_scale)
    for path in parse_paths(options.weights):
        with wrap_file_errors(path, InputError):
            path.stat()
    return options


def select_nondefault_options(options: AlignOptions) -> dict[str, Any]:
    """Return the keywords of `align_scans` that differ from its defaults. Only these enter a fingerprint."""
    values = {field.name: getattr(options, field.name) for field in fields(options)}
    return {name: value for name, value in values.items() if not np.array_equal(value, getattr(DEFAULT_OPTIONS, name))}


def plan_tasks(
    jobs: Sequence[Job],
    output_directory: Path,
    output_options: OutputOptions,
    options: AlignOptions,
    columns: PairColumns,
    force: bool,
) -> list[Task]:
    pairs = [(Path(job.source).absolute(), Path(job.reference).absolute()) for job in jobs]
    use_counts = Counter(path for pair in pairs for path in pair)
    tasks = []
    for job, (source, reference) in zip(jobs, pairs, strict=True):
        name = Path(job.output) if job.output else make_output_name(source, reference)
        if name.is_absolute() or len(name.parts) != 1 or name.name == "..":
            raise OutputError(f"{name}: the output of {job.source} must be a file name, without a directory")
        outputs = _make_output_plan(output_directory / name, output_options)
        task_options = _make_task_options(options, job)
        task_columns = columns.restrict_to_tables(source, reference)
        option_items = sorted(select_nondefault_options(task_options).items())
        option_items += [("columns", task_columns)] if any(task_columns) else []
        fingerprint = _compute_fingerprint([source, reference, output_options, option_items], output_directory)
        shared_paths = frozenset(path for path in (source, reference) if use_counts[path] > 1)
        tasks.append(
            Task(name.name, source, reference, task_columns, outputs, task_options, fingerprint, shared_paths, force)
        )
    _validate_unique_outputs(tasks)
    for task in tasks:
        task.outputs.validate_options()
    return tasks


def validate_task_paths(tasks: Sequence[Task], journal_path: Path, table_paths: Sequence[Path]) -> None:
    inputs = {path for task in tasks for path in (task.source, task.reference, *list_option_files(task.options))}
    validate_output_paths(
        [journal_path, *(path for task in tasks for path in task.outputs.list_paths())], [*inputs, *table_paths]
    )


def _make_output_plan(output_path: Path, options: OutputOptions) -> OutputPlan:
    def make_optional_path(kind: str, suffix: str | None) -> Path | None:
        return make_sibling_path(output_path, f"{kind}.{suffix.lstrip('.')}") if suffix else None

    return OutputPlan(
        output_path if options.writes_transformed_source else None,
        make_sibling_path(output_path, "transform.txt"),
        make_optional_path("deviation", options.deviation_suffix),
        make_optional_path("report", options.report_suffix),
        options.tolerance,
    )


def _make_task_options(options: AlignOptions, job: Job) -> AlignOptions:
    """Apply the job's own initial transform, and make every path absolute."""
    init = job.init or options.init
    return replace(
        options,
        init=Path(init).absolute() if isinstance(init, str | os.PathLike) else init,
        weights=None if options.weights is None else [path.absolute() for path in parse_paths(options.weights)],
    )


def _validate_unique_outputs(tasks: Sequence[Task]) -> None:
    owners: dict[str, Task] = {}
    for task in tasks:
        for path in task.outputs.list_paths():
            other = owners.setdefault(fold_file_name(path.name), task)
            if other is not task:
                first, second = (f"{owner.source} onto {owner.reference}" for owner in (other, task))
                cause = f"{first} is listed twice" if first == second else f"both {first} and {second} would write it"
                raise OutputError(f"{path}: {cause}; give each pair its own name in a table's output column")


def _compute_fingerprint(values: list[Any], output_directory: Path) -> str:
    """Journals store this hash, so a change to its input or encoding stops existing batches from resuming."""

    def encode_value(value: Any) -> Any:
        if not isinstance(value, Path):
            return np.asarray(value).tolist()
        try:
            status = value.stat()
            # Relative, so that a batch can resume after its scans and results have been moved together.
            return os.path.relpath(value.resolve(), output_directory.resolve()), status.st_size, status.st_mtime_ns
        except OSError:  # the task will report it
            return None
        except ValueError:  # another Windows drive
            return str(value), status.st_size, status.st_mtime_ns

    return hashlib.sha256(json.dumps(values, default=encode_value).encode()).hexdigest()[:16]
