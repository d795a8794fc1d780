"""The information matrix of an overlap, and its degenerate directions."""

from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats, Mask
from pcreg.registration.refinement.icp import compute_plane_jacobian
from pcreg.registration.result import FreeMotion

MIN_EIGENVALUE = 0.001  # a direction with a smaller eigenvalue is degenerate
MAX_LOCKED_EIGENVALUE = 0.03  # a lock raises eigenvalues to at most this: within the verifier's training range
MIN_ROTATION_COMPONENT = 0.3  # of a unit eigenvector that is reported as a rotation
MIN_SCALE_INFORMATION = 0.003  # a corner, which fits at any scale, stays below this even with rounded edges


class InlierPoints(NamedTuple):
    """The overlap under one hypothesis, in the target cloud's frame. Both normals of a point have the same sign."""

    points: Floats
    normals: Floats
    target_normals: Floats


class InformationMatrix(NamedTuple):
    """The eigendecomposition of the mean point-to-plane Hessian, for motions of about unit RMS displacement."""

    eigenvalues: Floats  # (6,) ascending: the mean squared residual that each motion causes
    eigenvectors: Floats  # (6, 6) rows of rotation about `center` times `radius`, and translation
    center: Floats
    radius: float

    @property
    def is_degenerate(self) -> bool:
        return bool(self.eigenvalues[0] < MIN_EIGENVALUE)

    def constrain(self, dof_mask: Mask) -> InformationMatrix:
        """Treat the parameters outside `dof_mask` as well constrained."""
        matrix = self.eigenvectors.T @ (self.eigenvalues[:, None] * self.eigenvectors) * np.outer(dof_mask, dof_mask)
        eigenvalues, eigenvectors = np.linalg.eigh(matrix + np.diag(~dof_mask))
        eigenvalues = eigenvalues.clip(0, MAX_LOCKED_EIGENVALUE).clip(min=self.eigenvalues)
        return self._replace(eigenvalues=eigenvalues, eigenvectors=eigenvectors.T)

    def list_free_motions(self, length_unit: float, origin: Floats, min_count: int = 0) -> tuple[FreeMotion, ...]:
        """The degenerate directions, or else the `min_count` weakest.

        They are in coordinates where a normalized point p is `origin + length_unit * p`.
        """
        null_space = self.eigenvectors[: max(min_count, int((self.eigenvalues < MIN_EIGENVALUE).sum()))]
        # This basis of the null space separates rotations from pure translations.
        basis = np.linalg.svd(null_space[:, :3]).U.T @ null_space if len(null_space) else null_space
        motions = []
        for rotation, translation in zip(basis[:, :3], basis[:, 3:], strict=True):
            is_rotation = np.linalg.norm(rotation) > MIN_ROTATION_COMPONENT
            direction = rotation if is_rotation else translation
            axis_offset = self.radius * np.cross(rotation, translation) / (rotation @ rotation) if is_rotation else 0
            vectors = direction / np.linalg.norm(direction), origin + length_unit * (self.center + axis_offset)
            motions.append(FreeMotion("spin" if is_rotation else "slide", *(tuple(row.tolist()) for row in vectors)))
        return tuple(motions)


def compute_hessian(inliers: InlierPoints, include_scale: bool = False) -> tuple[Floats, Floats, float]:
    """The 6x6 or 7x7 mean Hessian, and the center and radius by which the points were normalized.

    Noise in one cloud's normals would add spurious information; in a product of both clouds' Jacobians it averages out.
    """
    center = inliers.points.mean(0, dtype=np.float64)
    offsets = inliers.points - center
    radius = float(np.sqrt(np.vdot(offsets, offsets) / len(offsets))) + 1e-12
    query, target = (compute_plane_jacobian(offsets / radius, normals, include_scale) for normals in inliers[1:])
    product = query.T @ target
    return (product + product.T) / (2 * len(offsets)), center, radius


def compute_information_matrix(inliers: InlierPoints) -> InformationMatrix:
    if not len(inliers.points):
        return InformationMatrix(np.zeros(6), np.eye(6), np.zeros(3), 1.0)
    hessian, center, radius = compute_hessian(inliers)
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    return InformationMatrix(np.maximum(eigenvalues, 0), eigenvectors.T, center, radius)


def is_scale_observable(inliers: InlierPoints) -> bool:
    """Whether the scale is constrained after marginalizing the rigid motion. For a corner or a cone it is not."""
    if len(inliers.points) < 2:
        return False
    hessian, _, _ = compute_hessian(inliers, include_scale=True)
    compensation = np.linalg.lstsq(hessian[:6, :6], hessian[:6, 6], rcond=1e-3)[0]
    return bool(hessian[6, 6] - hessian[6, :6] @ compensation > MIN_SCALE_INFORMATION)
