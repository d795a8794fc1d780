"""Benchmark suites: pair tables whose columns t00 to t23 hold the top three rows of the ground-truth transform."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats
from pcreg.errors import InputError
from pcreg.evaluation.running import select_evenly_spaced_indices
from pcreg.file_errors import FormatError, wrap_file_errors
from pcreg.formats import read_scan
from pcreg.formats.pair_table import SCAN_COLUMNS, PairRow, PairTable, normalize_path_cell, read_pair_table
from pcreg.geometry.transforms import InvalidTransformError, validate_transform

THRESHOLD_COLUMNS = ("max_degrees", "max_distance")
MATRIX_COLUMNS = tuple(f"t{row}{column}" for row in range(3) for column in range(4))


class ListedPair(NamedTuple):
    source: str  # absolute, or relative to the table's directory
    reference: str
    reference_from_source: Floats | None  # the ground truth; None for unrelated scans
    max_degrees: float | None
    max_distance: float | None


def list_pairs(table_path: Path) -> list[ListedPair]:
    """Read and validate every row. Raises InputError with the line number and the cause."""
    with wrap_file_errors(table_path, InputError):
        table = read_pair_table(table_path)
        _validate_header(table)
        pairs = []
        for row in table.rows:
            try:
                if not row.has_comment_prefix:
                    pairs.append(_parse_row(row, table_path.parent, allow_decimal_comma=table.delimiter != ","))
            except FormatError as error:
                raise FormatError(f"line {row.line_number}: {error}") from None
        if not pairs:
            raise FormatError("lists no pairs")
        return pairs


def _validate_header(table: PairTable) -> None:
    names, location = table.column_names, f"line {table.header_line_number}"
    if MATRIX_COLUMNS[0] not in names:
        raise FormatError("has no header with the columns source, reference and t00 to t23")
    if invalid_names := [name for name in MATRIX_COLUMNS if names.count(name) != 1]:
        raise FormatError(f"{location}: the header needs one column named {invalid_names[0]}")
    if invalid_names := [name for name in names if name.startswith("max") and name not in THRESHOLD_COLUMNS]:
        raise FormatError(f"{location}: the column {invalid_names[0]} is neither {' nor '.join(THRESHOLD_COLUMNS)}")


def _parse_row(row: PairRow, table_directory: Path, allow_decimal_comma: bool) -> ListedPair:
    def parse_number(name: str) -> float:
        cell = row.cells[name]
        try:
            value = float((cell.replace(",", ".") if allow_decimal_comma else cell).replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = np.nan
        if not np.isfinite(value):
            raise FormatError(f"{name} is {cell!r}, not a number")
        return value

    paths = {name: normalize_path_cell(row.cells[name], table_directory) for name in SCAN_COLUMNS}
    for name, path in paths.items():
        if not (table_directory / path).is_file():
            raise FormatError(f"its {name}, {str(table_directory / path)!r}, is not a file")
    max_degrees, max_distance = (parse_number(name) if row.cells.get(name) else None for name in THRESHOLD_COLUMNS)
    if any(threshold is not None and threshold <= 0 for threshold in (max_degrees, max_distance)):
        raise FormatError("max_degrees and max_distance must be above 0")
    reference_from_source = None
    if any(row.cells[name] for name in MATRIX_COLUMNS):
        reference_from_source = np.reshape([*map(parse_number, MATRIX_COLUMNS), 0, 0, 0, 1], (4, 4))
        try:
            validate_transform(reference_from_source)
        except InvalidTransformError as error:
            raise FormatError(f"the matrix t00 to t23 is not rigid: it {error}") from None
    return ListedPair(paths["source"], paths["reference"], reference_from_source, max_degrees, max_distance)


def read_suite(table_path: Path, max_pair_count: int) -> Iterator[tuple[Floats, Floats, Floats, ListedPair]]:
    """Yield (source points, reference points, ground truth, row) for evenly spaced rows that have a ground truth."""
    pairs = [
        (pair.reference_from_source, pair) for pair in list_pairs(table_path) if pair.reference_from_source is not None
    ]
    for reference_from_source, pair in (
        pairs[index] for index in select_evenly_spaced_indices(len(pairs), max_pair_count)
    ):
        source, reference = (read_scan(table_path.parent / path) for path in (pair.source, pair.reference))
        yield source.points, reference.points, reference_from_source, pair
