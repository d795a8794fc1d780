"""The dimensions of LAS point records as lazy columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import laspy
import numpy as np
from numpy.typing import NDArray

from pcreg.arrays import Floats
from pcreg.file_errors import FormatError
from pcreg.formats.fields import XYZ, Rows
from pcreg.formats.vector_fields import VectorField, VectorKind, find_vector_fields

STORED_XYZ = ("X", "Y", "Z")
# A transformed vector may be rounded by this many steps of its source values, up to this fraction of its length.
MAX_ERROR_STEPS, MAX_RELATIVE_ERROR = 4, 0.02


class StandardColumn:
    """A standard dimension that is unpacked or scaled only for the rows that are indexed."""

    def __init__(self, points: Any, name: str) -> None:
        self._points, self._name = points, name

    def __len__(self) -> int:
        return len(self._points)

    def __getitem__(self, rows: Rows) -> NDArray[Any]:
        return np.asarray(self._points[rows][self._name])


class ExtraColumn:
    """One element of an extra-bytes dimension. Its value is the stored number times the scale, plus the offset."""

    def __init__(self, records: NDArray[Any], dimension: Any, element: int, no_data: Any) -> None:
        self._records, self._dimension, self._element = records, dimension, element
        self._scale = 1 if dimension.scales is None else dimension.scales[element]
        self._offset = 0 if dimension.offsets is None else dimension.offsets[element]
        self._is_scaled = (self._scale, self._offset) != (1, 0)
        self.no_data = None if no_data is None else no_data[element]

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, rows: Rows) -> NDArray[Any]:
        return self.decode(self.get_stored_values(self._records)[rows])

    def get_stored_values(self, records: NDArray[Any]) -> NDArray[Any]:
        """Return a writable view of this column in `records`."""
        values = records[self._dimension.name]
        return values if values.ndim == 1 else values[:, self._element]

    def decode(self, stored: NDArray[Any]) -> NDArray[Any]:
        return stored * self._scale + self._offset if self._is_scaled else stored

    def quantize(self, values: Floats) -> NDArray[Any]:
        """Return the stored numbers closest to `values`."""
        dtype = self._dimension.dtype.base
        unscaled = (values - self._offset) / self._scale if self._is_scaled else values
        return (
            unscaled if dtype.kind == "f" else unscaled.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        ).astype(dtype)

    def get_resolution(self, stored: NDArray[Any]) -> float:
        """Return the coarsest spacing of the values that the numbers `stored` represent."""
        return float(
            abs(self._scale) * (np.spacing(np.fmax.reduce(abs(stored), initial=0)) if stored.dtype.kind == "f" else 1)
        )


type LasColumns = Mapping[str, StandardColumn | ExtraColumn]


def make_las_columns(header: Any, records: NDArray[Any]) -> LasColumns:
    """Return a column per dimension. The elements of an array dimension are named "name 0", "name 1" and so on."""
    points = laspy.ScaleAwarePointRecord(records, header.point_format, header.scales, header.offsets)
    names = [*XYZ, *(name for name in header.point_format.standard_dimension_names if name not in STORED_XYZ)]
    columns: dict[str, StandardColumn | ExtraColumn] = {name: StandardColumn(points, name) for name in names}
    no_data = {descriptor.format_name(): descriptor.no_data for descriptor in get_extra_descriptors(header)}
    for dimension in header.point_format.extra_dimensions:
        for element in range(dimension.num_elements):
            name = dimension.name if dimension.num_elements == 1 else f"{dimension.name} {element}"
            columns.setdefault(name, ExtraColumn(records, dimension, element, no_data.get(dimension.name)))
    return columns


def get_extra_descriptors(header: Any) -> list[Any]:
    """Return the descriptors of the extra-bytes dimensions that have a declared type."""
    records = header.vlrs.get("ExtraBytesVlr")
    return [descriptor for record in records for descriptor in record.extra_bytes_structs if descriptor.data_type]


def store_values(points: Any, columns: LasColumns, values: Mapping[str, Floats]) -> None:
    """Write the transformed `values` into the chunk `points`, in each dimension's own type and scale."""
    pending = dict(values)
    for kind, names in find_vector_fields(columns):
        components = [column for name in names if isinstance(column := columns[name], ExtraColumn)]
        if len(components) == len(names) and names[0] in pending:
            vectors = [pending.pop(name) for name in names]
            _store_vector(points, VectorField(kind, names), components, vectors)
    for name, column_values in pending.items():
        points[name] = column_values


def _store_vector(
    points: Any, vector: VectorField, components: Sequence[ExtraColumn], values: Sequence[Floats]
) -> None:
    """Store one vector in extra bytes. Rows in which all components have the no-data value are unchanged."""
    targets = [component.get_stored_values(points.array) for component in components]
    rows: Rows = slice(None)
    if all(component.no_data is not None for component in components):
        rows = np.flatnonzero((np.transpose(targets) != [component.no_data for component in components]).any(axis=1))
    stored = [component.quantize(column[rows]) for component, column in zip(components, values, strict=True)]
    if vector.kind is VectorKind.POSITION or any(target.dtype.kind != "f" for target in targets):
        expected = np.array([column[rows] for column in values])
        actual = np.array([component.decode(column) for component, column in zip(components, stored, strict=True)])
        resolution = max(
            component.get_resolution(target[rows]) for component, target in zip(components, targets, strict=True)
        )
        max_value = np.fmax.reduce(abs(expected), axis=None, initial=0)
        # One step of the coordinates is always accepted.
        max_error = max(min(MAX_ERROR_STEPS * resolution, MAX_RELATIVE_ERROR * max_value), points.scales.min())
        if (abs(actual - expected) > max_error).any():
            raise FormatError(
                f"the extra bytes {', '.join(vector.names)} cannot hold their transformed values; write it as .ply"
            )
    for target, column in zip(targets, stored, strict=True):
        target[rows] = column
