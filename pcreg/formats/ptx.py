"""Leica's PTX: a sequence of scans, each a ten-line header with its transform and then a grid of points."""

from pathlib import Path
from typing import Any

import numpy as np

from pcreg.arrays import Floats
from pcreg.file_errors import check_complete
from pcreg.formats.fields import (
    COLOR,
    NORMAL,
    XYZ,
    concatenate_fields,
    infer_column_names,
    make_named_fields,
    narrow_to_integers,
)
from pcreg.formats.scan import FileData
from pcreg.formats.text_normalization import normalize_text
from pcreg.formats.tokens import TokenTable
from pcreg.formats.vector_fields import transform_vector_fields
from pcreg.geometry.transforms import get_scale_factor

# Values per header line: two grid sizes, the scanner's position and axes, and the transposed transform.
HEADER_WIDTHS = (1, 1, 3, 3, 3, 3, 4, 4, 4, 4)
ALL_COLUMNS = (*XYZ, "intensity", *COLOR, *NORMAL)


def read_file(path: Path) -> FileData:
    lines, scans, start = TokenTable.split(normalize_text(path.read_bytes())), [], 0
    while start < len(lines.first_indices):
        point_count, world_from_scan = _parse_header(lines.select_lines(slice(start, start + len(HEADER_WIDTHS))))
        start += len(HEADER_WIDTHS)
        check_complete(len(lines.first_indices) - start, point_count, "points")
        scans.append(_parse_scan(lines.select_lines(slice(start, start + point_count)), world_from_scan))
        start += point_count
    fields, partial_fields = concatenate_fields([scan for scan in scans if len(scan["x"])])
    return FileData(fields, extra_elements=[*partial_fields, "the scanner's grid"])


def _parse_header(lines: TokenTable) -> tuple[int, Floats]:
    """Return the scan's point count and world_from_scan."""
    lines.validate_lines(lines.token_counts == HEADER_WIDTHS[: len(lines.token_counts)], "is not part of a PTX header")
    check_complete(len(lines.token_counts), len(HEADER_WIDTHS), "header lines")
    size_lines = lines.select_lines(slice(2))
    sizes = lines.parse_numbers(size_lines.first_indices)
    size_lines.validate_lines((sizes >= 0) & (sizes % 1 == 0), "is not a size of the grid")
    matrix_tokens = lines.select_lines(slice(-4, None)).get_column_indices(4)
    return int(sizes[0]) * int(sizes[1]), lines.parse_numbers(matrix_tokens).T


def _parse_scan(rows: TokenTable, world_from_scan: Floats) -> dict[str, Any]:
    width = int(rows.token_counts.max(initial=len(XYZ)))
    if (rows.token_counts < width).any():  # rays without a return may have fewer values
        rows = rows.select_lines(rows.parse_numbers(rows.get_column_indices(len(XYZ))).any(axis=1))
    table = rows.parse_numbers(rows.get_column_indices(width))
    table = table[table[:, : len(XYZ)].any(axis=1)]  # 0 0 0 marks no return
    names = infer_column_names(list(table.T), has_intensity=True)
    if len(names) == len(ALL_COLUMNS) and NORMAL[0] not in names:
        names = list(ALL_COLUMNS)
    fields = make_named_fields(names, table)
    rotation = world_from_scan[:3, :3] / np.asarray(get_scale_factor(world_from_scan))
    geometry = transform_vector_fields(fields, world_from_scan, rotation)
    return geometry | {name: narrow_to_integers(column) for name, column in fields.items() if name not in geometry}
