"""The point-to-plane ICP loop, and its Gauss-Newton step."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats
from pcreg.geometry.transforms import compute_pose_rmse, convert_rotation_vector, make_transform
from pcreg.registration.constraints import MotionConstraint

DEFAULT_DAMPING = 2e-4  # relative to the total weight; suppresses motion along degenerate directions
MAX_LOG_SCALE_STEP = 0.05  # without a limit, a wrong fit collapses the source to a point


class PlaneResiduals(NamedTuple):
    """Correspondences in the reference frame: the source should move by `distances` along `normals` at `points`."""

    points: Floats  # (..., n, 3)
    normals: Floats  # (..., n, 3)
    distances: Floats  # (..., n) signed
    weights: Floats  # (..., n)
    sigma: float = math.nan  # the estimated standard deviation of the inliers' distances
    max_distance: float = math.nan  # the maximum correspondence distance that was used


class IcpState(NamedTuple):
    reference_from_source: Floats  # (..., 4, 4)
    iteration: int = 0
    residuals: PlaneResiduals | None = None  # of the previous iteration


class IcpSchedule(NamedTuple):
    max_iterations: int
    min_iterations: int = 1
    convergence_threshold: float = 0  # on the RMS step length, in sigmas; 0 disables the test, as batches require
    damping: float = DEFAULT_DAMPING


type ResidualFunction = Callable[[IcpState], PlaneResiduals | None]  # None if there are too few correspondences


def run_icp(
    state: IcpState, compute_residuals: ResidualFunction, schedule: IcpSchedule, constraint: MotionConstraint
) -> IcpState:
    """Iterate from `state`. The returned state can be passed on, to continue with another residual function."""
    while state.iteration < schedule.max_iterations and (residuals := compute_residuals(state)) is not None:
        update = solve_point_to_plane_step(residuals, constraint, schedule.damping)
        state = IcpState(update @ state.reference_from_source, state.iteration + 1, residuals)
        if schedule.convergence_threshold and state.iteration >= schedule.min_iterations:
            step_length = compute_pose_rmse(update, np.eye(4), residuals.points)
            if step_length < schedule.convergence_threshold * residuals.sigma:
                break
    return state


def solve_point_to_plane_step(residuals: PlaneResiduals, constraint: MotionConstraint, damping: float) -> Floats:
    """The (..., 4, 4) update, in the reference frame, that minimizes the linearized weighted squared distances."""
    weights = residuals.weights / np.maximum(residuals.weights.sum(-1, keepdims=True), 1e-20)
    center = np.vecmat(weights, residuals.points)
    offsets = residuals.points - center[..., None, :]
    radius = np.sqrt(np.vecdot(weights, np.einsum("...i,...i->...", offsets, offsets)))[..., None] + 1e-12
    jacobian = compute_plane_jacobian(offsets / radius[..., None], residuals.normals, constraint.allow_scale)
    if constraint.lock:
        jacobian *= constraint.dof_mask
    weighted_jacobian = (jacobian * weights[..., None]).mT
    hessian = weighted_jacobian @ jacobian + damping * np.eye(jacobian.shape[-1])
    step = np.linalg.solve(hessian, weighted_jacobian @ residuals.distances[..., None])[..., 0]
    linear = convert_rotation_vector(step[..., :3] / radius)
    if constraint.allow_scale:
        linear *= np.exp((step[..., 6:] / radius).clip(-MAX_LOG_SCALE_STEP, MAX_LOG_SCALE_STEP))[..., None]
    return make_transform(linear, step[..., 3:6] + center - np.matvec(linear, center))


def compute_plane_jacobian(points: Floats, normals: Floats, include_scale: bool = False) -> Floats:
    """The (..., n, 6) derivatives of point-to-plane distances by rotation and translation; 7 with the log scale."""
    (x, y, z), (a, b, c) = np.moveaxis(points, -1, 0), np.moveaxis(normals, -1, 0)
    scale_column = [np.vecdot(points, normals)] if include_scale else []
    return np.stack([y * c - z * b, z * a - x * c, x * b - y * a, a, b, c, *scale_column], axis=-1)


def compute_robust_weights(distances: Floats, kernel_width: float | Floats) -> Floats:
    """Geman-McClure weights, which are 1/4 at `kernel_width`."""
    return 1 / (1 + (distances / kernel_width) ** 2) ** 2
