"""Writing LAS and LAZ: a transformed copy of a LAS file, or a conversion from another format."""

from collections.abc import Callable
from copy import deepcopy
from itertools import product
from typing import Any, BinaryIO

import laspy
import numpy as np
from numpy.typing import NDArray

from pcreg.arrays import Floats
from pcreg.file_errors import FormatError
from pcreg.formats.export import Export
from pcreg.formats.fields import (
    COLOR,
    ROWS_PER_BLOCK,
    XYZ,
    compute_bounds,
    is_exactly_representable,
    iterate_row_blocks,
)
from pcreg.formats.las_columns import STORED_XYZ, LasColumns, get_extra_descriptors, store_values
from pcreg.formats.las_crs import read_crs, remove_records, write_crs
from pcreg.formats.transform_writer import BINARY_TOLERANCE, TransformWriter
from pcreg.geometry.transforms import transform_points

POINTS_PER_CHUNK = 1 << 19  # of LAZ: several compression chunks, which are processed in parallel
MAX_STORED_COORDINATE = 2**31 - 2  # a coordinate is an int32 number of steps from the offset
MAX_STEP_GROWTH = 2  # the factor by which the step may grow, relative to a scaled scan, to stay a power of ten
DATE_OFFSET, DATE_SIZE = 90, 4
MAX_NAME_LENGTH = 32
MAX_UINT16 = 65_535
# The user IDs of records that describe the coordinates before the transform.
STALE_RECORDS = {
    "copc": "the COPC index",
    "entwine": "the COPC index",
    "LAStools": "LAStools' tile and index records",
    "Raster LAZ": "the raster grid",
    "PDAL": "PDAL's metadata",
}
DESCRIPTOR_RANGE = slice(64, 112)  # the bytes of an extra-bytes descriptor that hold three minima and three maxima
INTENSITY_RANGES = ((0, 1), (0, MAX_UINT16), (-2048, 2047))  # normalized, LAS's own, and Leica's


def write_back(
    source_header: Any,
    records: NDArray[Any],
    columns: LasColumns,
    date: bytes,
    writer: TransformWriter,
    stream: BinaryIO,
) -> None:
    """Write the transformed `records` with a copy of `source_header`."""
    if name := next((name for name in columns if ":" in name), None):
        raise FormatError(f"laspy cannot write the dimension {name!r}, whose name has a colon; write it as .ply")
    header = deepcopy(source_header)
    _select_writable_version(header, writer)
    _remove_stale_records(header, writer)
    had_waveforms = _unlink_waveforms(header, writer)
    write_crs(header, read_crs(source_header), writer)
    # A rotation mixes the axes, so each needs the finest step that any had. A scale factor changes the step too.
    step = source_header.scales.min() * 10 ** np.floor(np.log10(MAX_STEP_GROWTH * writer.scale))
    header.scales, header.offsets = _select_quantization(writer, compute_bounds(columns), step, source_header.offsets)
    if not np.array_equal(header.offsets, source_header.offsets):
        writer.warnings.append("re-based the LAS offset to hold the transformed coordinates")
    if not np.array_equal(header.scales, source_header.scales):
        writer.warnings.append(f"changed the LAS scale to {header.scales[0]:g} on every axis")

    def fill_chunk(points: Any, rows: slice) -> None:
        points.array[:] = records[rows]
        store_values(points, columns, writer.transform_fields(columns, rows))
        if had_waveforms and header.point_format.has_waveform_packet:
            points["wavepacket_index"][:] = 0  # means that the point has no waveform

    _write_points(header, len(records), fill_chunk, date, writer, stream)


