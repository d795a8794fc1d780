"""Detecting a text table's delimiter, first data row and column types from its first lines."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from pcreg.file_errors import FormatError, quote_excerpt
from pcreg.formats.fields import XYZ
from pcreg.formats.table_header import COMMENT_PREFIX, DELIMITERS, ColumnNames, select_column_names, split_line
from pcreg.formats.tokens import NUMBER, make_line_error, parse_number

MAX_HEADER_LINES = 300  # titles and the header must lie within these, with some rows of data
MAX_LINE_SIZE = 1 << 16  # bytes
NON_BLANK_LINE = re.compile(rb'(?m)^[^\n]*[^\s,;"][^\n]*')
DELIMITER_SAMPLE_SIZE = 20  # rows
# A column of these must be refused, not skipped as text: 1,234.5 or (2.5) or 3 mm.
MALFORMED_NUMBER = re.compile(r"[-+\N{MINUS SIGN}(]?\d[\d.,'\s]*(?:[-)]|[mc]?m|ft)?")
YEAR, DAY_OR_MONTH = r"(?:19|20)\d\d", r"(?:0?[1-9]|[12]\d|3[01])"
DATE = re.compile(rf"(?:{YEAR}(?: {DAY_OR_MONTH}){{2}}|(?:{DAY_OR_MONTH} ){{2}}{YEAR})(?: [0-5]?\d){{0,3}}")
MIN_OUTLIER_SAMPLE_SIZE = 10  # rows, to judge that a line which is not a date lies outside the data


class Layout(NamedTuple):
    delimiter: bytes | None
    start: int  # the offset of the first data row
    is_number: list[bool]  # for each column
    column_names: ColumnNames | None


class _Row(NamedTuple):
    start: int
    cells: list[str]
    is_number: tuple[bool, ...]


def find_layout(text: bytes, columns_option: ColumnNames | None) -> Layout:
    lines = list(islice(NON_BLANK_LINE.finditer(text, 0, MAX_HEADER_LINES * MAX_LINE_SIZE), MAX_HEADER_LINES))
    for line in lines:
        if len(line[0]) > MAX_LINE_SIZE:
            raise make_line_error(text, line.start(), f"is longer than {MAX_LINE_SIZE:,} bytes")
    uncommented_lines = [line for line in lines if not re.match(COMMENT_PREFIX, line[0])]
    delimiter = _detect_delimiter([line[0] for line in uncommented_lines])
    rows = [_make_row(line.start(), split_line(line[0], delimiter)) for line in uncommented_lines]
    pattern_counts = Counter(row.is_number for row in reversed(rows) if sum(row.is_number) >= 3)
    if not pattern_counts:
        raise FormatError("holds no points: no line near its start has three numbers")
    is_number = max(pattern_counts, key=lambda pattern: (pattern_counts[pattern], sum(pattern)))
    first_index = _find_first_data_row(text, rows, is_number)
    first_row, numbered_header = rows[first_index], None
    if first_index + 1 < len(rows) and _is_numbered_header(first_row.cells, rows[first_index + 1].cells):
        numbered_header = None if first_row.cells[0] else ColumnNames(["index", *XYZ], is_geographic=False)
        first_row = rows[first_index + 1]
    header_lines = [line[0] for line in lines if line.start() < first_row.start]
    column_names = select_column_names(header_lines, delimiter, is_number, columns_option)
    return Layout(delimiter, first_row.start, list(is_number), column_names or numbered_header)


def _detect_delimiter(lines: Sequence[bytes]) -> bytes | None:
    """Return the delimiter that yields the most numeric cells in the later `lines`."""
    sample = lines[len(lines) // 2 :][-DELIMITER_SAMPLE_SIZE:]
    return max(
        DELIMITERS,
        key=lambda delimiter: sum(
            bool(NUMBER.fullmatch(cell)) for line in sample for cell in split_line(line, delimiter)
        ),
    )


def _make_row(start: int, cells: list[str]) -> _Row:
    return _Row(start, cells, tuple(bool(NUMBER.fullmatch(cell) or MALFORMED_NUMBER.fullmatch(cell)) for cell in cells))


def _find_first_data_row(text: bytes, rows: Sequence[_Row], is_number: tuple[bool, ...]) -> int:
    """Skip the titles. A damaged first row is still data, so that it is refused instead of skipped."""
    for index, row in enumerate(rows):
        match_count = sum(actual and expected for actual, expected in zip(row.is_number, is_number, strict=False))
        if match_count >= 2 and (row.is_number[0] or not is_number[0] or len(row.is_number) == len(is_number)):
            data_rows = [later_row for later_row in rows[index + 1 :] if later_row.is_number == is_number]
            if not (data_rows and _is_numeric_title(text, row, data_rows)):
                return index
    raise AssertionError("the last row with the most common pattern is data")


def _is_numeric_title(text: bytes, row: _Row, data_rows: Sequence[_Row]) -> bool:
    """Whether `row` is a date such as 2024 05 12. Raises FormatError for other integers that are unlike the data."""
    if not all(cell.isascii() and cell.isdecimal() for cell in row.cells) or not any(
        cell.strip("0") for cell in row.cells
    ):
        return False
    is_date = bool(DATE.fullmatch(" ".join(row.cells)))
    if len(row.cells) != len(data_rows[0].cells):
        return is_date
    if is_date and _has_leading_zero(row) and not _has_leading_zero(data_rows[-1]):
        return True
    values = np.array([[_parse_cell(cell) for cell in other.cells] for other in [row, *data_rows]])
    low, high = np.fmin.reduce(values[1:]), np.fmax.reduce(values[1:])
    is_outlier = np.maximum(low - values[0], values[0] - high) > np.fmax.reduce(high - low)
    if is_date:
        return bool(is_outlier.any())
    is_fractional = (values[1:] % 1 > 0).mean(axis=0) > 0.5
    is_unlike_data = (is_outlier & is_fractional).any() or (_has_leading_zero(row) and is_fractional[:3].all())
    if (
        is_unlike_data
        and len(data_rows) >= MIN_OUTLIER_SAMPLE_SIZE
        and not _is_numbered_header(row.cells, data_rows[0].cells)
    ):
        excerpt = quote_excerpt(" ".join(row.cells).encode())
        raise make_line_error(text, row.start, f"{excerpt} may be a title or a point; start it with #, or add decimals")
    return False


def _has_leading_zero(row: _Row) -> bool:
    return any(re.match(r"0\d", cell) for cell in row.cells)


def _parse_cell(cell: str) -> float:
    return parse_number(cell.replace(",", ".").encode()) if NUMBER.fullmatch(cell) else np.nan


def _is_numbered_header(cells: list[str], next_cells: list[str]) -> bool:
    """pandas names unnamed columns 0, 1, 2, after an empty cell if it writes the index."""
    names = cells if cells[0] else cells[1:]
    return len(names) >= len(XYZ) and names == list(map(str, range(len(names)))) and "." in "".join(next_cells)
