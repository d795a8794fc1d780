"""A multi-resolution voxel pyramid of a cloud, and the patches around its points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.normals import LocalPlanes, fit_local_planes
from pcreg.geometry.sampling import downsample_voxels, sample_strided_points
from pcreg.geometry.transforms import sample_random_rotation

LEVEL_COUNT = 3
MIN_STORED_NORMAL_COSINE = 0.65  # mean unsigned cosine between stored and estimated normals; random normals give 0.5
NORMAL_NEIGHBOR_COUNT = 12  # in the next finer level: a radius of about one voxel


@dataclass(frozen=True)
class PyramidLevel:
    """A downsampled cloud with a local plane at each point."""

    tree: KdTree
    planes: LocalPlanes

    @property
    def points(self) -> Floats:
        return self.tree.points

    @property
    def normals(self) -> Floats:
        return self.planes.normals

    def with_normals(self, cloud: KdTree, normals: Floats) -> Self:
        """A copy with the `normals` of the nearest points of `cloud`, or self if they contradict the estimated ones."""
        stored_normals = normals.take(cloud.query_nearest_index(self.points), axis=0)
        with np.errstate(all="ignore"):
            stored_normals = (stored_normals / np.linalg.norm(stored_normals, axis=1, keepdims=True)).astype(
                self.normals.dtype
            )
        stored_normals = np.where(np.isfinite(stored_normals).all(1, keepdims=True), stored_normals, self.normals)
        if np.abs(np.vecdot(stored_normals, self.normals)).mean() < MIN_STORED_NORMAL_COSINE:
            return self
        return replace(self, planes=self.planes._replace(normals=stored_normals))


@dataclass(frozen=True)
class Pyramid:
    """Levels downsampled at 1, 2 and 4 times `voxel_size`."""

    voxel_size: float
    fine: KdTree  # downsampled at half of `voxel_size`
    levels: tuple[PyramidLevel, ...]

    @property
    def base(self) -> PyramidLevel:
        return self.levels[0]

    def with_base(self, base: PyramidLevel) -> Self:
        return replace(self, levels=(base, *self.levels[1:]))

    def build_node_table(self) -> Floats:
        """The points of every level as (n, 7) rows: position in voxels, normal, and sqrt(surface variation)."""
        rows = [
            (level.points / self.voxel_size, level.normals, np.sqrt(level.planes.surface_variation))
            for level in self.levels
        ]
        return np.concatenate([np.column_stack(columns) for columns in rows], dtype=np.float32)

    def get_patch_indices(self, center_indices: Indices, ring_sizes: Sequence[int]) -> Indices:
        """The node table's row indices for the patches around the base points `center_indices`.

        A patch has one ring of nearest points from each level, and starts with its center.
        """
        rings, offset = [], 0
        for level, ring_size in zip(self.levels, ring_sizes, strict=False):
            _, indices = level.tree.query_knn(self.base.points[center_indices], ring_size)
            rings.append(offset + indices[:, np.arange(ring_size) % indices.shape[1]])  # repeats points if too few
            offset += len(level.points)
        return np.concatenate(rings, axis=1, dtype=np.int64)


def build_pyramid(
    cloud: Floats, voxel_size: float, target_point_count: int, rng: np.random.Generator, stride: bool = False
) -> Pyramid:
    """Downsample by voxels, or by stride for the base level. A cloud within `target_point_count` is its own base."""
    # A randomly rotated grid is not aligned with walls, and does not correlate the samples of two scans.
    grid_axes = sample_random_rotation(rng)
    base = sample_strided_points(cloud, target_point_count) if stride or len(cloud) <= target_point_count else None
    fine = KdTree(downsample_voxels(cloud, voxel_size / 2, grid_axes))
    finer_tree, levels = fine, []
    for level_index in range(LEVEL_COUNT):
        points = (
            base
            if base is not None and level_index == 0
            else downsample_voxels(finer_tree.points, voxel_size * 2**level_index, grid_axes)
        )
        levels.append(PyramidLevel(KdTree(points), fit_local_planes(finer_tree, points, NORMAL_NEIGHBOR_COUNT)))
        finer_tree = levels[-1].tree
    return Pyramid(voxel_size, fine, tuple(levels))
