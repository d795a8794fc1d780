"""Rigid and similarity transforms as 4x4 matrices that act on column vectors, with optional batch axes.

A transform named `b_from_a` maps points in frame a to frame b, so `c_from_b @ b_from_a` is `c_from_a`.
"""

from collections.abc import Callable

import numpy as np

from pcreg.arrays import Floats

RIGID_TOLERANCE = 2e-3  # accepts a rotation matrix typed with three decimals


class InvalidTransformError(ValueError):
    """A matrix is not a valid transform. The message is a predicate: callers prefix it with the matrix's name."""


def validate_transform(matrix: Floats, *, allow_scale: bool = False) -> None:
    """Raise InvalidTransformError unless the 4x4 `matrix` is rigid, or a similarity if `allow_scale` is set."""
    if not np.isfinite(matrix).all():
        raise InvalidTransformError("has values that are not finite")
    if not np.allclose(matrix[3], [0, 0, 0, 1], rtol=0, atol=1e-6):
        hint = "" if matrix[:3, 3].any() else "; it seems to be transposed"
        raise InvalidTransformError(f"has a last row that is not 0 0 0 1{hint}")
    with np.errstate(all="ignore"):
        determinant = np.linalg.det(matrix[:3, :3])
        rotation = matrix[:3, :3] / (np.cbrt(determinant) if allow_scale else 1)
        is_orthonormal = np.allclose(rotation @ rotation.T, np.eye(3), rtol=0, atol=RIGID_TOLERANCE)
    if not (determinant > 0 and is_orthonormal):
        scaling, allowed = (
            ("scales non-uniformly", "a rotation, one scale") if allow_scale else ("scales", "a rotation")
        )
        raise InvalidTransformError(f"{scaling}, shears or mirrors; it must be {allowed} and a translation")


def make_transform(rotation: Floats, translation: Floats) -> Floats:
    """Assemble (..., 4, 4) transforms from (..., 3, 3) rotations and (..., 3) translations."""
    transform = np.zeros((*rotation.shape[:-2], 4, 4))
    transform[..., :3, :3], transform[..., :3, 3], transform[..., 3, 3] = rotation, translation, 1
    return transform


def rotate_vectors(transform: Floats, vectors: Floats) -> Floats:
    """Apply the linear part to (n, 3) vectors."""
    return vectors @ np.ascontiguousarray(transform[..., :3, :3].mT)


def transform_points(transform: Floats, points: Floats) -> Floats:
    """Transform (n, 3) points."""
    transformed_points = rotate_vectors(transform, points)
    transformed_points += transform[..., None, :3, 3]
    return transformed_points


def get_scale_factor(transform: Floats) -> Floats:
    """The uniform scale factor of a similarity transform."""
    return np.asarray(np.sqrt(np.square(transform[..., :3, :3]).sum((-2, -1)) / 3))


def transform_cloud(transform: Floats, cloud: Floats) -> Floats:
    """Transform (n, 3) points, or (n, 6) points and normals."""
    normals = [rotate_vectors(transform, cloud[:, 3:])] if cloud.shape[1] == 6 else []
    return np.column_stack([transform_points(transform, cloud[:, :3]), *normals])


def invert_transform(transform: Floats) -> Floats:
    """The inverse of a rigid or similarity transform."""
    inverse_linear = transform[..., :3, :3].mT / get_scale_factor(transform)[..., None, None] ** 2
    return make_transform(inverse_linear, -np.matvec(inverse_linear, transform[..., :3, 3]))


def compute_rotation_degrees(transform: Floats) -> Floats:
    """The rotation angle, accurate near 0 and 180 degrees too."""
    rotation = transform[..., :3, :3] / get_scale_factor(transform)[..., None, None]
    twice_sine = np.linalg.norm(rotation - rotation.mT, axis=(-2, -1)) / np.sqrt(2)
    return np.asarray(np.degrees(np.arctan2(twice_sine, np.linalg.trace(rotation) - 1)))


def convert_rotation_vector(vector: Floats) -> Floats:
    """The rotation matrices of (..., 3) rotation vectors in radians (Rodrigues' formula)."""
    angle = np.linalg.norm(vector, axis=-1)[..., None, None]
    skew = np.cross(np.eye(3), vector[..., None, :])
    return np.asarray(np.eye(3) + np.sinc(angle / np.pi) * skew + np.sinc(angle / (2 * np.pi)) ** 2 / 2 * skew @ skew)


def sample_random_rotation(rng: np.random.Generator) -> Floats:
    """A uniformly distributed rotation matrix."""
    return project_to_rotation(rng.normal(size=(3, 3)))


def project_to_rotation(matrix: Floats) -> Floats:
    """The proper rotation closest to each (..., 3, 3) matrix."""
    left, _, right = np.linalg.svd(matrix)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
    return np.asarray(left @ right)


def estimate_rigid_transform(
    source: Floats,
    reference: Floats,
    weights: Floats,
    project_rotation: Callable[[Floats], Floats] = project_to_rotation,
) -> Floats:
    """The least-squares `reference_from_source` for (..., n, 3) correspondences with (..., n) weights (Kabsch).

    `project_rotation` returns the allowed rotation that is closest to a matrix.
    """
    normalized_weights = (weights / np.maximum(weights.sum(-1, keepdims=True), 1e-12))[..., None, :]
    source_mean, reference_mean = normalized_weights @ source, normalized_weights @ reference
    products = (reference[..., :, None] * source[..., None, :]).reshape(*source.shape[:-1], 9)
    covariance = (normalized_weights @ products).reshape(
        *normalized_weights.shape[:-2], 3, 3
    ) - reference_mean.mT * source_mean
    rotation = project_rotation(covariance.astype(np.float64))
    return make_transform(rotation, reference_mean[..., 0, :] - np.matvec(rotation, source_mean[..., 0, :]))


def compute_pose_rmse(first: Floats, second: Floats, points: Floats) -> Floats:
    """The root mean square distance between the (n, 3) points under two transforms."""
    homogeneous = np.column_stack([points, np.ones(len(points))])
    difference = (first - second)[..., :3, :]
    mean_squares = (difference @ (homogeneous.T @ homogeneous / len(points)) * difference).sum((-2, -1))
    return np.asarray(np.sqrt(np.maximum(mean_squares, 0)))
