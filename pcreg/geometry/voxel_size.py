"""Selection of the voxel size, from which all other lengths are derived."""

from collections.abc import Sequence

import numpy as np

from pcreg.arrays import Floats
from pcreg.geometry.sampling import count_occupied_voxels, sample_random_points

SAMPLES_PER_VOXEL = 12  # enough to hit nearly every occupied voxel
MAX_ITERATIONS = 6
COUNT_TOLERANCE = 0.04  # relative
MIN_COUNT_RATIO, MAX_COUNT_RATIO = 1 / 2, 6  # of the target count, for clouds of unequal extent


def combine_point_counts(counts: Sequence[int]) -> float:
    """The geometric mean, clamped so that each count stays within MIN_COUNT_RATIO to MAX_COUNT_RATIO times it."""
    mean = float(np.exp(np.mean(np.log(counts))))
    return max(min(mean, min(counts) / MIN_COUNT_RATIO), max(counts) / MAX_COUNT_RATIO)


def select_voxel_size(clouds: Sequence[Floats], target_point_count: int, rng: np.random.Generator) -> float:
    """The size at which each centered cloud occupies about `target_point_count` voxels, or one for each point."""
    samples = [sample_random_points(cloud, SAMPLES_PER_VOXEL * target_point_count, rng) for cloud in clouds]
    point_counts = [len(cloud) for cloud in clouds]
    available_count = min(min(point_counts) / MIN_COUNT_RATIO, combine_point_counts(point_counts))
    # The voxel count saturates near the point spacing, so sparse clouds are measured at twice the size.
    coarsening = 1 if available_count >= 3 * target_point_count else 2
    target_count = max(min(target_point_count, available_count) / coarsening**2, 8)
    voxel_size = 4 * float(np.mean([sample.std(0).max() for sample in samples])) / target_count**0.5
    for _ in range(MAX_ITERATIONS):
        ratio = combine_point_counts([count_occupied_voxels(sample, voxel_size) for sample in samples]) / target_count
        if abs(ratio - 1) < COUNT_TOLERANCE:
            break
        voxel_size *= ratio**0.5  # on a surface, the count is proportional to 1 / voxel_size^2
    return voxel_size / coarsening