def write_file(export: Export, stream: BinaryIO) -> None:
    writer, source_crs = export.writer, export.take_crs()
    crs = writer.reference_frame.crs if writer.reference_frame else source_crs
    colors = [(channel * MAX_UINT16).round().astype(np.uint16) for channel in export.take_colors()]
    is_geotiff = crs is not None and not crs.definition  # which point formats 6 and 7 do not allow
    colorless_format, color_format = (1, 3) if is_geotiff else (6, 7)
    header = laspy.LasHeader(version="1.4", point_format=color_format if colors else colorless_format)
    header.generating_software = "pcreg"
    write_crs(header, source_crs, writer)
    step = 10 ** np.floor(np.log10(BINARY_TOLERANCE * (writer.extent or 1)))
    header.scales, header.offsets = _select_quantization(writer, export.scan.bounds, step, np.zeros(3))
    fields = dict(zip(XYZ, export.take(XYZ), strict=True)) | dict(zip(COLOR, colors, strict=False))
    fields |= _assign_dimensions(header, _rescale_intensity(export.take_matching(), writer))

    def fill_chunk(points: Any, rows: slice) -> None:
        points.return_number[:] = points.number_of_returns[:] = 1
        for name, column in fields.items():
            points[name] = column[rows].astype(np.float64) if name in XYZ else column[rows]

    _write_points(header, len(fields["x"]), fill_chunk, bytes(DATE_SIZE), writer, stream)


def _select_writable_version(header: Any, writer: TransformWriter) -> None:
    version, format_id = str(header.version), header.point_format.id
    is_supported = version in laspy.supported_versions()
    if not (is_supported and laspy.point.dims.is_point_fmt_compatible_with_version(format_id, version)):
        header.version = laspy.LasHeader(point_format=format_id).version
        writer.warnings.append(f"written as LAS {header.version}, since {version} cannot be")


def _remove_stale_records(header: Any, writer: TransformWriter) -> None:
    if removed := remove_records(header, lambda record: record.user_id in STALE_RECORDS):
        descriptions = dict.fromkeys(STALE_RECORDS[record.user_id] for record in removed)
        writer.warnings.append(f"dropped what describes the old coordinates: {', '.join(descriptions)}")


def _unlink_waveforms(header: Any, writer: TransformWriter) -> bool:
    """Clear the link to an external .wdp file, which the output does not have. Returns whether there was one."""
    encoding = header.global_encoding
    if encoding.waveform_data_packets_internal:
        raise FormatError("waveforms stored inside a LAS file cannot be carried over; write it as .ply")
    if not encoding.waveform_data_packets_external:
        return False
    encoding.waveform_data_packets_external = False
    writer.warnings.append("removed the links to the waveforms in the source's .wdp file")
    return True


def _select_quantization(
    writer: TransformWriter, bounds: Floats, step: float, offsets: Floats
) -> tuple[Floats, Floats]:
    """Return the scales and offsets closest to `step` and `offsets` that hold the transformed `bounds`."""
    corners = transform_points(writer.transform, np.array(list(product(*bounds.T))))
    low, high = corners.min(axis=0), corners.max(axis=0)
    if not (np.isfinite(high - low).all() and step > 0):
        raise FormatError("LAS cannot hold the transformed coordinates")
    while (high - low).max() / 2 + 1 > MAX_STORED_COORDINATE * step:
        step *= 10
    is_in_range = np.maximum(abs(low - offsets), abs(high - offsets)) <= MAX_STORED_COORDINATE * step
    return np.full(3, step), np.where(is_in_range, offsets, ((low + high) / 2).round())


def _rescale_intensity(fields: dict[str, NDArray[Any]], writer: TransformWriter) -> dict[str, NDArray[Any]]:
    """Map an intensity that is not uint16 linearly onto that range, and keep its values under another name."""
    if "intensity" not in fields or is_exactly_representable(np.uint16, fields["intensity"]):
        return fields
    values = np.nan_to_num(fields["intensity"].astype(np.float64), posinf=0, neginf=0)
    value_range = values.min(), values.max()
    low, high = next(
        ((low, high) for low, high in INTENSITY_RANGES if low <= value_range[0] and value_range[1] <= high), value_range
    )
    original_name = "original_intensity"
    while original_name in fields:
        original_name += "_"
    writer.warnings.append(
        f"mapped intensity from [{low:g}, {high:g}] to integers in [0, {MAX_UINT16}]; {original_name} has its values"
    )
    rescaled = ((values - low) * (MAX_UINT16 / (high - low or 1))).round().astype(np.uint16)
    return fields | {"intensity": rescaled, original_name: fields["intensity"]}


