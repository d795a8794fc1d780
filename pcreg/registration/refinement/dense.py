"""Bidirectional point-to-plane ICP between dense clouds."""

from functools import partial
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats
from pcreg.features.extraction import FeatureCloud
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.normals import fit_local_planes
from pcreg.geometry.sampling import sample_random_points
from pcreg.geometry.statistics import compute_quantile
from pcreg.geometry.transforms import invert_transform, rotate_vectors, transform_points
from pcreg.parallel import Executor
from pcreg.registration.constraints import MotionConstraint
from pcreg.registration.refinement.icp import IcpSchedule, IcpState, run_icp
from pcreg.registration.refinement.robust import FINE_SCHEDULE, PlaneCorrespondences, make_robust_residuals

SAMPLE_COUNT = 2000  # in each cloud's overlap
PLANE_NEIGHBOR_COUNTS = (12, 24, 48)  # the first is used that gives stable normals
MAX_STABLE_VARIATION = 0.03  # the median surface variation
MAX_TOTAL_NEIGHBOR_COUNT = 60_000  # over all samples; bounds the time of normal estimation
SUBSAMPLE_STRIDE = 5
SUBSAMPLE_SCHEDULE = IcpSchedule(max_iterations=8, min_iterations=2, convergence_threshold=0.3)


class OverlapSamples(NamedTuple):
    """Samples of a cloud's overlap with their local planes, and the k-d tree of the whole cloud."""

    tree: KdTree
    points: Floats
    normals: Floats
    plane_stds: Floats
    spacing: float

    def subsample(self, stride: int) -> OverlapSamples:
        return self._replace(
            points=self.points[::stride], normals=self.normals[::stride], plane_stds=self.plane_stds[::stride]
        )


def sample_overlap(tree: KdTree, target_from_cloud: Floats, target: FeatureCloud, seed: int) -> OverlapSamples:
    rng = np.random.default_rng(seed)
    points = sample_random_points(tree.points, 3 * SAMPLE_COUNT, rng)
    distances, _ = target.tree.query_nearest(transform_points(target_from_cloud, points), target.voxel_size)
    overlapping_points = points[np.isfinite(distances)]
    points = sample_random_points(overlapping_points if len(overlapping_points) else points, SAMPLE_COUNT, rng)
    return sample_surface_planes(tree, points, rng)


def sample_surface_planes(tree: KdTree, points: Floats, rng: np.random.Generator) -> OverlapSamples:
    """Fit local planes at `points` of the tree's cloud, or at a subset if they need large neighborhoods."""
    neighbor_count = select_neighbor_count(tree, sample_random_points(points, 150, rng))
    points = sample_random_points(points, MAX_TOTAL_NEIGHBOR_COUNT // neighbor_count, rng)
    planes = fit_local_planes(tree, points, neighbor_count)
    return OverlapSamples(tree, points, planes.normals, planes.residual_std, tree.compute_spacing())


def select_neighbor_count(tree: KdTree, query_points: Floats) -> int:
    for count in PLANE_NEIGHBOR_COUNTS[:-1]:
        if compute_quantile(fit_local_planes(tree, query_points, count).surface_variation) < MAX_STABLE_VARIATION:
            return count
    return PLANE_NEIGHBOR_COUNTS[-1]


def compute_nearest_distances(
    query: OverlapSamples, target: OverlapSamples, target_from_query: Floats, max_distance: float
) -> tuple[Floats, Floats]:
    """From each query sample to its nearest target point: the distance, and its component along the query's normal."""
    points = transform_points(target_from_query, query.points)
    distances, indices = target.tree.query_nearest(points, max_distance)
    offsets = target.tree.points.take(indices, axis=0) - points
    return distances, np.einsum("ij,ij->i", offsets, rotate_vectors(target_from_query, query.normals))


def find_bidirectional_correspondences(
    source: OverlapSamples,
    reference: OverlapSamples,
    executor: Executor,
    reference_from_source: Floats,
    max_distance: float,
) -> PlaneCorrespondences:
    """Matching in both directions cancels the bias that surface curvature adds to each."""
    (forward, forward_normal), (backward, backward_normal) = executor.map(
        partial(compute_nearest_distances, max_distance=max_distance),
        (source, reference),
        (reference, source),
        (reference_from_source, invert_transform(reference_from_source)),
    )
    return PlaneCorrespondences(
        points=np.concatenate([transform_points(reference_from_source, source.points), reference.points]),
        normals=np.concatenate([rotate_vectors(reference_from_source, source.normals), reference.normals]),
        distances=np.r_[forward_normal, -backward_normal],
        is_valid=np.isfinite(np.r_[forward, backward]),
        plane_stds=np.r_[source.plane_stds, reference.plane_stds],
    )


def run_dense_icp(
    reference_from_source: Floats,
    source: OverlapSamples,
    reference: OverlapSamples,
    voxel_size: float,
    constraint: MotionConstraint,
    executor: Executor,
) -> IcpState:
    """The first iterations use a subsample, and the last ones all samples."""
    state, spacing = IcpState(reference_from_source), max(source.spacing, reference.spacing)
    for stride, schedule in ((SUBSAMPLE_STRIDE, SUBSAMPLE_SCHEDULE), (1, FINE_SCHEDULE)):
        find_correspondences = partial(
            find_bidirectional_correspondences, source.subsample(stride), reference.subsample(stride), executor
        )
        state = run_icp(state, make_robust_residuals(find_correspondences, voxel_size, spacing), schedule, constraint)
    return state
