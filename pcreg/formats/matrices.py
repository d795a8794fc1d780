"""Reading a saved transform: pcreg's text or JSON, or the text of CloudCompare, NumPy or a spreadsheet."""

import json
import re
from pathlib import Path

import numpy as np

from pcreg.arrays import Floats
from pcreg.errors import InputError
from pcreg.file_errors import FormatError, wrap_file_errors
from pcreg.formats.reading import SIGNATURE_BYTE_COUNT
from pcreg.formats.registry import FORMATS
from pcreg.formats.table_header import COMMENT_PREFIX
from pcreg.formats.text_normalization import normalize_text
from pcreg.formats.tokens import NUMBER, describe_invalid_number, parse_number
from pcreg.geometry.transforms import InvalidTransformError, validate_transform
from pcreg.validation import FilePath

type Rows = list[list[float]]

MAX_FILE_SIZE = 1 << 20  # bytes; a matrix takes 400
SHAPES = {(4, 4), (3, 4), (1, 16), (1, 12), (16, 1)}  # all are read in row-major order
ROW_WIDTHS = (4, 12, 16)
LAST_ROW = [0.0, 0.0, 0.0, 1.0]
BRACKETED_ROW = re.compile(rb"\[([^\[\]:]*)\]")  # as NumPy and JSON write one, perhaps over several lines
# CloudCompare's console puts the time before each line.
DECORATION = re.compile(r"""^\s*\[\d\d:\d\d:\d\d\]|(?:np\.)?array|[\[\]()"']""")


def read_matrix(path: FilePath, *, allow_scale: bool = False) -> Floats:
    """Read a rigid transform as a 4x4 matrix, or a similarity if `allow_scale` is set. Raises InputError otherwise."""
    with wrap_file_errors(path, InputError):
        with Path(path).open("rb") as stream:
            data = stream.read(MAX_FILE_SIZE + 1)
        if len(data) > MAX_FILE_SIZE or any(
            entry.signature and re.match(entry.signature, data[:SIGNATURE_BYTE_COUNT]) for entry in FORMATS.values()
        ):
            raise FormatError("is not a matrix file; the matrix comes first, then the scans")
        text = normalize_text(data).strip()
        if not text:
            raise FormatError("is empty")
        matrix = _make_matrix(_parse_json_rows(text) if text.startswith(b"{") else _parse_text_rows(text))
        try:
            validate_transform(matrix, allow_scale=allow_scale)
        except InvalidTransformError as error:
            raise FormatError(f"the matrix {error}") from None
        return matrix


def _make_matrix(rows: Rows) -> Floats:
    if not _has_matrix_shape(rows):
        widths = " or ".join(map(str, sorted({len(row) for row in rows})))
        shape_text = f"{len(rows)} rows of {widths}" if rows else "no"
        raise FormatError(f"is not a 4x4 or 3x4 matrix: it has {shape_text} numbers")
    if len(rows) == 3 and rows[-1] == LAST_ROW:
        raise FormatError("is not a 4x4 matrix: a row above 0 0 0 1 is missing or is not four numbers")
    return np.vstack([np.reshape(rows, (-1, 4)), LAST_ROW])[:4]


def _has_matrix_shape(rows: Rows) -> bool:
    return len({len(row) for row in rows}) == 1 and (len(rows), len(rows[0])) in SHAPES


def _parse_json_rows(text: bytes) -> Rows:
    try:
        document = json.loads(text)
        rows = [[float(value) for value in row] for row in np.atleast_2d(np.array(document["transform"], object))]
    except json.JSONDecodeError as error:
        raise FormatError(f"is not valid JSON: {error}") from None
    except KeyError, TypeError, ValueError, OverflowError, RecursionError:
        raise FormatError('has no "transform" that is a 4x4 list of numbers') from None
    if document.get("verdict") == "failed":
        raise FormatError("is the result of an alignment that failed")
    return rows


def _parse_text_rows(text: bytes) -> Rows:
    """Parse the lines of numbers. Titles, comments, and a spreadsheet's header and row labels are skipped."""
    rows: Rows = []
    labeled_rows: Rows = []
    for line in BRACKETED_ROW.sub(lambda row: b"\n%b\n" % row[1].replace(b"\n", b" "), text).splitlines():
        cells = [] if re.match(COMMENT_PREFIX, line) else _split_cells(line)
        invalid_cells = [cell for cell in cells if not NUMBER.fullmatch(cell)]
        if len(invalid_cells) == 1 and len(cells) == 4 and (rows or invalid_cells[0] != cells[0]):
            raise FormatError(describe_invalid_number(invalid_cells[0].encode()))
        values = [parse_number(cell.replace(",", ".").encode()) for cell in cells if cell not in invalid_cells]
        if values and not invalid_cells:
            rows.append(values)
        elif invalid_cells == cells[:1] and _is_row_width(len(values)):
            labeled_rows.append(values)
    return _remove_header_and_index(rows) or _remove_header_and_index(labeled_rows)


def _is_row_width(value_count: int) -> bool:
    """Whether `value_count` numbers are a row of a matrix, with or without an index."""
    return value_count in ROW_WIDTHS or value_count - 1 in ROW_WIDTHS


def _split_cells(line: bytes) -> list[str]:
    text = DECORATION.sub(" ", line.decode(errors="replace").replace("\N{MINUS SIGN}", "-").partition(" #")[0])
    # Commas are decimal marks if something else already separates a row's cells.
    cells = re.findall(r"[^\s;|]+", text)
    if _is_row_width(len(cells)) and not any(cell.endswith(",") or cell.count(",") > 1 for cell in cells):
        return cells
    return re.findall(r"[^\s;|,]+", text)


def _remove_header_and_index(rows: Rows) -> Rows:
    """Remove a first row and a first column that count up from 0 or 1, as pandas and spreadsheets write them."""
    is_complete = len(rows) == 4 and rows[-1][-4:] == LAST_ROW
    if rows and len(rows[0]) in ROW_WIDTHS and _is_index(rows[0]) and not is_complete:
        rows = rows[1:]
    if rows and all(len(row) - 1 in ROW_WIDTHS for row in rows) and _is_index([row[0] for row in rows]):
        rows = [row[1:] for row in rows]
    return rows


def _is_index(values: list[float]) -> bool:
    return values in (list(range(len(values))), list(range(1, len(values) + 1)))
