"""Wavefront OBJ. Parsed here because libraries merge, split or reorder its vertices."""

import re
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pcreg.arrays import Indices
from pcreg.formats.colors import narrow_colors
from pcreg.formats.export import Export
from pcreg.formats.fields import COLOR, NORMAL, XYZ, make_named_fields
from pcreg.formats.polygons import Polygons, concatenate_ranges
from pcreg.formats.scan import FileData
from pcreg.formats.text_normalization import COMMENT, mask_pattern, normalize_text
from pcreg.formats.tokens import TokenTable, format_rows
from pcreg.formats.transform_writer import TransformWriter

LINE_CONTINUATION = rb"\\ ?\n"
MATERIAL_LINK = re.compile(rb"(mtllib[ \t]+)(\S(?:[^\r\n]*\S)?)")
EXTRA_ELEMENTS = {
    b"vt": "texture coordinates",
    b"usemtl": "materials",
    b"l": "lines",
    b"g": "groups",
    b"o": "object names",
}


def read_file(path: Path) -> FileData:
    data = path.read_bytes()
    text = normalize_text(data)
    for marker, pattern in ((b"#", COMMENT), (b"\\", LINE_CONTINUATION)):
        text = mask_pattern(text, pattern) if marker in text else text
    tokens = TokenTable.split(text.replace(b"/", b" "))
    vertex_lines, normal_lines, face_lines = (
        tokens.select_lines(tokens.match_first_token(keyword)) for keyword in (b"v", b"vn", b"f")
    )
    if not text.endswith(b"\n") and np.array_equal(vertex_lines.first_indices[-1:], tokens.first_indices[-1:]):
        vertex_lines.select_lines(slice(-1, None)).validate_lines(
            vertex_lines.token_counts[-1:] >= vertex_lines.token_counts[-2:-1].sum(), "is incomplete"
        )
    vertex_tokens = vertex_lines.get_column_indices(3, skip_count=1)
    normal_tokens = normal_lines.get_column_indices(3, skip_count=1)
    positions = make_named_fields(XYZ, tokens.parse_numbers(vertex_tokens))
    normals = make_named_fields(NORMAL, tokens.parse_numbers(normal_tokens))
    polygons, has_vertex_normals = _parse_faces(face_lines, vertex_lines.first_indices, text)

    fields = dict(positions)
    extra_elements = [name for keyword, name in EXTRA_ELEMENTS.items() if tokens.match_first_token(keyword).any()]
    if len(normal_tokens) == len(vertex_tokens) and has_vertex_normals:
        fields |= normals
    elif len(normal_tokens):
        extra_elements.append("corner normals")
    if (vertex_lines.token_counts >= 7).all():
        color_tokens = vertex_lines.get_column_indices(3, skip_count=4)
        fields |= narrow_colors(make_named_fields(COLOR, tokens.parse_numbers(color_tokens)))
    if (vertex_lines.token_counts > (7 if COLOR[0] in fields else 4)).any():
        extra_elements.append("further vertex values")

    def write_back(writer: TransformWriter, stream: BinaryIO) -> None:
        edits = writer.make_token_edits(positions, make_named_fields(XYZ, vertex_tokens))
        edits += writer.make_token_edits(normals, make_named_fields(NORMAL, normal_tokens))
        for chunk in tokens.replace_tokens(data, edits):
            stream.write(MATERIAL_LINK.sub(lambda match: match[1] + _relocate_material_links(match[2], writer), chunk))

    return FileData(fields, polygons, extra_elements, write_back)


def _parse_faces(face_lines: TokenTable, vertex_first_indices: Indices, text: bytes) -> tuple[Polygons, bool]:
    """Return the polygons, and whether each corner (v, v/vt or v/vt/vn) has equal vertex and normal indices."""
    indices = concatenate_ranges(face_lines.first_indices + 1, face_lines.token_counts - 1)
    values, sizes, has_vertex_normals = face_lines.parse_numbers(indices), face_lines.token_counts - 1, False
    if b"/" in text:
        is_vertex_index = np.frombuffer(text, np.uint8)[face_lines.starts[indices] - 1] != ord("/")
        sizes = np.diff(np.append(0, np.cumsum(is_vertex_index))[np.cumsum(sizes)], prepend=0)
        has_vertex_normals = np.array_equal(values[is_vertex_index], values[np.roll(is_vertex_index, -1)])
        values = values[is_vertex_index]
    face_lines.select_lines(slice(-1, None)).validate_lines(
        sizes[-1:] >= 3, "is incomplete: a face needs three corners"
    )
    if (values < 0).any():  # negative indices are relative to the last vertex before the face
        preceding_counts = np.repeat(vertex_first_indices.searchsorted(face_lines.first_indices), sizes)
        values = np.where(values < 0, values + preceding_counts + 1, values)
    return Polygons(sizes, values - 1), has_vertex_normals or not len(values)


def _relocate_material_links(links: bytes, writer: TransformWriter) -> bytes:
    """Relocate the argument of mtllib: either one name, which may contain spaces, or several names."""
    relocated = writer.relocate_link(links)
    return relocated if relocated != links else re.sub(rb"\S+", lambda match: writer.relocate_link(match[0]), links)


def write_file(export: Export, stream: BinaryIO) -> None:
    columns = export.take(XYZ) + [column.round(6) for column in export.take_colors()]
    stream.writelines(format_rows(b"v" + b" %b" * len(columns) + b"\n", columns))
    corners = list(export.take_triangles().T + 1)
    if normals := export.take(NORMAL):
        stream.writelines(format_rows(b"vn %b %b %b\n", normals))
        stream.writelines(format_rows(b"f %b//%b %b//%b %b//%b\n", [column for column in corners for _ in range(2)]))
    else:
        stream.writelines(format_rows(b"f %b %b %b\n", corners))
