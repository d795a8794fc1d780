"""Voxel downsampling to a maximum point count."""

import numpy as np

from pcreg.arrays import Floats
from pcreg.geometry.sampling import downsample_voxels, sample_random_points
from pcreg.geometry.statistics import compute_quantile
from pcreg.geometry.voxel_size import select_voxel_size

POINTS_PER_VOXEL = 15  # a random sample of this density occupies nearly every voxel


def downsample_to_count(points: Floats, max_count: int, rng: np.random.Generator) -> Floats:
    """Return at most `max_count` evenly distributed points. A cloud within that limit is returned unchanged."""
    if len(points) <= max_count:
        return points
    sample = sample_random_points(points, POINTS_PER_VOXEL * max_count, rng)
    center = compute_quantile(sample)
    sample = sample - center
    centroids = downsample_voxels(sample, select_voxel_size([sample], max_count, rng))
    return center + sample_random_points(centroids, max_count, rng)
