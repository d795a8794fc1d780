"""PLY. Parsed here because plyfile is slow on ASCII and refuses some common headers."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pcreg.arrays import Indices
from pcreg.file_errors import FormatError
from pcreg.formats.export import Export
from pcreg.formats.fields import COLOR, NORMAL, XYZ, Fields, is_exactly_representable, make_records
from pcreg.formats.ply_ascii import AsciiElementData, split_ascii_body
from pcreg.formats.ply_binary import FixedSizeElementData, VariableSizeElementData, split_binary_body
from pcreg.formats.ply_header import TEXTURE_LINK, TYPE_NAMES, VECTOR_LENGTH_SUFFIX, PlyHeader, parse_header
from pcreg.formats.polygons import NO_POLYGONS
from pcreg.formats.scan import FileData
from pcreg.formats.transform_writer import TransformWriter
from pcreg.formats.vector_fields import find_geometry_names

type ElementData = AsciiElementData | FixedSizeElementData | VariableSizeElementData

FACE_INDEX_PROPERTIES = ("vertex_indices", "vertex_index")
NO_TRIANGLES = np.empty((0, 3), np.int64)


def read_file(path: Path) -> FileData:
    data = path.read_bytes()
    header = parse_header(data)
    body: Sequence[ElementData] = split_ascii_body(data, header) if header.is_ascii else split_binary_body(data, header)
    vertices = next((block for block in body if block.element.name == "vertex"), None)
    if vertices is None or not _has_geometry(vertices):
        raise FormatError("holds no points: it has no vertices with x, y and z")
    polygons, extra_elements = NO_POLYGONS, []
    for block in body:
        if not block.element.row_count:
            continue
        if block.element.name not in ("vertex", "face"):
            extra_elements.append(block.element.name)
            continue
        for item in block.element.properties:
            if block is not vertices and item.count_type and item.name in FACE_INDEX_PROPERTIES:
                polygons = block.parse_polygons(item.name)
            elif block is not vertices or item.count_type:
                extra_elements.append(f"{block.element.name} {item.name}")
    if any(map(TEXTURE_LINK.match, header.lines)):
        extra_elements.append("texture")
    fields = dict(vertices.fields)
    for name in [name for name in fields if name.endswith(VECTOR_LENGTH_SUFFIX)]:
        if (fields.pop(name) != 3).any():
            raise FormatError(f"has a vertex whose list {name.removesuffix(VECTOR_LENGTH_SUFFIX)} is not three values")
    return FileData(fields, polygons, extra_elements, partial(_write_back, header, body))


def _has_geometry(block: ElementData) -> bool:
    """Whether an element has positions or directions, as vertices, faces with normals and cameras do."""
    return bool(block.element.row_count and find_geometry_names(block.element.scalar_dtype.names or ()))


def _write_back(header: PlyHeader, body: Sequence[ElementData], writer: TransformWriter, stream: BinaryIO) -> None:
    widened_names = {
        block: writer.select_widened_fields(block.fields, block.element.scalar_dtype)
        for block in body
        if _has_geometry(block)
    }
    properties = [
        item for block, names in widened_names.items() for item in block.element.properties if item.name in names
    ]
    stream.write(header.rewrite(properties, writer.relocate_link))
    for block in body:
        stream.writelines(
            block.iterate_transformed_bytes(writer, widened_names[block])
            if block in widened_names
            else [block.get_original_bytes()]
        )


def write_file(export: Export, stream: BinaryIO) -> None:
    """Write binary PLY. Colors are bytes, since Open3D divides every type by 255."""
    fields = dict(zip(XYZ, export.take(XYZ), strict=True)) | dict(zip(NORMAL, export.take(NORMAL), strict=False))
    fields |= dict(zip(COLOR, export.take_color_bytes(), strict=False)) | export.take_matching(_is_representable)
    fields = {
        name: column if column.dtype.str[1:] in TYPE_NAMES else column.astype(np.float64)
        for name, column in fields.items()
    }
    write_fields(fields, stream, export.take_triangles())


def write_fields(fields: Fields, stream: BinaryIO, triangles: Indices = NO_TRIANGLES) -> None:
    """Write `fields`, whose types must be in TYPE_NAMES, and `triangles` as binary PLY."""
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(fields['x'])}"]
    lines += [f"property {TYPE_NAMES[column.dtype.str[1:]]} {name}" for name, column in fields.items()]
    if len(triangles):
        lines += [f"element face {len(triangles)}", "property list uchar int vertex_indices"]
    faces = np.empty(len(triangles), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, triangles
    stream.writelines(["\n".join([*lines, "end_header\n"]).encode(), make_records(fields).data, faces.data])


def _is_representable(column: np.ndarray) -> bool:
    """Whether a PLY type holds `column` exactly. PLY has no 64-bit integers."""
    return column.dtype.kind == "f" or column.itemsize < 8 or is_exactly_representable(np.float64, column)
