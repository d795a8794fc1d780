"""Coarse ICP: a fixed number of iterations for a batch of hypotheses, on the downsampled clouds."""

from collections.abc import Sequence

import numpy as np

from pcreg.arrays import Floats
from pcreg.features.extraction import FeatureCloud
from pcreg.geometry.sampling import sample_strided_points
from pcreg.geometry.transforms import rotate_vectors, transform_points
from pcreg.registration.constraints import MotionConstraint
from pcreg.registration.refinement.icp import IcpSchedule, IcpState, PlaneResiduals, compute_robust_weights, run_icp

SAMPLE_COUNT = 700
# Maximum correspondence distances in voxels, one per iteration.
DEFAULT_MAX_DISTANCES = (2.0, 1.4, 1.0, 1.0)
WIDE_MAX_DISTANCES = tuple(np.geomspace(16, 2, 30))


def run_coarse_icp(
    reference_from_source: Floats,
    source: FeatureCloud,
    reference: FeatureCloud,
    constraint: MotionConstraint,
    max_distances: Sequence[float] = DEFAULT_MAX_DISTANCES,
) -> Floats:
    """Refine (k, 4, 4) transforms."""
    source_points, source_normals = (
        sample_strided_points(rows, SAMPLE_COUNT) for rows in (source.points, source.normals)
    )

    def compute_residuals(state: IcpState) -> PlaneResiduals:
        max_distance = float(max_distances[state.iteration] * source.voxel_size)
        transforms = state.reference_from_source.astype(np.float32)
        points, rotated_normals = (
            transform_points(transforms, source_points),
            rotate_vectors(transforms, source_normals),
        )
        neighbor_distances, indices = reference.tree.query_nearest(points, max_distance)
        normals = reference.normals.take(indices, axis=0)
        cosines = np.einsum("...i,...i->...", normals, rotated_normals)
        normals = (normals + np.sign(cosines)[..., None] * rotated_normals) / 2  # symmetric ICP: exact on a sphere
        distances = np.einsum("...i,...i->...", reference.points.take(indices, axis=0) - points, normals)
        weights = np.isfinite(neighbor_distances) * cosines**4 * compute_robust_weights(distances, max_distance / 2)
        return PlaneResiduals(points, normals, distances, weights)

    schedule = IcpSchedule(max_iterations=len(max_distances))
    return run_icp(IcpState(reference_from_source), compute_residuals, schedule, constraint).reference_from_source
