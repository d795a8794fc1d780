"""Generation of a test pair from a shape, with the same sequence of random draws as RPM-Net and DCP.

Both seed NumPy's legacy generator with the shape's index among the tested shapes. RPM-Net reseeds it at several
steps, which correlates the crop with the transform. That is reproduced, so that the pairs are the published ones.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from pcreg.arrays import Floats, Indices
from pcreg.evaluation.choices import DEFAULT_KEEP_RATIO, Protocol
from pcreg.evaluation.modelnet import SEEN_CLASS_COUNT
from pcreg.geometry.transforms import (
    convert_rotation_vector,
    invert_transform,
    make_transform,
    transform_cloud,
    transform_points,
)

POINT_COUNT = 1024  # per cloud
CROPPED_POINT_COUNT = 717  # 70% of POINT_COUNT; ModelLoNet samples as many from its smaller crops
MAX_ANGLE = np.pi / 4  # radians about each axis
MAX_TRANSLATION = 0.5  # along each axis, for shapes in the unit sphere
NOISE_SIGMA, MAX_NOISE = 0.01, 0.05  # in the same unit


class ShapePair(NamedTuple):
    source: Floats  # (n, 3) float32, or (n, 6) with normals
    reference: Floats
    reference_from_source: Floats  # 4x4 ground truth
    complete_reference: Floats  # (k, 3) the noise-free, uncropped shape in the reference's frame


def select_test_shapes(protocol: Protocol, labels: Indices) -> Indices:
    """Return the indices of the shapes that `protocol` tests. A shape's index in the result is its seed."""
    return np.flatnonzero(labels >= (0 if protocol is Protocol.DCP_NOISE else SEEN_CLASS_COUNT))


def make_shape_pair(
    protocol: Protocol, cloud: Floats, seed: int, keep_ratio: float = DEFAULT_KEEP_RATIO, separate_noise: bool = False
) -> ShapePair:
    """`cloud` is (n, 3) or (n, 6). `keep_ratio` applies to crop, and `separate_noise` to dcp-noise."""
    if protocol.is_dcp:
        return make_dcp_pair(cloud[:POINT_COUNT, :3], seed, protocol is Protocol.DCP_NOISE, separate_noise)
    source = reference = complete_cloud = cloud[:POINT_COUNT] if protocol is Protocol.CLEAN else cloud
    if protocol is Protocol.CROP:
        rng = RandomState(seed)
        source, reference = crop_cloud(cloud, keep_ratio, rng), crop_cloud(cloud, keep_ratio, rng)
    rng = RandomState(seed)
    source_from_reference = sample_transform(rng)
    source = transform_cloud(source_from_reference, source).astype(np.float32)
    if protocol is not Protocol.CLEAN:
        rng, point_count = RandomState(seed), CROPPED_POINT_COUNT if protocol is Protocol.CROP else POINT_COUNT
        source, reference = resample_cloud(source, point_count, rng), resample_cloud(reference, point_count, rng)
        source, reference = add_noise(source, rng), add_noise(reference, rng)
    reference, source = rng.permutation(reference), rng.permutation(source)
    return ShapePair(source, reference, invert_transform(source_from_reference), complete_cloud[:, :3])


def make_dcp_pair(points: Floats, seed: int, has_noise: bool, separate_noise: bool) -> ShapePair:
    source = reference = points
    if has_noise:
        # DCP samples its noise before seeding, so that cannot be reproduced. Here the noise has its own seed.
        noise_rng = RandomState([seed, 1])
        source = add_noise(points, noise_rng)
        reference = add_noise(points, noise_rng) if separate_noise else source
    rng = RandomState(seed)
    reference_from_source = sample_transform(rng)
    return ShapePair(
        rng.permutation(source),
        rng.permutation(transform_points(reference_from_source, reference).astype(np.float32)),
        reference_from_source,
        transform_points(reference_from_source, points),
    )


def sample_transform(rng: RandomState) -> Floats:
    rotation_x, rotation_y, rotation_z = convert_rotation_vector(np.diag(rng.uniform(0, MAX_ANGLE, 3)))
    return make_transform(rotation_x @ rotation_y @ rotation_z, rng.uniform(-MAX_TRANSLATION, MAX_TRANSLATION, 3))


def crop_cloud(cloud: Floats, keep_ratio: float, rng: RandomState) -> Floats:
    """Keep the fraction `keep_ratio` of the points that lie farthest along a random direction."""
    azimuth, z = rng.uniform(0, 2 * np.pi), rng.uniform(-1, 1)
    if keep_ratio == 1:
        return cloud
    xy_length = np.sqrt(1 - z * z)
    projections = (cloud[:, :3] - cloud[:, :3].mean(0)) @ [xy_length * np.cos(azimuth), xy_length * np.sin(azimuth), z]
    # At a ratio of 0.5 (ModelLoNet), the published crop plane passes through the centroid instead of the median.
    return cloud[projections > (0 if keep_ratio == 0.5 else np.quantile(projections, 1 - keep_ratio))]


def resample_cloud(cloud: Floats, point_count: int, rng: RandomState) -> Floats:
    """Sample `point_count` points, with repeats only if the cloud has fewer."""
    indices = rng.choice(len(cloud), min(point_count, len(cloud)), replace=False)
    return cloud[np.r_[indices, rng.choice(len(cloud), point_count - len(indices))]]


def add_noise(cloud: Floats, rng: RandomState) -> Floats:
    """Return a copy with clipped Gaussian noise on the coordinates. Normals are unchanged."""
    noisy_cloud = cloud.copy()
    noisy_cloud[:, :3] += rng.normal(0, NOISE_SIGMA, (len(cloud), 3)).clip(-MAX_NOISE, MAX_NOISE)
    return noisy_cloud
