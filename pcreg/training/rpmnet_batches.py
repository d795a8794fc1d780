"""Random training pairs for RPM-Net, sampled on the device. Clouds are (b, n, 6) and transforms (b, 3, 4)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# The paper's crop protocol.
CROP_FRACTION, CROP_POINT_COUNT, NOISE_SIGMA, MAX_NOISE = 0.7, 717, 0.01, 0.05
MAX_EULER_ANGLE, MAX_TRANSLATION = math.radians(45), 0.5
# Scan pairs have larger rotations and less even crops.
MAX_ROTATION_ANGLE, TRANSLATION_SIGMA = math.radians(80), 0.2


class Batch(NamedTuple):
    source: Tensor
    reference: Tensor
    reference_from_source: Tensor


def sample_scan_batch(pairs: Tensor) -> Batch:
    """Perturb (b, 2, n, 6) scan pairs: half start with matched centroids, half near the ground-truth position."""
    centers = functional.pad(pairs[:, 1, :, :3].mean(1), (0, 3))[:, None, None]
    pairs = pairs - centers
    frame = (
        convert_axis_angle(sample_directions(pairs), sample_uniform(pairs, 0, 2 * math.pi))
        * sample_signs(pairs)[:, None]
    )
    scale = sample_uniform(pairs, 0.85, 1.1)[:, None, None]
    source, reference = (shuffle_points(apply_linear_map(cloud, frame * scale)) for cloud in pairs.unbind(1))
    rotation = convert_axis_angle(sample_directions(pairs), sample_uniform(pairs, 0, MAX_ROTATION_ANGLE))
    center = source[..., :3].mean(1)
    error = TRANSLATION_SIGMA * sample_uniform(pairs, 0, 1)[:, None] * torch.randn_like(center)
    new_center = (center + error) * (sample_uniform(pairs, 0, 1) < 0.5)[:, None]
    return displace_source(source, reference, rotation, new_center - (rotation @ center[..., None])[..., 0])


def sample_crop_batch(shapes: Tensor, augment: bool) -> Batch:
    """Apply the crop protocol to whole shapes. `augment` permutes, mirrors and scales their axes."""
    axes = torch.eye(3, device=shapes.device)
    if augment:
        order = torch.rand(len(shapes), 3, device=shapes.device).argsort(1)
        axis_scales = torch.exp(0.2 * torch.randn_like(shapes[:, 0, :3])) * sample_signs(shapes)
        shapes = apply_linear_map(shapes, axes[order] * axis_scales[:, None])
        radius = shapes[..., :3].norm(dim=2).amax(1)[:, None, None]
        shapes = torch.cat([shapes[..., :3] / radius, shapes[..., 3:]], dim=2)
    x, y, z = (
        convert_axis_angle(axis.expand(len(shapes), 3), sample_uniform(shapes, 0, MAX_EULER_ANGLE)) for axis in axes
    )
    translation = MAX_TRANSLATION * (2 * torch.rand_like(shapes[:, 0, :3]) - 1)
    return displace_source(crop_shapes(shapes), crop_shapes(shapes), x @ y @ z, translation)


def crop_shapes(shapes: Tensor) -> Tensor:
    heights = (shapes[..., :3] * sample_directions(shapes)[:, None]).sum(2)
    kept_indices = heights.argsort(1)[:, : int(CROP_FRACTION * shapes.shape[1])]
    cloud = shuffle_points(shapes.take_along_dim(kept_indices[..., None], 1))[:, :CROP_POINT_COUNT]
    noise = (NOISE_SIGMA * torch.randn_like(cloud[..., :3])).clamp(-MAX_NOISE, MAX_NOISE)
    return cloud + functional.pad(noise, (0, 3))


def displace_source(source: Tensor, reference: Tensor, rotation: Tensor, translation: Tensor) -> Batch:
    transformed = apply_linear_map(source, rotation) + functional.pad(translation, (0, 3))[:, None]
    return Batch(transformed, reference, torch.cat([rotation.mT, -rotation.mT @ translation[..., None]], dim=2))


def apply_linear_map(cloud: Tensor, matrix: Tensor) -> Tensor:
    """Transform points and normals by (b, 3, 3) matrices with orthogonal columns."""
    normal_matrix = matrix / matrix.square().sum(1, keepdim=True)
    return torch.cat(
        [cloud[..., :3] @ matrix.mT, functional.normalize(cloud[..., 3:] @ normal_matrix.mT, dim=2)], dim=2
    )


def shuffle_points(cloud: Tensor) -> Tensor:
    return cloud.take_along_dim(torch.rand_like(cloud[..., :1]).argsort(1), 1)


def convert_axis_angle(axes: Tensor, angles: Tensor) -> Tensor:
    identity, angles = torch.eye(3, device=axes.device), angles[:, None, None]
    skew: Tensor = torch.linalg.cross(identity[None], axes[:, None])
    return identity + angles.sin() * skew + (1 - angles.cos()) * skew @ skew


def sample_uniform(batch: Tensor, low: float, high: float) -> Tensor:
    return low + (high - low) * torch.rand(len(batch), device=batch.device)


def sample_directions(batch: Tensor) -> Tensor:
    return functional.normalize(torch.randn(len(batch), 3, device=batch.device), dim=1)


def sample_signs(batch: Tensor) -> Tensor:
    return 2.0 * torch.randint(2, (len(batch), 3), device=batch.device) - 1
