"""PCL's PCD, in its three encodings. Parsed here because pypcd4 rewrites the header and its padding fields."""

import re
import struct
from collections.abc import Buffer, Callable, Iterable
from pathlib import Path
from typing import BinaryIO

import lzf
import numpy as np

from pcreg.file_errors import FormatError, check_complete, wrap_library_errors
from pcreg.formats.colors import PACKED_CHANNELS, pack_colors, unpack_colors
from pcreg.formats.crs import CoordinateFrame
from pcreg.formats.export import Export
from pcreg.formats.fields import NORMAL, XYZ, Fields, Records, get_record_fields, make_named_fields, make_records
from pcreg.formats.pcd_header import IDENTITY_VIEWPOINT, PcdHeader, parse_header
from pcreg.formats.scan import FileData
from pcreg.formats.text_normalization import normalize_text
from pcreg.formats.tokens import TokenTable
from pcreg.formats.transform_writer import TransformWriter

COMPRESSION_HEADER = struct.Struct("<II")  # compressed size, uncompressed size
MAX_LZF_RATIO = 88  # a 3-byte back reference expands to at most 264 bytes
PADDING = re.compile(r"_(?: \d+)?")
PCL_NAMES = dict(zip(NORMAL, ("normal_x", "normal_y", "normal_z"), strict=True))
MIN_OPAQUE_COLOR = 0xFF000000  # packed, with an alpha of 255


def read_file(path: Path) -> FileData:
    data = path.read_bytes()
    header = parse_header(data)
    return _read_ascii(data, header) if header.encoding == "ascii" else _read_binary(data, header)


def _read_ascii(data: bytes, header: PcdHeader) -> FileData:
    tokens = TokenTable.split(normalize_text(data), len(header.text))
    check_complete(len(tokens.first_indices), header.point_count, "points")
    if extra_count := len(tokens.first_indices) - header.point_count:
        raise FormatError(f"holds {extra_count:,} more points than its header declares")
    names = [name for columns in header.columns for name in columns]
    value_tokens = tokens.get_column_indices(len(names))
    tokens.validate_lines(tokens.token_counts == len(names), "the point has more values than the header declares")
    fields = tokens.parse_typed_fields(value_tokens, header.dtype)
    for name in PACKED_CHANNELS.keys() & fields.keys():
        # Some versions of PCL declare a float but write the integer. No packed float with alpha 0 or 255 is so large.
        if fields[name].dtype.kind == "f" and ((fields[name] >= MIN_OPAQUE_COLOR) & (fields[name] <= 2**32)).all():
            fields[name] = tokens.parse_numbers(value_tokens[:, names.index(name)]).astype("<u4")

    def write_back(writer: TransformWriter, stream: BinaryIO) -> None:
        _write_header(header, fields, writer, stream)
        edits = writer.make_token_edits(fields, make_named_fields(names, value_tokens))
        stream.writelines(tokens.replace_tokens(data, edits, len(header.text)))

    return _make_file_data(header, fields, write_back)


