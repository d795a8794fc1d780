"""The column names of a text table, from its header line or from the `columns` option."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pcreg.errors import OptionError
from pcreg.file_errors import FormatError, quote_excerpt
from pcreg.formats.fields import XYZ, remove_separators
from pcreg.formats.tokens import NUMBER
from pcreg.formats.vector_fields import VectorKind, match_vector_names

DELIMITERS = (b";", b"\t", b",", b"|", None)  # None is any whitespace; the first wins a tie
COMMENT_PREFIX = rb"[ \t]*(?:#(?!DIV/0!|N/A|NAME\?|NUM!|REF!|VALUE!)|//|%)"  # but not a spreadsheet's error value
COLUMNS_ADVICE = "name the columns with --columns, such as --columns id,x,y,z"
UNIT = rb" ?[(\[](?!\s*[\dxyzXYZ]\s*[)\]])[^()\[\]]*[)\]]"  # as in "X (m)", but not a component as in "normal[0]"
# The affixes of an axis name, as in "Position X", "x_m" or "Grid Easting".
AFFIXES = re.compile(
    r"^(?:pos(?:ition)?|points?|coord(?:inate)?s?|utm|grid|local|ortho(?:metric)?|ellipsoid(?:al)?)?"
    r"(.+?)(?:pos|coord(?:inate)?)?(?:[mc]?m|ft)?$"
)
LONGITUDES, LATITUDES = ("lon", "long", "lng", "longitude"), ("lat", "latitude")
INDEXED_STEMS = ("point", "points", "xyz", "coord", "coords", "coordinates", "vertex")  # as in "Points:0"
# In order of precedence. Ouster calls the coordinates of the first return X1, Y1 and Z1.
AXIS_NAMES = tuple(
    (axis, f"{axis}1", *(f"{stem}{index}" for stem in INDEXED_STEMS), *aliases)
    for index, (axis, *aliases) in enumerate(
        [
            ("x", "easting", "eastings", "east", "rechtswert", "e", *LONGITUDES),
            ("y", "northing", "northings", "north", "hochwert", "n", *LATITUDES),
            ("z", "elevation", "elev", "height", "altitude", "alt", "up", "höhe", "hoehe", "h", "ht", "level", "rl"),
        ]
    )
)
WORD = re.compile(r"[A-Z]?[a-zäöü]+|[A-Z]+(?![a-z])")  # also within camelCase
NON_AXIS_NAME = re.compile(
    r"(?:point|pt)?(?:id|no|nr|num|number)|index|idx|row|t|time(?:stamp)?|gpstime|frame"
    r"|intensity|range|distance|azimuth|angle|theta|phi|red|green|blue|n[xyz]"
)


class ColumnNames(NamedTuple):
    names: list[str]  # unique, with the coordinates renamed to x, y and z; may be fewer than the table's columns
    is_geographic: bool

    @property
    def axis_columns(self) -> list[int]:
        return [self.names.index(name) for name in XYZ]


def split_line(line: bytes, delimiter: bytes | None) -> list[str]:
    """Return the cells of `line`, without quotes, surrounding spaces and trailing empty cells."""
    text = line.decode(errors="replace").strip(" ") if delimiter else " ".join(line.decode(errors="replace").split())
    cells = next(csv.reader([text], delimiter=(delimiter or b" ").decode(), skipinitialspace=True), [])
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def parse_columns_option(columns: str) -> ColumnNames:
    """Parse a comma-separated list of column names. Raises OptionError unless it names each axis once."""
    try:
        column_names = _name_axes([name.strip() for name in columns.split(",")]) if isinstance(columns, str) else None
    except FormatError:
        column_names = None
    if column_names is None:
        raise OptionError(f"columns is {columns!r}; it must be a comma-separated list with x, y and z once each")
    return column_names


def select_column_names(
    header_lines: Sequence[bytes], delimiter: bytes | None, is_number: Sequence[bool], option: ColumnNames | None
) -> ColumnNames | None:
    """Return the names from `header_lines` or else from `option`, or None if neither has any.

    `is_number` describes the data columns. The option also applies to tables whose header is refused.
    """
    is_option_valid = option is not None and _are_axes_numeric(option, is_number)
    try:
        header = _parse_header(header_lines, delimiter, is_number)
    except FormatError:
        if option is None:
            raise
        header = None
    if option is None:
        return header
    if header is None:
        if not is_option_valid or len(option.names) > len(is_number) + bool(delimiter):
            raise FormatError(f"--columns {','.join(option.names)} does not match its {sum(is_number)} numeric columns")
        return option
    if not is_option_valid:  # the option describes the other table of a pair
        return header
    if header.axis_columns != option.axis_columns:
        raise FormatError("its header and --columns put x, y and z in different columns; correct or remove one of them")
    return header


def _parse_header(
    header_lines: Sequence[bytes], delimiter: bytes | None, is_number: Sequence[bool]
) -> ColumnNames | None:
    """Use the last line that names all three axes. Refuse a line that contradicts reading x, y, z from the left."""
    error = None
    for line in reversed(header_lines):
        text = re.sub(UNIT, b"", re.sub(b"^" + COMMENT_PREFIX + rb"+ *(?:\w+: +)?", b"", line))
        # The header is not always delimited like the data: NumPy writes "# x y z" above commas.
        for header_delimiter in dict.fromkeys((delimiter, *DELIMITERS)):
            cells = split_line(text, header_delimiter)
            if header := _name_axes(cells):
                if _is_width_consistent(len(cells), delimiter, is_number) and _are_axes_numeric(header, is_number):
                    return header
                if _is_title(header, header_delimiter, is_number):
                    break
                raise _make_header_error(line, "does not match the columns of numbers below it")
            is_prose = header_delimiter is None and re.match(COMMENT_PREFIX, line)
            is_in_header_position = line is header_lines[-1] and header_delimiter == delimiter and not is_prose
            if _is_incomplete_header(cells, is_number, is_in_header_position):
                error = _make_header_error(line, "does not say which columns are x, y and z")
                if _count_axes(map(remove_separators, cells)) > 1:  # otherwise it may be the units below a header
                    raise error
    if error:
        raise error
    return None


def _make_header_error(line: bytes, predicate: str) -> FormatError:
    return FormatError(f"the header {quote_excerpt(line)} {predicate}; {COLUMNS_ADVICE}")


def _is_title(header: ColumnNames, delimiter: bytes | None, is_number: Sequence[bool]) -> bool:
    """Whether `header`, which is not as wide as the data, only mentions x, y and z in order above three columns."""
    leading_names = header.names[: header.axis_columns[0]]
    is_prose = delimiter is None and not any(NON_AXIS_NAME.fullmatch(remove_separators(name)) for name in leading_names)
    is_in_order = header.axis_columns == sorted(header.axis_columns) if is_prose else header.axis_columns == [0, 1, 2]
    return is_in_order and list(is_number) == [True] * len(XYZ)


def _is_incomplete_header(cells: Sequence[str], is_number: Sequence[bool], is_in_header_position: bool) -> bool:
    """Whether `cells`, which do not name all three axes, are column names rather than a title."""
    if len(cells) < 2 or any(NUMBER.fullmatch(cell) for cell in cells):
        return False
    keys = [remove_separators(cell) for cell in cells]
    if len(cells) != len(is_number):
        return _count_axes(keys) > 1
    words = [word.lower() for cell in cells for word in WORD.findall(cell)]
    evidence_count = _count_axes(keys + words) + any(map(NON_AXIS_NAME.fullmatch, keys[: len(XYZ)]))
    if is_in_header_position:
        return evidence_count > 0 or sum(is_number) > len(XYZ)
    return evidence_count > 1 or any(key in XYZ for key in keys)


def _count_axes(keys: Iterable[str]) -> int:
    key_set = set(keys)
    return sum(not key_set.isdisjoint(aliases) for aliases in AXIS_NAMES)


def _is_width_consistent(name_count: int, delimiter: bytes | None, is_number: Sequence[bool]) -> bool:
    """With a delimiter, a row's last cells may be empty. With whitespace, a final text cell may be several words."""
    surplus = name_count - len(is_number)
    return surplus == 0 or (surplus > 0 if delimiter else surplus < 0 and not any(is_number[name_count - 1 :]))


