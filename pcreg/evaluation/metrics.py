"""The published metrics for transforms and descriptors.

`estimate` and `ground_truth` are both 4x4 `reference_from_source` transforms.
"""

from collections.abc import Sequence

import numpy as np

from pcreg.arrays import Floats
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.quaternions import rotate_quaternions
from pcreg.geometry.transforms import compute_rotation_degrees, invert_transform, transform_points

MAX_ROTATION_ERROR_DEGREES = 5  # a larger error is a wrong pose, not an imprecise one
INLIER_THRESHOLD_METERS, MIN_INLIER_RATIO = 0.1, 0.05  # of 3DMatch's feature-match recall
MAX_RMSE_METERS = 0.2  # of 3DMatch's registration recall


def compute_euler_degrees(transform: Floats, order: str) -> Floats:
    """Return the extrinsic Euler angles in the order of application, "xyz" or "zyx"."""
    rotation = transform[:3, :3]
    if order == "zyx":  # the inverse rotation has the negated angles in the order xyz
        return -compute_euler_degrees(rotation.T, "xyz")[::-1]
    sines = rotation[2, 1], -rotation[2, 0], rotation[1, 0]
    cosines = rotation[2, 2], np.hypot(rotation[0, 0], rotation[1, 0]), rotation[0, 0]
    return np.degrees(np.arctan2(sines, cosines))


def compute_error_transform(estimate: Floats, ground_truth: Floats) -> Floats:
    """Return `inv(ground_truth) @ estimate`, with a general inverse: 3DMatch's rotations are not quite orthogonal."""
    return np.linalg.solve(ground_truth, estimate)


def compute_isotropic_errors(estimate: Floats, ground_truth: Floats) -> dict[str, float]:
    """Return the rotation angle in degrees and the translation length of the error transform."""
    error_transform = compute_error_transform(estimate, ground_truth)
    return {
        "rotation_error": float(compute_rotation_degrees(error_transform)),
        "translation_error": float(np.linalg.norm(error_transform[:3, 3])),
    }


def compute_anisotropic_errors(estimate: Floats, ground_truth: Floats, order: str) -> dict[str, float]:
    """Return means over the Euler angles and the translation components. As published, angles do not wrap."""
    angle_errors = compute_euler_degrees(estimate, order) - compute_euler_degrees(ground_truth, order)
    translation_errors = estimate[:3, 3] - ground_truth[:3, 3]
    return {
        "r_mse": float(np.mean(angle_errors**2)),
        "r_mae": float(np.mean(np.abs(angle_errors))),
        "t_mse": float(np.mean(translation_errors**2)),
        "t_mae": float(np.mean(np.abs(translation_errors))),
    }


def compute_modified_chamfer(
    estimate: Floats, ground_truth: Floats, source: Floats, reference: Floats, complete_reference: Floats
) -> float:
    """Return RPM-Net's Chamfer distance: from each cloud to the noise-free, complete version of the other."""
    aligned_source = transform_points(estimate, source[:, :3])
    aligned_complete_source = transform_points(estimate @ invert_transform(ground_truth), complete_reference)
    forward_distances = KdTree(complete_reference.astype(float)).query_knn(aligned_source, 1)[0]
    backward_distances = KdTree(aligned_complete_source).query_knn(reference[:, :3], 1)[0]
    return float(np.mean(forward_distances**2) + np.mean(backward_distances**2))


def compute_information_rmse(estimate: Floats, ground_truth: Floats, information_matrix: Floats) -> float:
    """Return 3DMatch's approximation of the RMSE of the true correspondences, from their 6x6 information matrix."""
    error_transform = compute_error_transform(estimate, ground_truth)
    error = np.r_[error_transform[:3, 3], rotate_quaternions(error_transform[:3, :3], np.array([1.0, 0, 0, 0]))[1:]]
    return float(np.sqrt(max(error @ information_matrix @ error / information_matrix[0, 0], 0)))


def compute_inlier_ratio(ground_truth: Floats, source_points: Floats, reference_points: Floats) -> float:
    """Return the fraction of (n, 3) correspondences that are within INLIER_THRESHOLD_METERS under `ground_truth`."""
    residuals = np.linalg.norm(transform_points(ground_truth, source_points) - reference_points, axis=1)
    return float(np.mean(residuals < INLIER_THRESHOLD_METERS))


def compute_mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


def compute_median(values: Sequence[float]) -> float | None:
    return float(np.median(values)) if values else None