def _read_binary(data: bytes, header: PcdHeader) -> FileData:
    body = memoryview(data)[len(header.text) :]
    if header.encoding == "binary":
        check_complete(len(body) // header.dtype.itemsize, header.point_count, "points")
        records = np.frombuffer(body, header.dtype, header.point_count)
    else:
        records = _decompress(body, header)
    fields = get_record_fields(records)

    def write_back(writer: TransformWriter, stream: BinaryIO) -> None:
        blocks = writer.transform_records(records, _write_header(header, fields, writer, stream))
        stream.writelines(
            (block.tobytes() for block in blocks) if header.encoding == "binary" else _compress(blocks, header)
        )

    return _make_file_data(header, fields, write_back)


def _make_file_data(
    header: PcdHeader, fields: Fields, write_back: Callable[[TransformWriter, BinaryIO], None]
) -> FileData:
    unpadded_fields = {name: column for name, column in fields.items() if not PADDING.fullmatch(name)}
    return FileData(
        unpack_colors(unpadded_fields), write_back=write_back, frame=CoordinateFrame(viewpoint=header.viewpoint)
    )


def _write_header(header: PcdHeader, fields: Fields, writer: TransformWriter, stream: BinaryIO) -> list[str]:
    """Write the header of the transformed file, and return the names of the fields that become float64."""
    widened_names = writer.select_widened_fields(fields, header.dtype)
    stream.write(header.rewrite(widened_names, _select_viewpoint(header.viewpoint, writer)))
    return widened_names


def _select_viewpoint(source_viewpoint: str | None, writer: TransformWriter) -> str | None:
    """Return the VIEWPOINT of the output. It is never transformed, since some viewers apply it to the points.

    An aligned scan takes the reference's, so that the two coincide whether or not a viewer applies it.
    """
    if writer.reference_frame is None:
        if source_viewpoint:
            writer.warnings.append(f"kept VIEWPOINT {source_viewpoint}; the matrix was applied to the stored points")
        return source_viewpoint
    viewpoint = writer.reference_frame.viewpoint
    if viewpoint != source_viewpoint:
        writer.warnings.append(
            f"changed VIEWPOINT from {source_viewpoint or IDENTITY_VIEWPOINT} to {viewpoint or IDENTITY_VIEWPOINT}, "
            "so that viewers which apply it show the scan on the reference"
        )
    return viewpoint


def _decompress(body: memoryview, header: PcdHeader) -> Records:
    """Decompress `body`, which is stored field by field, into records."""
    check_complete(len(body), COMPRESSION_HEADER.size, "bytes")
    compressed_size, size = COMPRESSION_HEADER.unpack_from(body)
    check_complete(len(body) - COMPRESSION_HEADER.size, compressed_size, "compressed bytes")
    if size != header.point_count * header.dtype.itemsize or size > MAX_LZF_RATIO * compressed_size:
        raise FormatError(f"is damaged: its compressed data cannot be the {header.point_count:,} points of its header")
    records, start = np.empty(header.point_count, header.dtype), 0
    with wrap_library_errors("LZF-compressed"):
        uncompressed = (
            lzf.decompress(body[COMPRESSION_HEADER.size :][:compressed_size].tobytes(), size) if size else b""
        )
        for names in filter(None, header.columns):
            table = np.frombuffer(uncompressed, header.dtype[names[0]], header.point_count * len(names), start)
            start += table.nbytes
            for name, column in make_named_fields(names, table.reshape(-1, len(names))).items():
                records[name] = column
    return records


def _compress(blocks: Iterable[Records], header: PcdHeader) -> list[Buffer]:
    columns = [names for names in header.columns if names]
    chunks: list[list[bytes]] = [[] for _ in columns]
    for block in blocks:
        for names, field in zip(columns, chunks, strict=True):
            field.append(np.column_stack([block[name] for name in names]).tobytes())
    uncompressed = b"".join(chunk for field in chunks for chunk in field)
    chunks.clear()
    max_size = len(uncompressed) * 17 // 16 + 64  # LZF adds at most one byte to 32
    if max_size >= 2**31:
        raise FormatError("compressed PCD cannot hold this much data; write it as .ply")
    compressed = lzf.compress(uncompressed, max_size)
    return [COMPRESSION_HEADER.pack(len(compressed), len(uncompressed)), compressed]


def write_file(export: Export, stream: BinaryIO) -> None:
    """Write binary PCD. Geometry and intensity are float32 where possible: PCL and Open3D read no other type."""
    writer, colors = export.writer, export.take_color_bytes()
    viewpoint = _select_viewpoint(export.take_viewpoint(), writer) or IDENTITY_VIEWPOINT
    fields = export.take_matching()
    float32_names = [*NORMAL, *(XYZ if writer.can_store_coordinates(np.dtype("f4")) else ())]
    if XYZ[0] not in float32_names:
        writer.warnings.append("stored x, y, z as float64, since float32 cannot hold them; for Open3D, write .ply")
    if "intensity" in fields and abs(fields["intensity"]).max() < 2**24:
        float32_names.append("intensity")
    fields = {
        PCL_NAMES.get(name, name): column.astype(np.float32, copy=False) if name in float32_names else column
        for name, column in fields.items()
    }
    if colors:
        fields = {f"{name}_" if name in PACKED_CHANNELS else name: column for name, column in fields.items()}
        fields["rgb"] = pack_colors(colors)
    records, columns = make_records(fields), fields.values()
    lines = [
        "VERSION 0.7",
        "FIELDS " + " ".join(fields),
        "SIZE " + " ".join(str(column.itemsize) for column in columns),
        "TYPE " + " ".join(column.dtype.kind.upper() for column in columns),
        "COUNT" + " 1" * len(fields),
        f"WIDTH {len(records)}\nHEIGHT 1\nVIEWPOINT {viewpoint}\nPOINTS {len(records)}\nDATA binary\n",
    ]
    stream.writelines(["\n".join(lines).encode(), records.data])