def _assign_dimensions(header: Any, fields: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Return `fields` by dimension name: a standard dimension if it holds the values, else new extra bytes."""
    standard_dimensions = {
        dimension.name.replace("_", ""): dimension
        for dimension in header.point_format.dimensions
        if dimension.name not in (*STORED_XYZ, *COLOR)
    }
    reserved_names = {*XYZ, *header.point_format.dimension_names, *header.point_format.dtype().names}
    reserved_names |= set(laspy.point.dims.OLD_LASPY_NAMES)
    assigned, extra_dimensions = dict[str, NDArray[Any]](), []
    for name, column in fields.items():
        dimension = standard_dimensions.get(name.lower().replace("_", "").removeprefix("scalar"))
        if dimension and dimension.name not in assigned and _fits_dimension(column, dimension):
            assigned[dimension.name] = column.astype(dimension.dtype or np.uint8)
            continue
        unique_name = name[:MAX_NAME_LENGTH]
        while unique_name in reserved_names or unique_name in assigned:
            unique_name = f"extra_{len(assigned)}_{unique_name}"[:MAX_NAME_LENGTH]
        assigned[unique_name] = column
        extra_dimensions.append(laspy.ExtraBytesParams(unique_name, column.dtype.newbyteorder("<")))
    header.add_extra_dims(extra_dimensions)
    return assigned


def _fits_dimension(column: NDArray[Any], dimension: Any) -> bool:
    is_in_range = dimension.min <= column.min().item() and column.max().item() <= dimension.max
    return bool(is_in_range and is_exactly_representable(dimension.dtype or np.uint8, column))


def _write_points(
    header: Any,
    point_count: int,
    fill_chunk: Callable[[Any, slice], None],
    date: bytes,
    writer: TransformWriter,
    stream: BinaryIO,
) -> None:
    """Write `header` and the points. `fill_chunk(points, rows)` sets the values of one chunk."""
    is_compressed = writer.output_path.suffix.lower() == ".laz"
    if (index_path := writer.output_path.with_suffix(".lax")).is_file():
        writer.warnings.append(f"{index_path.name} is the spatial index of an earlier file; delete or rebuild it")
    with laspy.LasWriter(stream, header, is_compressed, closefd=False, encoding_errors="ignore") as las_writer:
        descriptors = get_extra_descriptors(las_writer.header)
        extremes: list[list[NDArray[Any]]] = [[] for _ in descriptors]
        for rows in iterate_row_blocks(point_count, POINTS_PER_CHUNK if is_compressed else ROWS_PER_BLOCK):
            points = laspy.ScaleAwarePointRecord.zeros(len(range(point_count)[rows]), header=header)
            fill_chunk(points, rows)
            las_writer.write_points(points)
            for descriptor, chunk_extremes in zip(descriptors, extremes, strict=True):
                chunk_extremes += _compute_extremes(descriptor, points.array)
        for descriptor, chunk_extremes in zip(descriptors, extremes, strict=True):
            _store_range(descriptor, chunk_extremes)
        if header.evlrs:
            las_writer.write_evlrs(header.evlrs)
    stream.seek(DATE_OFFSET)  # laspy writes today's date if there is none, which would make the output nondeterministic
    stream.write(date)


def _compute_extremes(descriptor: Any, records: NDArray[Any]) -> list[NDArray[Any]]:
    """Return the per-element minimum and maximum stored value of a dimension, or nothing if they are not needed."""
    if not (descriptor.min_is_relevant() or descriptor.max_is_relevant()):
        return []
    values = records[descriptor.format_name()].reshape(len(records), -1)
    if descriptor.no_data is not None:
        values = values[(values != descriptor.no_data).any(axis=1)]
    elements = np.ascontiguousarray(values.T)
    return [np.fmin.reduce(elements, axis=1), np.fmax.reduce(elements, axis=1)] if len(values) else []


def _store_range(descriptor: Any, extremes: list[NDArray[Any]]) -> None:
    """Set a descriptor's minimum and maximum. laspy 2.7 computes them from only the first point of each chunk."""
    stored = (
        np.frombuffer(descriptor, np.uint8)[DESCRIPTOR_RANGE].view(f"<{descriptor.dtype().base.kind}8").reshape(2, 3)
    )
    stored[:] = 0
    if extremes:
        stored[:, : descriptor.num_elements()] = np.fmin.reduce(extremes), np.fmax.reduce(extremes)
    else:
        descriptor.options &= ~(descriptor.MIN_BIT_MASK | descriptor.MAX_BIT_MASK)
