"""A scan in memory: its geometry, and the data needed to rewrite its file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from pcreg.arrays import Floats, Indices, Mask
from pcreg.formats.crs import CoordinateFrame, DeclaredUnits
from pcreg.formats.fields import XYZ, Fields, Rows, compute_bounds, find_field_group, iterate_row_blocks, stack_fields
from pcreg.formats.polygons import NO_POLYGONS, Polygons
from pcreg.formats.transform_writer import TransformWriter
from pcreg.formats.vector_fields import find_normal_names


class FileData(NamedTuple):
    """The result of a format's `read_file`."""

    fields: Fields
    polygons: Polygons = NO_POLYGONS
    # Names of the file's extra elements, which a conversion to another format drops.
    extra_elements: Sequence[str] = ()
    # Rewrites the file, transformed, in its own format. None if the format is read-only.
    write_back: Callable[[TransformWriter, BinaryIO], None] | None = None
    frame: CoordinateFrame = CoordinateFrame()
    is_geographic: bool = False


@dataclass(frozen=True, eq=False)
class Scan:
    """A point cloud or mesh. Arrays are built on first use; `sample_points` avoids building them for a large file."""

    path: Path
    content: FileData = field(repr=False)

    @cached_property
    def points(self) -> Floats:
        """(n, 3) float64: the finite points, in file order."""
        return self._gather_fields(XYZ, self._get_file_rows())

    @cached_property
    def normals(self) -> Floats | None:
        """(n, 3) float64: the stored normal of each of `points`, if the file has them."""
        return self._gather_normals(self._get_file_rows())

    @cached_property
    def triangles(self) -> Indices:
        """(m, 3) indices into `points`. Polygons are fan-triangulated, and a point cloud has none."""
        triangles = self.content.polygons.triangulate()
        if not len(triangles) or self.count == len(self.finite):
            return triangles
        return (np.cumsum(self.finite) - 1)[triangles[self.finite[triangles].all(axis=1)]]

    @cached_property
    def finite(self) -> Mask:
        """Mask of the file's rows that are in `points`."""
        columns = [self.content.fields[name] for name in find_field_group(self.content.fields, XYZ)]
        finite = np.ones(len(columns[0]), bool)
        for rows in iterate_row_blocks(len(finite)):
            for column in columns:
                finite[rows] &= np.isfinite(column[rows])
        return finite

    @cached_property
    def count(self) -> int:
        """The length of `points`."""
        return int(np.count_nonzero(self.finite))

    @cached_property
    def bounds(self) -> Floats:
        """(2, 3): the minimum and maximum x, y and z of `points`."""
        return compute_bounds(self.content.fields)

    @property
    def declared_units(self) -> DeclaredUnits:
        """The horizontal and vertical units of the file's CRS. Each is None if it is unknown."""
        crs = self.content.frame.crs
        return crs.units if crs else DeclaredUnits()

    def sample_points(self, count: int, rng: np.random.Generator | None = None) -> tuple[Floats, Floats | None]:
        """Return at most `count` points and their normals, in file order.

        The sample is stratified: from each of `count` equal index ranges, a random point, or the first without `rng`.
        """
        if count >= self.count:
            return self.points, self.normals
        edges = np.arange(count + 1) * self.count // count
        rows = self._get_file_rows(edges[:-1] if rng is None else rng.integers(edges[:-1], edges[1:]))
        return self._gather_fields(XYZ, rows), self._gather_normals(rows)

    def _get_file_rows(self, point_indices: Rows = slice(None)) -> Rows:
        return point_indices if self.count == len(self.finite) else np.flatnonzero(self.finite)[point_indices]

    def _gather_fields(self, group: Sequence[str], rows: Rows) -> Floats:
        return stack_fields(self.content.fields, find_field_group(self.content.fields, group), rows)

    def _gather_normals(self, rows: Rows) -> Floats | None:
        names = find_normal_names(self.content.fields)
        with np.errstate(invalid="ignore"):  # some writers mark an unknown normal with a signaling NaN
            return stack_fields(self.content.fields, names, rows) if names else None
