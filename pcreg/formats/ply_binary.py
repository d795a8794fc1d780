"""The body of a binary PLY file."""

import struct
from array import array
from collections.abc import Buffer, Iterator
from functools import cached_property

import numpy as np

from pcreg.arrays import Indices, Mask
from pcreg.file_errors import FormatError, check_complete
from pcreg.formats.fields import Fields, Records, get_record_fields
from pcreg.formats.ply_header import Element, PlyHeader
from pcreg.formats.polygons import Polygons
from pcreg.formats.transform_writer import TransformWriter

MAX_FIXED_ROW_SIZE = 1 << 16  # bytes; longer rows, such as triangle strips, are few enough to measure one by one


class FixedSizeElementData:
    """An element with a constant row size, as a zero-copy view of records."""

    def __init__(self, element: Element, records: Records) -> None:
        self.element, self._records, self.size = element, records, records.nbytes
        self.fields: Fields = get_record_fields(records)

    def parse_polygons(self, name: str) -> Polygons:
        corners = self._records[name]["items"]
        return Polygons(np.full(len(corners), corners.shape[1]), corners.ravel())

    def get_original_bytes(self) -> Buffer:
        return self._records.view(np.uint8).data

    def iterate_transformed_bytes(self, writer: TransformWriter, widened_names: list[str]) -> Iterator[Buffer]:
        return (block.tobytes() for block in writer.transform_records(self._records, widened_names))


class VariableSizeElementData:
    """An element whose lists vary in length. `spans` is the result of `_measure_rows`."""

    def __init__(self, element: Element, data: bytes, start: int, spans: Indices) -> None:
        self.element, self._spans, self.size = element, spans, int(spans.sum())
        self._bytes = np.frombuffer(data, np.uint8, self.size, start)
        self._is_scalar = np.array([[False, not item.count_type] for item in element.properties])

    @cached_property
    def _records(self) -> Records:
        return self._bytes[_make_byte_mask(self._is_scalar, self._spans)].view(self.element.scalar_dtype)

    @property
    def fields(self) -> Fields:
        return get_record_fields(self._records)

    def parse_polygons(self, name: str) -> Polygons:
        is_selected = np.array([[False, item.name == name] for item in self.element.properties])
        value_type = np.dtype(self.element.properties[is_selected[:, 1].argmax()].type)
        sizes = self._spans[:, is_selected].ravel() // value_type.itemsize
        return Polygons(sizes, self._bytes[_make_byte_mask(is_selected, self._spans)].view(value_type))

    def get_original_bytes(self) -> Buffer:
        return self._bytes.data

    def iterate_transformed_bytes(self, writer: TransformWriter, widened_names: list[str]) -> Iterator[Buffer]:
        spans = self._spans.copy()
        spans[:, [item.name in widened_names for item in self.element.properties], 1] = np.float64().itemsize
        scalars = _make_byte_mask(self._is_scalar, spans)
        result = np.empty(len(scalars), np.uint8)
        result[scalars] = np.concatenate(
            [block.view(np.uint8) for block in writer.transform_records(self._records, widened_names)]
        )
        result[~scalars] = self._bytes[~_make_byte_mask(self._is_scalar, self._spans)]
        yield result.data


def split_binary_body(data: bytes, header: PlyHeader) -> list[FixedSizeElementData | VariableSizeElementData]:
    body: list[FixedSizeElementData | VariableSizeElementData] = []
    start = header.size
    for element in header.elements:
        body.append(
            _map_fixed_size_element(element, data, start)
            or VariableSizeElementData(element, data, start, _measure_rows(element, data, start))
        )
        start += body[-1].size
    if data[start:].strip(b"\0 \t\r\n"):
        raise FormatError(f"holds {len(data) - start:,} more bytes than its header declares")
    return body


def _map_fixed_size_element(element: Element, data: bytes, start: int) -> FixedSizeElementData | None:
    """Return the element as records if every list has the same length as in the first row, else None."""
    min_row_size = sum(np.dtype(item.count_type or item.type).itemsize for item in element.properties)
    check_complete((len(data) - start) // min_row_size, element.row_count, f"{element.name} rows")
    first_row = _measure_rows(element._replace(row_count=min(element.row_count, 1)), data, start).sum(axis=0)
    if first_row.sum() > MAX_FIXED_ROW_SIZE or first_row.sum() * element.row_count > len(data) - start:
        return None
    list_lengths = {
        item.name: size // np.dtype(item.type).itemsize
        for item, size in zip(element.properties, first_row[:, 1].tolist(), strict=True)
        if item.count_type
    }
    dtype = [
        (
            item.name,
            [("count", item.count_type), ("items", item.type, (list_lengths[item.name],))]
            if item.count_type
            else item.type,
        )
        for item in element.properties
    ]
    records = np.frombuffer(data, dtype, element.row_count, start)
    is_fixed_size = all((records[name]["count"] == length).all() for name, length in list_lengths.items())
    return FixedSizeElementData(element, records) if is_fixed_size else None


def _measure_rows(element: Element, data: bytes, start: int) -> Indices:
    """Return (rows, properties, 2): the byte sizes of each property's count and of its values."""
    property_formats = [
        (
            item.count_type and struct.Struct(item.count_type[0] + np.dtype(item.count_type).char),
            np.dtype(item.type).itemsize,
        )
        for item in element.properties
    ]
    spans, end = array("q"), len(data)
    for row_index in range(element.row_count):
        for count_format, item_size in property_formats:
            count_size, values_size = 0, item_size
            if count_format:
                count_size = count_format.size
                values_size *= count_format.unpack_from(data, start)[0] if start + count_size <= end else 0
            start += count_size + values_size
            if values_size < 0 or start > end:
                check_complete(row_index, element.row_count, f"{element.name} rows")
            spans.extend((count_size, values_size))
    return np.array(spans, np.int64).reshape(element.row_count, len(property_formats), 2)


def _make_byte_mask(is_selected: Mask, spans: Indices) -> Mask:
    """Return the mask of the bytes in the spans that the (properties, 2) mask `is_selected` selects in every row."""
    return np.repeat(np.broadcast_to(is_selected, spans.shape), spans.ravel())
