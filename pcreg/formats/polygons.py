"""Faces with any number of corners."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcreg.arrays import Indices
from pcreg.file_errors import FormatError


class Polygons(NamedTuple):
    """Each face's corner count, and the concatenated vertex indices of all faces."""

    sizes: Indices
    corners: NDArray[Any]

    @classmethod
    def from_triangles(cls, triangles: Indices) -> Polygons:
        return cls(np.full(len(triangles), 3), triangles.ravel())

    def validate_indices(self, vertex_count: int) -> None:
        """Raise FormatError if a corner is not an integer in [0, vertex_count)."""
        is_valid = (self.corners >= 0) & (self.corners < vertex_count) & (self.corners == self.corners.astype(np.int32))
        if not is_valid.all():
            face_number = np.searchsorted(np.cumsum(self.sizes), is_valid.argmin(), side="right") + 1
            raise FormatError(f"face {face_number:,} has an invalid index: the file has {vertex_count:,} vertices")

    def triangulate(self) -> Indices:
        """Return the fan triangulation as (m, 3) vertex indices."""
        corners: Indices = self.corners.astype(np.intp)
        if (self.sizes == 3).all():
            return corners.reshape(-1, 3)
        first_corners, counts = np.cumsum(self.sizes) - self.sizes, np.maximum(self.sizes - 2, 0)
        second_corners = concatenate_ranges(first_corners + 1, counts)
        return np.asarray(
            corners[np.column_stack([np.repeat(first_corners, counts), second_corners, second_corners + 1])]
        )


NO_POLYGONS = Polygons.from_triangles(np.empty((0, 3), np.intp))


def concatenate_ranges(starts: Indices, counts: Indices) -> Indices:
    """Concatenate `arange(start, start + count)` for each pair of `starts` and `counts`."""
    return np.asarray(np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum()))