def _are_axes_numeric(column_names: ColumnNames, is_number: Sequence[bool]) -> bool:
    return all(column < len(is_number) and is_number[column] for column in column_names.axis_columns)


def _name_axes(cells: Sequence[str]) -> ColumnNames | None:
    """Return `cells` as column names, or None unless they name all three axes."""
    keys = [remove_separators(cell) for cell in cells]
    axis_columns = _find_aliased_axes(keys) or _find_position_vector(cells)
    if not axis_columns:
        return None
    axis_names = dict(zip(axis_columns, XYZ, strict=True))
    names = [axis_names.get(index, "" if keys[index] in XYZ else cell) for index, cell in enumerate(cells)]
    unique_names = [
        name if name and name not in names[:index] else f"column_{index + 1}" for index, name in enumerate(names)
    ]
    return ColumnNames(unique_names, AFFIXES.sub(r"\1", keys[axis_columns[0]]) in LONGITUDES)


def _find_aliased_axes(keys: list[str]) -> list[int]:
    """Return the columns of x, y and z according to AXIS_NAMES, or an empty list."""
    stems = [AFFIXES.sub(r"\1", key) for key in keys]
    matches = [
        next(((alias, names) for alias in aliases for names in (keys, stems) if alias in names), None)
        for aliases in AXIS_NAMES
    ]
    columns = []
    for alias, names in filter(None, matches if all(matches) else ()):
        if names.count(alias) > 1:
            raise FormatError(f"its header has more than one column for {alias}; {COLUMNS_ADVICE}")
        columns.append(names.index(alias))
    return columns if len(set(columns)) == len(XYZ) else []


def _find_position_vector(cells: Sequence[str]) -> list[int]:
    """Return the columns of the only vector that can be the coordinates, such as "World X", or an empty list."""
    vectors = [
        vector for vector in match_vector_names(cells) if vector.kind in (VectorKind.POSITION, VectorKind.UNKNOWN)
    ]
    if len(vectors) != 1 or _count_axes(map(remove_separators, cells)):
        return []
    return [cells.index(name) for name in vectors[0].names]
