"""The pairs of a batch: from a table, or from many sources and one reference."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pcreg.atomic_files import get_file_identity
from pcreg.errors import InputError
from pcreg.file_errors import FormatError, wrap_file_errors
from pcreg.formats.pair_table import normalize_path_cell, read_pair_table
from pcreg.formats.registry import get_format
from pcreg.outputs import make_output_name
from pcreg.validation import FilePath

MATRIX_SUFFIX = ".transform.txt"


class Job(NamedTuple):
    """One pair of a batch."""

    source: FilePath
    reference: FilePath
    output: FilePath | None = None  # file name of the transformed source, within the output directory
    init: FilePath | None = None  # a matrix file with the initial transform


def list_jobs_for_reference(sources: Iterable[Path], reference: Path) -> list[Job]:
    """Return a job for each source other than the reference. A directory expands to the scans directly in it."""
    scan_paths = []
    for source in sources:
        with wrap_file_errors(source, InputError):
            scans = _list_scans(source, reference) if source.is_dir() else [source]
            if not scans:
                raise FormatError("contains no file in a format that pcreg reads")
            scan_paths += [scan for scan in scans if get_file_identity(scan) != get_file_identity(reference)]
    if not scan_paths:
        raise InputError(f"{reference}: is the only scan, so there is nothing to align to it")
    return [Job(source, reference) for source in scan_paths]


def _list_scans(directory: Path, reference: Path) -> list[Path]:
    """Exclude the outputs that a previous run has written to the same directory."""
    scans = sorted(filter(_is_scan_file, directory.iterdir()))
    output_stems = {make_output_name(scan, reference).stem for scan in scans}
    return [scan for scan in scans if scan.stem.removesuffix(".deviation") not in output_stems]


def _is_scan_file(path: Path) -> bool:
    is_excluded = path.name.startswith(".") or path.name.endswith(MATRIX_SUFFIX) or path.is_dir()
    return get_format(path) is not None and not is_excluded


def read_pairs(path: FilePath) -> list[Job]:
    """Return the jobs of a CSV file, whose paths are relative to its own directory. Raises InputError."""
    table_path = Path(path)
    with wrap_file_errors(table_path, InputError):
        rows = read_pair_table(table_path).rows
        if not rows:
            raise FormatError("lists no pairs")
    return [_make_job(row.cells, table_path.parent) for row in rows]


def _make_job(cells: dict[str, str], table_directory: Path) -> Job:
    input_paths = {
        name: table_directory / normalize_path_cell(cells[name], table_directory)
        for name in ("source", "reference", "init")
        if cells.get(name)
    }
    return Job(**input_paths, output=cells.get("output") or None)
