"""Checking that the first numeric column of a table without a header can be x."""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from pcreg.arrays import Floats
from pcreg.file_errors import FormatError
from pcreg.formats.fields import XYZ, has_unit_length
from pcreg.formats.table_header import COLUMNS_ADVICE

SAMPLE_ROW_COUNT = 10_000
MIN_ID_COUNT = 5  # fewer values may be distinct or sorted by chance
MIN_SORTED_COUNT = 8
MIN_EXPECTED_DUPLICATES = 10  # among random integer coordinates, for their absence to indicate IDs
MIN_TIMESTAMP = 1e8  # seconds of adjusted GPS time or Unix time; larger than any projected coordinate in meters
MIN_OFFSET, MIN_OFFSET_RATIO = 1e4, 100  # of a first column, absolute and relative to the next two


def validate_first_column(columns: Sequence[Floats]) -> None:
    """Raise FormatError if the first of the numeric `columns` looks like an ID, an index or a time."""
    step = len(columns[0]) // SAMPLE_ROW_COUNT + 1
    table = np.array([column[::step] for column in columns], np.float64)
    table = table[:, np.isfinite(table[: len(XYZ)]).all(axis=0)]
    if not table.size or _has_standard_attributes(table):
        return
    if description := _describe_id_column(table) or _describe_time_column(table):
        raise FormatError(f"its first column looks like {description}, not x; add a header line or {COLUMNS_ADVICE}")


def _has_standard_attributes(table: Floats) -> bool:
    """Whether the columns after the third are normals, colors or both, which confirms the first three."""
    triples = [table[start : start + 3] for start in range(len(XYZ), len(table), 3)]
    if not triples or len(triples[0]) < 3:
        return False
    return has_unit_length(list(triples[0])) or all(
        len(triple) == 3 and (_is_color(triple) or has_unit_length(list(triple))) for triple in triples
    )


def _is_color(channels: Floats) -> bool:
    is_in_unit_range = channels.max() <= 1
    return bool(channels.min() >= 0 and (is_in_unit_range or (channels.max() <= 255 and not (channels % 1).any())))


def _describe_id_column(table: Floats) -> str | None:
    first_column, row_count = table[0], table.shape[1]
    is_integer = [not (column % 1 > 0).any() for column in table]
    integer_count = len(list(takewhile(bool, is_integer)))
    if not integer_count:
        return None
    is_unique = row_count >= MIN_ID_COUNT and len(np.unique(first_column)) == row_count
    if len(table) == len(XYZ):
        return "point IDs" if is_unique and not any(is_integer[1:]) else None
    next_columns = is_integer[1:3] if integer_count == 1 else is_integer[integer_count:][:3]
    if len(next_columns) >= min(integer_count + 1, 3) and not any(next_columns):
        return "point IDs or indices"
    value_range = np.ptp(first_column) + 1
    is_dense = value_range <= 2 * row_count or row_count**2 / (2 * value_range) > MIN_EXPECTED_DUPLICATES
    return "point IDs" if is_unique and (is_dense or (np.diff(first_column) > 0).all()) else None


def _describe_time_column(table: Floats) -> str | None:
    first_column, row_count = table[0], table.shape[1]
    offset, max_coordinate = abs(first_column).min(), abs(table[1:3]).max()
    if offset > max(MIN_TIMESTAMP, 10 * max_coordinate):
        return "timestamps"
    if len(table) == len(XYZ):
        return None
    if offset > max(MIN_OFFSET, MIN_OFFSET_RATIO * max_coordinate):
        return "times or IDs"
    steps = np.diff(first_column)
    is_grid = len(np.unique(table[1])) <= row_count / 2 and not (steps > 0).all()  # a raster, sorted by x
    is_sorted = row_count >= MIN_SORTED_COUNT and (steps >= 0).all() and steps.any()
    return "times, since it never decreases" if is_sorted and not is_grid else None
