"""Contradictions between two scans under a transform, at the scans' own resolution.

Overlap supports a pose, but only a contradiction rules one out: a surface of one scan in space that the other measured
as empty or, between two complete surfaces, a patch of one that is missing from the other.
"""

from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats, Indices, Mask
from pcreg.geometry.free_space import FreeSpace
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.normals import fit_local_planes
from pcreg.geometry.sampling import compute_voxel_keys, sample_random_points
from pcreg.geometry.transforms import invert_transform, transform_points
from pcreg.geometry.viewpoint import estimate_viewpoint
from pcreg.preprocessing.prepared_cloud import NormalizedCloud

# In voxels of the finest search level. About 20,000 test points cover a scan, and where they violate free space, the
# detail points in their voxels are tested too.
TEST_VOXEL_SIZE, DETAIL_VOXEL_SIZE = 0.4, 0.1
MAX_DETAILED_TEST_POINTS = 1000
MAX_DETAIL_COUNT = 100  # larger violations are measured by area, with the test points
MAX_RAY_COUNT = 100_000
SPACING_NEIGHBOR_COUNT = 4
MIN_UNMATCHED_DISTANCE = 1.5  # times the distance from the nearest point to its SPACING_NEIGHBOR_COUNT-th neighbor
MAX_PATCH_RADIUS = 2.0  # in voxels
OVERLAP_DISTANCE = 0.5  # in voxels
MIN_COMPLETE_OVERLAP = 0.9
MAX_DISPLACEMENT = 4.0  # in voxels, between a patch and the surface below it
MIN_DISPLACEMENT_COSINE = 0.8  # between that displacement and the surface's normal
MIN_PATCH_POINT_COUNT = 4


class Contradictions(NamedTuple):
    violation_count: float
    overlap_count: int  # test points


class DetailedScan:
    """Points that cover a scan uniformly at two resolutions, and the space that it measured as empty."""

    def __init__(self, cloud: NormalizedCloud, voxel_size: float, seed: int) -> None:
        self.tree, self.voxel_size, rng = cloud.tree, voxel_size, np.random.default_rng(seed)
        _, indices = np.unique(compute_voxel_keys(cloud.points, DETAIL_VOXEL_SIZE * voxel_size), return_index=True)
        self.detail_points = cloud.points[rng.permutation(indices)]
        keys = compute_voxel_keys(self.detail_points, TEST_VOXEL_SIZE * voxel_size)
        _, indices, self.test_index_of_detail = np.unique(keys, return_index=True, return_inverse=True)
        self.test_points, self.spacing = self.detail_points[indices], self.tree.compute_spacing()
        self.viewpoint = estimate_viewpoint(cloud.points, cloud.normalize_points(np.zeros((1, 3))), rng)
        ray_points = sample_random_points(cloud.points, MAX_RAY_COUNT, rng)
        self.free_spaces = [FreeSpace(ray_points, position) for position in self.viewpoint.positions]

    @property
    def has_unique_sensor(self) -> bool:
        return self.viewpoint.is_raw_scan and len(self.viewpoint.positions) == 1

    def get_detail_points(self, test_indices: Indices) -> Floats:
        is_selected = np.zeros(len(self.test_points), bool)
        is_selected[test_indices] = True
        return self.detail_points[is_selected[self.test_index_of_detail]]

    def find_unmatched(self, points: Floats, tolerance: float) -> tuple[Mask, Indices]:
        """Which points are beyond the tolerance and the local spacing from this scan, and their nearest indices."""
        distances, indices = self.tree.query_nearest(points, np.inf)
        spacings = self.tree.query_knn(self.tree.points[indices], SPACING_NEIGHBOR_COUNT + 1)[0][:, -1]
        return distances > np.maximum(MIN_UNMATCHED_DISTANCE * spacings, tolerance), indices


class DirectedComparison:
    """A query scan against a target scan. Surfaces that differ by less than `tolerance` agree."""

    def __init__(self, query: DetailedScan, target: DetailedScan, target_from_query: Floats, tolerance: float) -> None:
        self.query, self.target, self.tolerance = query, target, tolerance
        self.target_from_query = target_from_query.astype(np.float32)
        self.points = transform_points(self.target_from_query, query.test_points)

    def count_contradictions(self) -> Contradictions:
        max_distance = max(OVERLAP_DISTANCE * self.query.voxel_size, self.tolerance)
        distances, _ = self.target.tree.query_nearest(self.points, max_distance)
        overlap_count, indices = int(np.isfinite(distances).sum()), np.flatnonzero(distances > self.tolerance)
        is_complete = not self.target.viewpoint.is_raw_scan and overlap_count > MIN_COMPLETE_OVERLAP * len(distances)
        if is_complete or not self.target.free_spaces:
            return Contradictions(self.count_displaced_points(indices, is_complete), overlap_count)
        # Of two candidate sensor positions, the wrong one sees violations under any transform.
        violation_count = min(self.count_free_space_violations(indices, space) for space in self.target.free_spaces)
        return Contradictions(violation_count, overlap_count)

    def count_free_space_violations(self, indices: Indices, free_space: FreeSpace) -> float:
        def count_violations(points: Floats) -> int:
            is_violation = free_space.find_violations(points, self.tolerance, MAX_PATCH_RADIUS * self.query.voxel_size)
            return int(self.target.find_unmatched(points[is_violation], self.tolerance)[0].sum())

        indices = indices[free_space.is_in_front(self.points[indices], self.tolerance)]
        subset = indices[:: len(indices) // MAX_DETAILED_TEST_POINTS + 1]
        detail_count = count_violations(transform_points(self.target_from_query, self.query.get_detail_points(subset)))
        # Test points span the gaps between a LiDAR's rings, and detail points resolve small features.
        return count_violations(self.points[indices]) + min(detail_count, MAX_DETAIL_COUNT)

    def count_displaced_points(self, indices: Indices, is_complete: bool) -> float:
        """The points that form patches above or below the target's surface.

        An incomplete target may merely not have seen such a patch, unless the query also lacks the surface below it.
        """
        subset = indices[:: len(indices) // (2 * MAX_DETAILED_TEST_POINTS) + 1]
        points = transform_points(self.target_from_query, self.query.get_detail_points(subset))
        is_unmatched, nearest_indices = self.target.find_unmatched(points, self.tolerance)
        points, nearest_points = points[is_unmatched], self.target.tree.points[nearest_indices[is_unmatched]]
        if not len(points):
            return 0
        offsets, normals = points - nearest_points, fit_local_planes(self.target.tree, nearest_points, 12).normals
        distances = np.linalg.norm(offsets, axis=1)
        is_displaced = np.abs(np.vecdot(offsets, normals)) > MIN_DISPLACEMENT_COSINE * distances
        is_displaced &= distances < MAX_DISPLACEMENT * self.query.voxel_size
        if not is_complete:
            points_below = transform_points(invert_transform(self.target_from_query), nearest_points)
            is_displaced &= self.query.find_unmatched(points_below, self.tolerance)[0]
        if (points := points[is_displaced]).shape[0] < MIN_PATCH_POINT_COUNT:
            return 0
        is_in_patch = KdTree(points).query_knn(points, MIN_PATCH_POINT_COUNT)[0][:, -1] < self.query.voxel_size / 2
        return int(is_in_patch.sum()) * len(indices) / len(subset)
