"""Keypoint selection from per-point logits: mean shift, then non-maximum suppression."""

import math

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.geometry.kdtree import KdTree

MEAN_SHIFT_FRACTION = 0.25  # of the points, those with the highest logits
MEAN_SHIFT_NEIGHBOR_COUNT = 12
MEAN_SHIFT_SHARPNESS = 3.0  # factor on a neighbor's logit in its log weight
MIN_RADIUS_VOXELS = 1.15
RADIUS_DIAGONAL_RATIO = 0.118  # suppression radius over bounding-box diagonal, before division by sqrt(keypoint_count)
MAX_DIAGONAL_GROWTH = 1.6  # factor by which outliers may enlarge the diagonal
RADIUS_DECAY = 1.3  # divisor of the radius when suppression leaves too few keypoints


def select_keypoints(
    cloud: Floats, points: Floats, logits: Floats, voxel_size: float, radius: float, keypoint_count: int
) -> tuple[Indices, Indices]:
    """Select up to `keypoint_count` distinct points of `cloud` at the maxima of `logits`, which belong to `points`.

    `radius` is reduced until non-maximum suppression leaves `keypoint_count` keypoints. Returns each keypoint's
    index in `cloud`, and the index in `points` that it originates from.
    """
    candidates, origin_indices = find_keypoint_candidates(points, voxel_size, logits)
    cloud_indices = KdTree(cloud).query_nearest_index(candidates)
    first_occurrences = np.sort(np.unique(cloud_indices, return_index=True)[1])
    cloud_indices, origin_indices = cloud_indices[first_occurrences], origin_indices[first_occurrences]
    keypoint_count = min(keypoint_count, len(cloud_indices))
    while (
        len(selected := suppress_non_maxima(cloud[cloud_indices], radius, keypoint_count)) < keypoint_count and radius
    ):
        radius = radius / RADIUS_DECAY if radius > voxel_size / 10 else 0
    return cloud_indices[selected], origin_indices[selected]


def find_keypoint_candidates(points: Floats, voxel_size: float, logits: Floats) -> tuple[Floats, Indices]:
    """Return candidate positions in order of priority, and the index of the point that each originates from.

    The points with the highest logits take one mean-shift step, since maxima lie between points. All points follow
    unshifted, for scans with too few maxima.
    """
    order = np.argsort(-logits, kind="stable")
    top_indices = order[: math.ceil(MEAN_SHIFT_FRACTION * len(order))]
    distances, neighbor_indices = KdTree(points).query_knn(points[top_indices], MEAN_SHIFT_NEIGHBOR_COUNT)
    log_weights = MEAN_SHIFT_SHARPNESS * logits[neighbor_indices] - 0.5 * (distances / voxel_size) ** 2
    weights = np.exp(log_weights - log_weights.max(1, keepdims=True))
    shifted_points = np.vecmat(weights / weights.sum(1, keepdims=True), points[neighbor_indices])
    return np.concatenate([shifted_points, points[order]]), np.r_[top_indices, order]


def compute_suppression_radius(
    cloud: Floats, voxel_size: float, keypoint_count: int, unfiltered_diagonal: float = 0.0
) -> float:
    """`unfiltered_diagonal` is the scan's bounding-box diagonal before outliers were removed from `cloud`."""
    diagonal = float(np.linalg.norm(np.ptp(cloud, axis=0)))
    diagonal = min(max(diagonal, unfiltered_diagonal), MAX_DIAGONAL_GROWTH * diagonal)
    return max(MIN_RADIUS_VOXELS * voxel_size, RADIUS_DIAGONAL_RATIO * diagonal / keypoint_count**0.5)


def suppress_non_maxima(points: Floats, radius: float, keypoint_count: int) -> Indices:
    """Return the indices of the first `keypoint_count` points farther than `radius` from every earlier selection."""
    coordinates = points[:, np.ptp(points, axis=0).argmax()]  # along the longest axis
    order = coordinates.argsort()
    slab_starts = np.searchsorted(coordinates[order], coordinates - radius)
    slab_ends = np.searchsorted(coordinates[order], coordinates + radius, "right")
    selected: list[int] = []
    is_suppressed = np.zeros(len(points), bool)
    for index in range(len(points)):
        if not is_suppressed[index]:
            selected.append(index)
            if len(selected) == keypoint_count:
                break
            slab = order[slab_starts[index] : slab_ends[index]]
            is_suppressed[slab[np.square(points[slab] - points[index]).sum(1) <= radius**2]] = True
    return np.array(selected, int)
