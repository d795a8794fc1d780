"""STL, binary or ASCII. Every triangle has its own three vertices, which are not merged."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from pcreg.arrays import Floats
from pcreg.file_errors import FormatError, check_complete
from pcreg.formats.export import Export
from pcreg.formats.fields import NORMAL, XYZ, Fields, Records, make_named_fields, stack_fields
from pcreg.formats.polygons import Polygons
from pcreg.formats.scan import FileData
from pcreg.formats.text_normalization import normalize_text
from pcreg.formats.tokens import TokenTable, format_rows
from pcreg.formats.transform_writer import TransformWriter

TITLE_SIZE, HEADER_SIZE = 80, 84
FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
ASCII_FACET = b"facet normal %b %b %b\n outer loop\n" + b"  vertex %b %b %b\n" * 3 + b" endloop\nendfacet\n"


def read_file(path: Path) -> FileData:
    data = path.read_bytes()
    # A binary file's title may start with "solid" too, but its count has a zero byte unless it is huge.
    declared_count = int.from_bytes(data[TITLE_SIZE:HEADER_SIZE], "little")
    if b"\0" not in data[:HEADER_SIZE] and len(data) != HEADER_SIZE + declared_count * FACET.itemsize:
        return _read_ascii(data)
    check_complete(len(data), HEADER_SIZE, "header bytes")
    stored_count = (len(data) - HEADER_SIZE) // FACET.itemsize
    check_complete(stored_count, declared_count, "triangles")
    if stored_count > declared_count:
        raise FormatError(f"holds {stored_count - declared_count:,} more triangles than its header declares")
    facets = np.frombuffer(data, FACET, declared_count, HEADER_SIZE)
    corners = make_named_fields(XYZ, facets["corners"].reshape(-1, 3))
    normals = make_named_fields(NORMAL, facets["normal"])
    extra_elements = ["face attributes"] if facets["attribute"].any() else []

    def write_back(writer: TransformWriter, stream: BinaryIO) -> None:
        if writer.can_store_coordinates(FACET["corners"].base):
            transformed = _fill_facets(
                facets.copy(), writer.transform_fields(corners), writer.transform_fields(normals)
            )
            stream.writelines([data[:HEADER_SIZE], transformed.data, data[HEADER_SIZE + facets.nbytes :]])
        else:
            _write_ascii(writer.transform_text_fields(corners), writer.transform_text_fields(normals), writer, stream)
            writer.warnings += [f"dropped, since ASCII STL has none: {name}" for name in extra_elements]

    return _make_file_data(corners, extra_elements)._replace(write_back=write_back)


def _read_ascii(data: bytes) -> FileData:
    tokens = TokenTable.split(normalize_text(data).lower())
    if not len(tokens.starts) or not tokens.get_token(0).startswith(b"solid"):
        raise FormatError("is not an STL file")
    if not tokens.get_token(tokens.first_indices[-1]).startswith(b"endsolid"):
        raise FormatError("is truncated: it does not end with endsolid")
    corner_tokens = tokens.select_lines(tokens.match_first_token(b"vertex")).get_column_indices(3, skip_count=1)
    normal_tokens = tokens.select_lines(tokens.match_first_token(b"facet")).get_column_indices(3, skip_count=2)
    if len(corner_tokens) != 3 * len(normal_tokens):
        raise FormatError(f"has {len(corner_tokens):,} vertices for {len(normal_tokens):,} facets, not three for each")
    corners = make_named_fields(XYZ, tokens.parse_numbers(corner_tokens))
    normals = make_named_fields(NORMAL, tokens.parse_numbers(normal_tokens))

    def write_back(writer: TransformWriter, stream: BinaryIO) -> None:
        edits = writer.make_token_edits(corners, make_named_fields(XYZ, corner_tokens))
        edits += writer.make_token_edits(normals, make_named_fields(NORMAL, normal_tokens))
        stream.writelines(tokens.replace_tokens(data, edits))

    return _make_file_data(corners, [])._replace(write_back=write_back)


def _make_file_data(corners: Fields, extra_elements: list[str]) -> FileData:
    return FileData(corners, Polygons.from_triangles(np.arange(len(corners["x"])).reshape(-1, 3)), extra_elements)


def _fill_facets(facets: Records, corners: Fields, normals: Fields) -> Records:
    facets["corners"], facets["normal"] = stack_fields(corners, XYZ).reshape(-1, 3, 3), stack_fields(normals, NORMAL)
    return facets


def _write_ascii(corners: Fields, normals: Fields, writer: TransformWriter, stream: BinaryIO) -> None:
    columns = [normals[name] for name in NORMAL] + [corners[name][corner::3] for corner in range(3) for name in XYZ]
    stream.write(b"solid\n")
    stream.writelines(format_rows(ASCII_FACET, columns))
    stream.write(b"endsolid\n")
    writer.warnings.append("written as ASCII: binary STL stores float32, which cannot hold the transformed coordinates")


def write_file(export: Export, stream: BinaryIO) -> None:
    triangles = export.take_triangles()
    if not len(triangles):
        raise FormatError("STL holds only triangles, and this scan has none; write it as .ply")
    points: Floats = np.stack(export.take(XYZ), axis=1, dtype=np.float64)[triangles]
    cross_products = np.cross(points[:, 1] - points[:, 0], points[:, 2] - points[:, 0])
    corners = make_named_fields(XYZ, points.reshape(-1, 3))
    normals = make_named_fields(
        NORMAL, np.nan_to_num(cross_products / np.linalg.norm(cross_products, axis=1, keepdims=True))
    )
    if export.writer.can_store_coordinates(FACET["corners"].base):
        facets = _fill_facets(np.zeros(len(triangles), FACET), corners, normals)
        stream.writelines([bytes(TITLE_SIZE), len(facets).to_bytes(4, "little"), facets.data])
    else:
        _write_ascii(corners, normals, export.writer, stream)
