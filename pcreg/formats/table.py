"""Text tables of points: CSV, TSV, TXT, ASC, XYZ and its variants, and Leica's PTS."""

import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pcreg.file_errors import FormatError, check_complete, quote_excerpt
from pcreg.formats.colors import COLOR_ALIASES
from pcreg.formats.export import Export
from pcreg.formats.fields import COLOR, NORMAL, XYZ, find_field_group, infer_column_names, narrow_to_integers
from pcreg.formats.scan import FileData
from pcreg.formats.table_axes import validate_first_column
from pcreg.formats.table_cells import QUOTED_COMMA, split_cells
from pcreg.formats.table_header import parse_columns_option
from pcreg.formats.table_layout import Layout, find_layout
from pcreg.formats.text_normalization import normalize_text
from pcreg.formats.tokens import TokenTable, format_rows
from pcreg.formats.transform_writer import TransformWriter
from pcreg.formats.vector_fields import find_geometry_names, find_vector_fields

SAMPLE_ROW_COUNT = 1_000  # for detecting the decimal mark
GROUPED_INTEGER = re.compile(rb"-?[1-9]\d{0,2}[,;]\d{3}")
SMALL_INTEGER = re.compile(rb"-?\d{1,3}")
SUMMARY_LABEL = re.compile(rb"(?i)(?:grand )?(?:totals?|sum|mean|average)\W*")
FOOTER_ROW_COUNT = 10
FIXED_COLUMNS = {".xyzn": (*XYZ, *NORMAL), ".xyzrgb": (*XYZ, *COLOR)}  # as Open3D defines them
HEADER_DELIMITERS = {".csv": b",", ".tsv": b"\t", ".txt": b" "}  # of the formats that are written with a header


def read_file(path: Path, columns: str | None = None) -> FileData:
    """Read a table. `columns` is a comma-separated list of names for its columns."""
    columns_option = None if columns is None else parse_columns_option(columns)
    data, suffix = path.read_bytes(), path.suffix.lower()
    text = normalize_text(data)
    layout = find_layout(text, columns_option)
    rows = split_cells(text, layout)
    first_count = _parse_first_point_count(text, layout) if suffix == ".pts" else None
    if first_count is not None:
        rows = _remove_count_lines(rows, first_count)
    names = layout.column_names.names if layout.column_names else []
    numeric_columns = [column for column, is_number in enumerate(layout.is_number) if is_number]
    if not names and layout.is_number == [True] * len(FIXED_COLUMNS.get(suffix, ())):
        names = list(FIXED_COLUMNS[suffix])
    axis_columns = [names.index(name) for name in XYZ] if names else numeric_columns[:3]
    column_count = max(len(layout.is_number), len(names))
    _validate_cell_counts(rows, layout, numeric_columns[-1] + 1, column_count)
    _validate_footer(rows)
    rows = rows._replace(decimal_mark=_detect_decimal_mark(rows, axis_columns, layout))

    values = _parse_columns(rows, axis_columns, numeric_columns, names)
    if not names and first_count is None:
        validate_first_column(list(values.values()))
    names_by_column = _assign_names(values, names, has_intensity=suffix == ".pts")
    fields = _narrow_attributes({names_by_column[column]: values[column] for column in values})
    text_names = [
        names_by_column.get(column, f"column_{column + 1}") for column in range(column_count) if column not in values
    ]

    def write_back(writer: TransformWriter, stream: BinaryIO) -> None:
        token_indices = {names_by_column[column]: rows.first_indices + column for column in values}
        stream.writelines(rows.replace_tokens(data, writer.make_token_edits(fields, token_indices)))

    is_geographic = layout.column_names is not None and layout.column_names.is_geographic
    return FileData(fields, extra_elements=text_names, write_back=write_back, is_geographic=is_geographic)


def _parse_first_point_count(text: bytes, layout: Layout) -> int | None:
    """PTS puts the number of points on a line before each scan."""
    match = re.fullmatch(rb"\s*(\d{1,18})", text[: layout.start].rstrip().rpartition(b"\n")[2])
    return int(match[1]) if match else None


def _remove_count_lines(rows: TokenTable, first_count: int) -> TokenTable:
    is_count = rows.token_counts == 1
    counts = rows.parse_numbers(rows.first_indices[is_count])
    rows.select_lines(is_count).validate_lines(counts % 1 == 0, "is incomplete")
    check_complete(len(is_count) - len(counts), first_count + int(counts.sum()), "points")
    return rows.select_lines(~is_count)


def _validate_cell_counts(rows: TokenTable, layout: Layout, min_count: int, max_count: int) -> None:
    """Refuse a row with too few or too many cells, since its values would be in the wrong columns."""
    rows.validate_lines(
        rows.token_counts >= min_count, f"is incomplete or not a point: {min_count} values are expected"
    )
    long_rows = rows.select_lines(rows.token_counts > max_count)
    surplus_tokens, message = long_rows.first_indices + max_count, f"has more than {max_count} values"
    if layout.delimiter:
        long_rows.validate_lines(rows.starts[surplus_tokens] == rows.ends[surplus_tokens], message)
    elif min_count == len(layout.is_number):  # otherwise the last column is text, and may have spaces
        first_bytes = np.frombuffer(rows.text, np.uint8)[rows.starts[surplus_tokens]]
        long_rows.validate_lines(~np.isin(first_bytes, list(b"+-.0123456789")), message)


