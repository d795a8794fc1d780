"""Surface samples of a scan, and the filters that remove unusable ones."""

from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats, Indices, Mask
from pcreg.geometry.sampling import compute_voxel_keys
from pcreg.geometry.statistics import compute_quantile

MIN_COARSE_SAMPLES_PER_FACE = 4  # with fewer on average, the mesh is as fine as a scan, and its samples suffice
NO_RETURN_COPY_RATIO = 20  # a point with this many times the median number of copies is a no-return placeholder
MAX_OUTLIER_VOXEL_FRACTION = 1 / 2000  # of the cloud: distant voxels with fewer points are outliers


class SurfaceSamples(NamedTuple):
    points: Floats  # (n, 3) float64, in file order
    normals: Floats | None = None  # (n, 3) stored or from the face winding; unnormalized, and possibly wrong
    face_indices: Indices | None = None  # (n,) ascending; for a mesh, the triangle of each point

    @property
    def is_coarse_mesh(self) -> bool:
        """Whether the faces are large compared with the sample spacing, as in CAD models but not in scanned meshes."""
        if self.face_indices is None:
            return False
        face_count = int(np.count_nonzero(np.diff(self.face_indices))) + 1
        return len(self.face_indices) > MIN_COARSE_SAMPLES_PER_FACE * face_count

    def select(self, mask: Mask) -> SurfaceSamples:
        if mask.all():
            return self
        normals, face_indices = (None if field is None else field.compress(mask, axis=0) for field in self[1:])
        return SurfaceSamples(self.points.compress(mask, axis=0), normals, face_indices)  # type: ignore[arg-type]

    def crop(self, region: Floats) -> SurfaceSamples:
        """The samples inside an axis-aligned box with (2, 3) corners."""
        return self.select(((self.points >= region[0]) & (self.points <= region[1])).all(1))


def compute_unique_mask(points: Floats) -> Mask:
    """True for the first copy of each point, except for no-return placeholders."""
    x, y, z = points.T
    keys = x / 4 + y * (np.pi / 16) + z * (np.e / 32)  # a hash: collisions of distinct points are negligible
    sorted_keys = np.sort(keys)
    if (sorted_keys[1:] != sorted_keys[:-1]).all():
        return np.ones(len(points), bool)
    _, first_indices, copy_counts = np.unique(keys, return_index=True, return_counts=True)
    is_unique = np.zeros(len(points), bool)
    is_unique[first_indices[copy_counts < NO_RETURN_COPY_RATIO * compute_quantile(copy_counts)]] = True
    return is_unique


def compute_outlier_mask(points: Floats) -> Mask:
    """True for isolated points far from the median, which would otherwise dominate the scale and the voxel count."""
    stride = len(points) // 2000 + 1
    offsets = points - compute_quantile(points[::stride])
    with np.errstate(over="ignore"):
        squared_radii = np.einsum("ij,ij->i", offsets, offsets)
    inlier_radius = np.sqrt(compute_quantile(squared_radii[::stride], 0.8))
    distant_indices = np.flatnonzero(squared_radii > (1.5 * inlier_radius) ** 2)
    keys = compute_voxel_keys(offsets[distant_indices], inlier_radius / 2)
    _, voxel_indices, voxel_counts = np.unique(keys, return_inverse=True, return_counts=True)
    counts, is_very_distant = voxel_counts[voxel_indices], squared_radii[distant_indices] > (4 * inlier_radius) ** 2
    is_outlier = np.zeros(len(points), bool)
    is_outlier[distant_indices] = (counts < MAX_OUTLIER_VOXEL_FRACTION * len(points)) | (counts < 3) & is_very_distant
    return is_outlier
