"""The final refinement and the fit metrics for each kind of pair: dense, sparse, or with a coarse mesh."""

from dataclasses import replace
from typing import NamedTuple, override

import numpy as np

from pcreg.arrays import Floats
from pcreg.features.extraction import FeatureCloud, FeaturePair
from pcreg.geometry.sampling import sample_random_points
from pcreg.geometry.transforms import invert_transform, transform_points
from pcreg.registration.problem import RegistrationProblem
from pcreg.registration.refinement.dense import OverlapSamples, compute_nearest_distances, run_dense_icp, sample_overlap
from pcreg.registration.refinement.mesh import MeshMatcher, run_mesh_icp
from pcreg.registration.refinement.soft import DEGENERATE_SCHEDULE, SOFT_SCHEDULE, SoftMatcher

MESH_CANDIDATE_COUNT = 10_000  # points from which point-to-mesh ICP samples by leverage


class FitMetrics(NamedTuple):
    source_overlap: float
    reference_overlap: float
    rmse: float | None


class Refiner:
    """Refines and evaluates transforms near `reference_from_source`. This base class handles dense clouds."""

    def __init__(self, problem: RegistrationProblem, features: FeaturePair, reference_from_source: Floats) -> None:
        self.problem, self.features, self.voxel_size = problem, features, features[0].voxel_size
        self.constraint = replace(problem.constraint, allow_scale=problem.config.estimate_scale)
        self.source, self.reference = problem.executor.map(
            lambda cloud, transform, target: sample_overlap(cloud.tree, transform, target, problem.config.seed),
            problem.pair.clouds,
            (reference_from_source, invert_transform(reference_from_source)),
            features[::-1],
        )

    def refine_transform(self, reference_from_source: Floats, is_degenerate: bool) -> Floats:
        return run_dense_icp(
            reference_from_source, self.source, self.reference, self.voxel_size, self.constraint, self.problem.executor
        ).reference_from_source

    def compute_metrics(self, reference_from_source: Floats) -> FitMetrics:
        (source_overlap, forward), (reference_overlap, backward) = self.problem.executor.map(
            compute_overlap,
            self.features,
            (self.source, self.reference),
            (self.reference, self.source),
            (reference_from_source, invert_transform(reference_from_source)),
        )
        return FitMetrics(source_overlap, reference_overlap, compute_rmse(np.r_[forward, backward]))


class SparseRefiner(Refiner):
    @override
    def refine_transform(self, reference_from_source: Floats, is_degenerate: bool) -> Floats:
        schedule = DEGENERATE_SCHEDULE if is_degenerate else SOFT_SCHEDULE
        return SoftMatcher(self.problem.pair).refine_transform(reference_from_source, self.constraint, schedule)


class MeshRefiner(Refiner):
    """Uses the reference's faces if it is a coarse mesh, and otherwise the source's."""

    def __init__(self, problem: RegistrationProblem, features: FeaturePair, reference_from_source: Floats) -> None:
        super().__init__(problem, features, reference_from_source)
        is_reference_mesh = problem.pair.prepared_reference.is_coarse_mesh
        cloud, mesh = problem.pair.clouds if is_reference_mesh else problem.pair.clouds[::-1]
        self.rng = np.random.default_rng(problem.config.seed)
        matcher = MeshMatcher(mesh.bvh, is_reference_mesh, cloud.points, self.voxel_size)
        points = matcher.transform_to_mesh(reference_from_source)
        max_radius = mesh.prepared.max_radius / mesh.length_unit + self.voxel_size
        candidates = cloud.points.compress(np.einsum("ij,ij->i", points, points) < max_radius**2, axis=0)
        self.matcher = matcher._replace(points=sample_random_points(candidates, MESH_CANDIDATE_COUNT, self.rng))

    @override
    def refine_transform(self, reference_from_source: Floats, is_degenerate: bool) -> Floats:
        return run_mesh_icp(reference_from_source, self.matcher, self.constraint, self.rng)

    @override
    def compute_metrics(self, reference_from_source: Floats) -> FitMetrics:
        matcher = self.matcher._replace(
            points=(self.source if self.matcher.is_reference_mesh else self.reference).points
        )
        _, _, distances, is_valid, _ = matcher.find_correspondences(reference_from_source, self.voxel_size / 2)
        return super().compute_metrics(reference_from_source)._replace(rmse=compute_rmse(distances[is_valid]))


def compute_overlap(
    features: FeatureCloud, query: OverlapSamples, target: OverlapSamples, target_from_query: Floats
) -> tuple[float, Floats]:
    """The fraction of the query cloud within half a voxel or two spacings of the target, and its plane residuals."""
    max_distance = max(features.voxel_size / 2, 2 * target.spacing)
    uniform_distances, _ = target.tree.query_nearest(transform_points(target_from_query, features.points), max_distance)
    distances, normal_distances = compute_nearest_distances(query, target, target_from_query, max_distance)
    is_interior = distances**2 - normal_distances**2 < target.spacing**2  # excludes points beyond the target's boundary
    return float(np.isfinite(uniform_distances).mean()), normal_distances[is_interior]


def compute_rmse(residuals: Floats) -> float | None:
    return float(np.sqrt(np.mean(residuals**2))) if len(residuals) else None