def _validate_footer(rows: TokenTable) -> None:
    for index in rows.first_indices[-FOOTER_ROW_COUNT:]:
        if SUMMARY_LABEL.fullmatch(token := rows.get_token(index)):
            raise rows.make_error(index, f"{quote_excerpt(token)} is a summary, not a point; delete that row")


def _detect_decimal_mark(rows: TokenTable, axis_columns: list[int], layout: Layout) -> bytes:
    comma = QUOTED_COMMA if layout.delimiter == b"," else b","
    first_indices = rows.first_indices[:: len(rows.first_indices) // SAMPLE_ROW_COUNT + 1]
    cells = [rows.get_token(first_index + column) for first_index in first_indices for column in axis_columns]
    with_comma = [cell for cell in cells if comma in cell]
    if len(with_comma) <= sum(b"." in cell for cell in cells):
        return b"."
    without_comma = [cell for cell in cells if comma not in cell]
    if (
        layout.delimiter != b";"
        and without_comma
        and all(map(GROUPED_INTEGER.fullmatch, with_comma))
        and all(map(SMALL_INTEGER.fullmatch, without_comma))
    ):
        example = quote_excerpt(with_comma[0].replace(comma, b","))
        raise FormatError(
            f"the comma in {example} may mark decimals or thousands; save it without thousands separators"
        )
    return comma


def _parse_columns(
    rows: TokenTable, axis_columns: list[int], numeric_columns: list[int], names: list[str]
) -> dict[int, NDArray[Any]]:
    """Parse the coordinates and then the other numeric columns. A named attribute that holds text is omitted."""
    values: dict[int, NDArray[Any]] = {
        column: rows.parse_numbers(rows.first_indices + column) for column in axis_columns
    }
    is_empty = np.array(
        [rows.starts[rows.first_indices + column] == rows.ends[rows.first_indices + column] for column in values]
    )
    rows.validate_lines(is_empty.all(axis=0) | ~is_empty.any(axis=0), "a coordinate is missing")
    geometry_names = find_geometry_names(names)
    geometry_columns = {column for column, name in enumerate(names) if name in geometry_names}
    is_partly_numeric = not geometry_columns.isdisjoint(set(numeric_columns) - set(axis_columns))
    for column in sorted({*numeric_columns, *(geometry_columns if is_partly_numeric else ())} - set(axis_columns)):
        indices = rows.get_column_indices(1, skip_count=column)[:, 0]
        try:
            values[column] = rows.restore_large_integers(indices, rows.parse_numbers(indices))
        except FormatError:
            if column >= len(names) or column in geometry_columns:
                raise
    return values


def _assign_names(values: dict[int, NDArray[Any]], names: list[str], *, has_intensity: bool) -> dict[int, str]:
    """Map column indices to names: `names` for the first columns, and inferred names for the others."""
    columns = list(values)
    unnamed_columns = [column for column in columns[len(XYZ) :] if column >= len(names)]
    columns = columns[: len(XYZ)] + unnamed_columns
    inferred_names = infer_column_names([values[column] for column in columns], has_intensity=has_intensity)
    return {
        column: f"column_{column + 1}" if name.startswith("column_") or name in names else name
        for column, name in zip(columns, inferred_names, strict=True)
    } | dict(enumerate(names))


def _narrow_attributes(fields: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Cast integer-valued attributes to integer types. Vectors, and colors from 0 to 1, stay float64."""
    float_names = {name for vector in find_vector_fields(fields) for name in vector.names}
    color_names = find_field_group(fields, *COLOR_ALIASES)
    if not any((fields[name] > 1).any() for name in color_names):
        float_names.update(color_names)
    return {name: column if name in float_names else narrow_to_integers(column) for name, column in fields.items()}


def write_file(export: Export, stream: BinaryIO) -> None:
    """CSV, TSV and TXT get a header and every field. Readers of the other formats expect fixed columns."""
    suffix = export.writer.output_path.suffix.lower()
    delimiter = HEADER_DELIMITERS.get(suffix, b" ")
    if suffix in HEADER_DELIMITERS:
        fields = export.take_matching()
        stream.write(delimiter.join(name.encode() for name in fields) + b"\n")
        columns = list(fields.values())
    elif suffix in FIXED_COLUMNS:
        attributes = (
            export.take(NORMAL) if suffix == ".xyzn" else [channel.round(6) for channel in export.take_colors()]
        )
        if not attributes:
            required_names = ", ".join(FIXED_COLUMNS[suffix][len(XYZ) :])
            raise FormatError(f"{suffix} needs the fields {required_names}, and this scan has none; write it as .xyz")
        columns = export.take(XYZ) + attributes
    elif suffix == ".pts":
        columns, intensity, colors = export.take(XYZ), export.take(["intensity"]), export.take_color_bytes()
        stream.write(b"%d\n" % len(columns[0]))
        columns += (intensity or [np.zeros(len(columns[0]), np.uint8)] * bool(colors)) + colors
    else:
        columns = export.take(XYZ) + export.take_color_bytes() + export.take(NORMAL)
    stream.writelines(format_rows(delimiter.join([b"%b"] * len(columns)) + b"\n", columns))
