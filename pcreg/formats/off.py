"""OFF, with its variants for normals, colors and texture coordinates. Parsed here because trimesh drops those."""

import re
from pathlib import Path
from typing import BinaryIO

from pcreg.file_errors import FormatError, check_complete
from pcreg.formats.colors import narrow_colors
from pcreg.formats.export import Export
from pcreg.formats.fields import COLOR, NORMAL, XYZ, make_named_fields
from pcreg.formats.polygons import Polygons, concatenate_ranges
from pcreg.formats.scan import FileData
from pcreg.formats.text_normalization import COMMENT, mask_pattern, normalize_text
from pcreg.formats.tokens import TokenTable, format_rows
from pcreg.formats.transform_writer import TransformWriter

# ModelNet's files have no space between the keyword and the counts.
HEADER = re.compile(rb"\s*(?:ST)?(?P<prefix>[CN]{0,2})OFF\s*(?P<vertices>\d{1,18})\s+(?P<faces>\d{1,18})[^\n]*")


def read_file(path: Path) -> FileData:
    data = path.read_bytes()
    text = mask_pattern(normalize_text(data), COMMENT)
    header = HEADER.match(text)
    if not header:
        raise FormatError("is not an OFF file: it does not start with OFF and the counts of vertices and faces")
    tokens = TokenTable.split(text, header.end())
    vertex_count, face_count = int(header["vertices"]), int(header["faces"])
    check_complete(len(tokens.first_indices), vertex_count + face_count, "vertices and faces")
    if extra_count := len(tokens.first_indices) - vertex_count - face_count:
        raise FormatError(f"holds {extra_count:,} more rows than its header declares")
    vertex_lines, face_lines = tokens.select_lines(slice(vertex_count)), tokens.select_lines(slice(vertex_count, None))

    names = [*XYZ, *(NORMAL if b"N" in header["prefix"] else ())]
    if b"C" in header["prefix"] and (vertex_lines.token_counts >= len(names) + 3).all():
        names += COLOR
    value_tokens = vertex_lines.get_column_indices(len(names))
    fields = narrow_colors(make_named_fields(names, tokens.parse_numbers(value_tokens)))
    sizes = face_lines.parse_list_sizes(
        face_lines.first_indices, "is incomplete: the face has fewer corners than it declares"
    )
    polygons = Polygons(sizes, tokens.parse_numbers(concatenate_ranges(face_lines.first_indices + 1, sizes)))
    extra_elements = {
        "further vertex values": vertex_lines.token_counts > len(names),
        "face colors": face_lines.token_counts > sizes + 1,
    }

    def write_back(writer: TransformWriter, stream: BinaryIO) -> None:
        stream.writelines(
            tokens.replace_tokens(data, writer.make_token_edits(fields, make_named_fields(names, value_tokens)))
        )

    return FileData(fields, polygons, [name for name, rows in extra_elements.items() if rows.any()], write_back)


def write_file(export: Export, stream: BinaryIO) -> None:
    points, normals, triangles = export.take(XYZ), export.take(NORMAL), export.take_triangles()
    colors = export.take_color_bytes()
    stream.write(b"C" * bool(colors) + b"N" * bool(normals) + b"OFF\n%d %d 0\n" % (len(points[0]), len(triangles)))
    columns = points + normals + colors
    stream.writelines(format_rows(b" ".join([b"%b"] * len(columns)) + b" 255" * bool(colors) + b"\n", columns))
    stream.writelines(format_rows(b"3 %b %b %b\n", list(triangles.T)))
