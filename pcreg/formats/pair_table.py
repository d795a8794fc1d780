"""CSV tables that list pairs of scans: the input of `pcreg batch` and of `pcreg benchmark pairs`."""

import csv
import io
import os
import re
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from pcreg.file_errors import FormatError
from pcreg.formats.registry import FORMATS, get_format

DELIMITERS = ",;\t|"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")  # the scan suffixes that a pair table can also have
SCAN_COLUMNS = ("source", "reference")
COLUMN_ALIASES = {
    **dict.fromkeys(("source", "moving", "src"), "source"),
    **dict.fromkeys(("reference", "fixed", "target", "ref"), "reference"),
    "output": "output",
    "init": "init",
}
ALIAS_NOISE = re.compile(r"[\W_]|(?:file(?:name)?|path|scan)\W*$")  # as in "Source file" or "reference_path"


class PairRow(NamedTuple):
    line_number: int
    cells: dict[str, str]  # by column name; a missing cell is ""
    has_comment_prefix: bool  # it starts with "#", as a file name can, and names a scan


class PairTable(NamedTuple):
    delimiter: str
    header_line_number: int  # 0 if the table has no header
    column_names: list[str]  # in snake case, with aliases resolved
    rows: list[PairRow]


class CsvRecord(NamedTuple):
    line_number: int
    cells: list[str]  # without trailing empty cells
    cell_count: int  # including trailing empty cells


def read_pair_table(path: Path) -> PairTable:
    """Read a table with the columns source and reference. Call it inside `wrap_file_errors`."""
    if get_format(path) and path.suffix.lower() not in TABLE_SUFFIXES:
        raise FormatError("is a scan, not a table of pairs; name the scan to align it to with --reference")
    text = path.read_text("utf-8-sig", "replace")
    if "\0" in text or "\N{REPLACEMENT CHARACTER}" in text:
        raise FormatError("is not UTF-8 text; save it as CSV UTF-8")
    if not text.strip():
        raise FormatError("is empty")
    text = os.fsdecode(text.encode())  # the cells are file names, whose bytes are UTF-8 in any locale
    candidates = {delimiter: _split_records(text, delimiter) for delimiter in DELIMITERS}
    for delimiter, records in candidates.items():
        for index, header in enumerate(records):
            if set(map(_normalize_column_name, header.cells)) >= set(SCAN_COLUMNS):
                data_records = [record for record in records[index + 1 :] if record.cells != header.cells]
                return _make_table(delimiter, header, data_records)
    for delimiter, records in candidates.items():
        if records and len(records[0].cells) == len(SCAN_COLUMNS) and all(map(get_format, records[0].cells)):
            return _make_table(delimiter, CsvRecord(0, list(SCAN_COLUMNS), len(SCAN_COLUMNS)), records)
    raise FormatError("is not a table of pairs: it needs a header with the columns source and reference")


def normalize_path_cell(cell: str, table_directory: Path) -> str:
    """Expand `~`, and convert Windows separators unless the file exists as named. The result may be relative."""
    path = os.path.expanduser(cell)  # noqa: PTH111  (Path.expanduser raises for a name like ~old.ply)
    return cell.replace("\\", "/") if "\\" in cell and not os.path.lexists(table_directory / path) else path


def _split_records(text: str, delimiter: str) -> list[CsvRecord]:
    """Return the records that are neither blank nor comments."""
    reader, records = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), []
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells and (not cells[0].startswith("#") or any(cell.lower().endswith(tuple(FORMATS)) for cell in cells)):
                records.append(CsvRecord(reader.line_num, cells, len(raw_cells)))
    except csv.Error as error:
        raise FormatError(f"line {reader.line_num}: is not valid CSV: {error}") from None
    return records


def _normalize_column_name(cell: str) -> str:
    name = cell.lower()
    return COLUMN_ALIASES.get(ALIAS_NOISE.sub("", name)) or re.sub(r"[ -]", "_", name)


def _make_table(delimiter: str, header: CsvRecord, records: list[CsvRecord]) -> PairTable:
    column_names = list(map(_normalize_column_name, header.cells))
    if duplicates := [name for name in COLUMN_ALIASES.values() if column_names.count(name) > 1]:
        raise FormatError(f"line {header.line_number}: the header has more than one column for the {duplicates[0]}")
    rows = []
    for line_number, cells, _ in records:
        if len(cells) > header.cell_count:
            raise FormatError(
                f"line {line_number}: has more cells than the table's {header.cell_count} columns; "
                "quote a name that contains the delimiter"
            )
        named_cells = dict(zip_longest(column_names, cells, fillvalue=""))
        if missing_names := [name for name in SCAN_COLUMNS if not named_cells[name]]:
            raise FormatError(f"line {line_number}: has no {missing_names[0]}")
        rows.append(PairRow(line_number, named_cells, cells[0].startswith("#")))
    return PairTable(delimiter, header.line_number, column_names, rows)
