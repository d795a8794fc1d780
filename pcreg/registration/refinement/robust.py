"""Robust ICP at the scans' own resolution: an annealed kernel and correspondence distance, for any matcher."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats, Mask
from pcreg.geometry.statistics import compute_quantile
from pcreg.registration.refinement.icp import (
    IcpSchedule,
    IcpState,
    PlaneResiduals,
    ResidualFunction,
    compute_robust_weights,
)

FINE_SCHEDULE = IcpSchedule(max_iterations=15, min_iterations=3, convergence_threshold=0.08)
KERNEL_WIDTH = 6.0  # in sigmas
SIGMA_PER_MEDIAN = 1.4826  # for the absolute values of a normal distribution


class PlaneCorrespondences(NamedTuple):
    """Unweighted `PlaneResiduals`."""

    points: Floats
    normals: Floats
    distances: Floats
    is_valid: Mask  # whether a correspondence was found
    plane_stds: Floats  # the residual standard deviation of each local plane


type CorrespondenceFunction = Callable[[Floats, float], PlaneCorrespondences]  # (transform, max_distance)


def make_robust_residuals(
    find_correspondences: CorrespondenceFunction, voxel_size: float, spacing: float
) -> ResidualFunction:
    """The correspondence distance halves in each iteration, from `voxel_size` to two point spacings or four sigmas."""

    def compute_residuals(state: IcpState) -> PlaneResiduals | None:
        max_distance = voxel_size
        if (previous := state.residuals) is not None:
            max_distance = max(min(voxel_size, 2 * spacing), 4 * previous.sigma, previous.max_distance / 2)
        points, normals, distances, is_valid, plane_stds = find_correspondences(
            state.reference_from_source, max_distance
        )
        if not is_valid.any():
            return None
        sigma = SIGMA_PER_MEDIAN * float(compute_quantile(np.abs(distances[is_valid]))) + 1e-6 * voxel_size
        kernel_width = max(KERNEL_WIDTH * sigma, voxel_size / 2 / 2**state.iteration)
        variances = sigma**2 + plane_stds**2  # down-weights edges and foliage
        weights = is_valid * compute_robust_weights(distances, kernel_width) / variances
        return PlaneResiduals(points, normals, distances, weights, sigma, max_distance)

    return compute_residuals
