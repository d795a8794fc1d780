"""LAS and LAZ, through laspy."""

import os
import struct
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import laspy
import lazrs
import numpy as np

from pcreg.file_errors import FormatError, check_complete, wrap_library_errors
from pcreg.formats.crs import CoordinateFrame
from pcreg.formats.las_columns import make_las_columns
from pcreg.formats.las_crs import read_crs
from pcreg.formats.las_writing import DATE_OFFSET, DATE_SIZE, POINTS_PER_CHUNK, write_back, write_file
from pcreg.formats.scan import FileData

__all__ = ["read_file", "write_file"]

RECORD_COUNTS = struct.Struct("<96xII")  # the offset of the points, and the number of VLRs before them
RECORD_HEADER_SIZE = 54
MAX_FIXED_CHUNK_POINTS = 1 << 24  # lazrs allocates a whole chunk even for fewer points; the default is 50,000
CHUNK_TABLE_HEADER = struct.Struct("<4xI")  # the version, and the number of chunks
POINTWISE_COMPRESSOR = b"\1\0"  # the first field of the LASzip record; lazrs panics on it


def read_file(path: Path) -> FileData:
    with path.open("rb") as stream, wrap_library_errors("a LAS file"):
        header_bytes = stream.read(RECORD_COUNTS.size)
        if not header_bytes.startswith(b"LASF"):
            raise FormatError("is not a LAS file: it does not start with LASF")
        size, (start, record_count) = path.stat().st_size, RECORD_COUNTS.unpack(header_bytes)
        check_complete(size, max(start, record_count * RECORD_HEADER_SIZE), "header bytes")
        stream.seek(0)
        reader = laspy.LasReader(stream, closefd=False, read_evlrs=False)
        header = reader.header
        if header.are_points_compressed:
            _validate_compression(header, stream, size)
        else:
            check_complete((size - start) // header.point_format.size, header.point_count, "points")
        if header.number_of_evlrs:
            check_complete(size, header.start_of_first_evlr + header.number_of_evlrs * RECORD_HEADER_SIZE, "bytes")
        reader.read_evlrs()
        records, read_count = np.empty(header.point_count, header.point_format.dtype()), 0
        for chunk in reader.chunk_iterator(POINTS_PER_CHUNK):
            records[read_count : read_count + len(chunk)] = chunk.array
            read_count += len(chunk)
        check_complete(read_count, header.point_count, "points")
    columns, crs = make_las_columns(header, records), read_crs(header)
    encoding = header.global_encoding
    has_waveforms = encoding.waveform_data_packets_internal or encoding.waveform_data_packets_external
    return FileData(
        columns,
        extra_elements=["waveforms"] if has_waveforms else [],
        write_back=partial(write_back, header, records, columns, header_bytes[DATE_OFFSET:][:DATE_SIZE]),
        frame=CoordinateFrame(crs),
        is_geographic=crs is not None and crs.is_geographic,
    )


def _validate_compression(header: Any, stream: BinaryIO, file_size: int) -> None:
    """Refuse what makes lazrs panic or abort, since Rust prints a panic to stderr even if Python catches it."""
    record_data = header.vlrs.get("LasZipVlr")[0].record_data
    if record_data.startswith(POINTWISE_COMPRESSOR):
        raise FormatError("uses LASzip 1's unchunked compression, which is not supported; recompress it with laszip")
    start = stream.tell()
    table_offset = int.from_bytes(stream.read(8), "little", signed=True)
    if table_offset <= start:  # a writer that cannot seek puts the offset at the end
        stream.seek(-8, os.SEEK_END)
        table_offset = int.from_bytes(stream.read(8), "little", signed=True)
    if start < table_offset <= file_size - CHUNK_TABLE_HEADER.size:  # otherwise lazrs reads without the table
        stream.seek(table_offset)
        (chunk_count,) = CHUNK_TABLE_HEADER.unpack(stream.read(CHUNK_TABLE_HEADER.size))
        stream.seek(start)
        laszip_record = lazrs.LazVlr(record_data)
        max_chunk_points = max(header.point_count, MAX_FIXED_CHUNK_POINTS)
        if chunk_count > min(header.point_count + 1, file_size) or any(
            point_count > max_chunk_points or byte_count > file_size
            for point_count, byte_count in lazrs.read_chunk_table(stream, laszip_record)
        ):
            raise FormatError("is damaged: its LAZ chunk table is inconsistent with its header and size")
    stream.seek(start)
