"""Hidden point removal for densely sampled solids."""

import numpy as np

from pcreg.arrays import Floats, Mask
from pcreg.geometry.transforms import sample_random_rotation

VIEW_AXIS_COUNT = 24  # each axis is viewed in both directions
POINTS_PER_PIXEL = 40  # over all depth layers; with fewer, pixels often miss the front layer
DEPTH_TOLERANCE = 0.25  # in pixel sizes behind the front point


def compute_exterior_mask(points: Floats, rng: np.random.Generator) -> Mask:
    """True for the (n, 3) points that pass the depth test in at least one coarse orthographic depth image."""
    is_visible, centered = np.zeros(len(points), bool), (points - points.mean(0)).T
    for _ in range(VIEW_AXIS_COUNT):
        x, y, depths = sample_random_rotation(rng) @ centered
        pixel_size = np.sqrt(np.ptp(x) * np.ptp(y) * POINTS_PER_PIXEL / len(points)) + np.ptp(depths) / len(points)
        columns, rows = (((values - values.min()) / pixel_size).astype(np.intp) for values in (x, y))
        pixel_indices = rows * (columns.max() + 1) + columns
        for signed_depths in (depths, -depths):
            depth_buffer = np.full(pixel_indices.max() + 1, -np.inf)
            np.maximum.at(depth_buffer, pixel_indices, signed_depths)
            is_visible |= signed_depths >= depth_buffer[pixel_indices] - DEPTH_TOLERANCE * pixel_size
    return is_visible
