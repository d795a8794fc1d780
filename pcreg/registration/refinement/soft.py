"""EM-ICP with soft correspondences, for clouds too sparse for a nearest neighbor and its plane to be reliable."""

from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.normals import fit_local_planes
from pcreg.geometry.pyramid import NORMAL_NEIGHBOR_COUNT, PyramidLevel
from pcreg.geometry.statistics import compute_quantile
from pcreg.geometry.transforms import invert_transform, rotate_vectors, transform_points
from pcreg.preprocessing.normalization import NormalizedPair
from pcreg.preprocessing.prepared_cloud import NormalizedCloud
from pcreg.registration.constraints import MotionConstraint
from pcreg.registration.refinement.icp import IcpSchedule, IcpState, PlaneResiduals, run_icp

NEIGHBOR_COUNT = 5  # soft correspondences per point
SOFT_SCHEDULE = IcpSchedule(max_iterations=25, convergence_threshold=0.01)
# Noise in the normals would otherwise move the transform along a degenerate direction, by many degrees.
DEGENERATE_SCHEDULE = SOFT_SCHEDULE._replace(damping=0.1)
# Lengths are in spacings: the square root of the surface area per point.
INITIAL_SIGMA, MIN_SIGMA = 0.4, 1e-3
TANGENTIAL_SIGMA = 0.9  # the extent of a point's plane
OUTLIER_DENSITY = 0.02  # the uniform component of the mixture
EVALUATION_SIGMA, MAX_OVERLAP_DISTANCE = 0.2, 1.5  # for comparing transforms
MIN_OVERLAP_FRACTION = 0.2  # smaller overlaps count as this large, since they fit well by chance
MIN_COSINE = 0.1  # keeps its powers out of the slow denormal range
# The exponent of the normals' cosine in a correspondence's weight, and the fraction of a local plane's residual
# standard deviation that counts as its uncertainty.
STORED_NORMAL_MODEL, ESTIMATED_NORMAL_MODEL = (20, 0.0), (2, 0.3)


class SoftCorrespondences(NamedTuple):
    """For the n points of both clouds in the reference frame, and each one's k nearest points in the other cloud."""

    points: Floats  # (n, 3)
    normals: Floats  # (n, 3)
    normal_distances: Floats  # (k, n) signed as in `PlaneResiduals`, in spacings
    responsibilities: Floats  # (k, n) each column sums to 1 minus the point's outlier probability
    variances: Floats  # (n,) of `normal_distances`
    nearest_distances: Floats  # (n,) in spacings


class SoftMatcher:
    """Models each point as drawn from a mixture of the other cloud's local planes."""

    def __init__(self, pair: NormalizedPair) -> None:
        trees = [cloud.tree for cloud in pair.clouds]
        estimated = [PyramidLevel(tree, fit_local_planes(tree, tree.points, NORMAL_NEIGHBOR_COUNT)) for tree in trees]
        self.source, self.reference = map(NormalizedCloud.apply_stored_normals, pair.clouds, estimated, strict=True)
        has_estimated_normals = self.source is estimated[0] or self.reference is estimated[1]
        self.cosine_exponent, uncertainty = ESTIMATED_NORMAL_MODEL if has_estimated_normals else STORED_NORMAL_MODEL
        self.spacing = max(map(estimate_area_spacing, trees))
        plane_stds = np.r_[self.source.planes.residual_std, self.reference.planes.residual_std]
        self.plane_stds = uncertainty * plane_stds / self.spacing

    def refine_transform(
        self, reference_from_source: Floats, constraint: MotionConstraint, schedule: IcpSchedule = SOFT_SCHEDULE
    ) -> Floats:
        state = run_icp(IcpState(reference_from_source), self.compute_residuals, schedule, constraint)
        return state.reference_from_source

    def compute_residuals(self, state: IcpState) -> PlaneResiduals | None:
        """The E step, and the M step for sigma."""
        sigma = INITIAL_SIGMA if state.residuals is None else state.residuals.sigma / self.spacing
        points, normals, distances, responsibilities, variances, _ = self.match(state.reference_from_source, sigma)
        inlier_probabilities = responsibilities.sum(0)
        if (inlier_count := inlier_probabilities.sum()) < NEIGHBOR_COUNT:
            return None
        mean_distances = self.spacing * (responsibilities * distances).sum(0) / inlier_probabilities
        next_sigma = float(np.vdot(responsibilities, distances**2 * sigma**2 / variances) / inlier_count) ** 0.5
        weights = inlier_probabilities / variances
        return PlaneResiduals(points, normals, mean_distances, weights, max(next_sigma, MIN_SIGMA) * self.spacing)

    def evaluate_fit(self, reference_from_source: Floats) -> tuple[float, float]:
        """The fraction of points in the overlap, and their mean inlier probability."""
        correspondences = self.match(reference_from_source, EVALUATION_SIGMA)
        is_overlapping = correspondences.nearest_distances < MAX_OVERLAP_DISTANCE
        overlap_count = max(is_overlapping.sum(), MIN_OVERLAP_FRACTION * len(is_overlapping))
        inlier_count = correspondences.responsibilities.sum(0) @ is_overlapping
        return float(is_overlapping.mean()), float(inlier_count / overlap_count)

    def match(self, reference_from_source: Floats, sigma: float) -> SoftCorrespondences:
        source, reference, single_precision = self.source, self.reference, reference_from_source.astype(np.float32)
        source_points = transform_points(single_precision, source.points)
        source_normals = rotate_vectors(single_precision, source.normals)
        reference_in_source = transform_points(invert_transform(reference_from_source), reference.points)
        forward = reference.tree.query_knn(source_points, NEIGHBOR_COUNT)[1].T
        backward = source.tree.query_knn(reference_in_source, NEIGHBOR_COUNT)[1].T
        points, normals = np.r_[source_points, reference.points], np.r_[source_normals, reference.normals]
        offsets = [reference.points[forward] - source_points, reference.points - source_points[backward]]
        offsets_in_spacings = np.concatenate(offsets, axis=1) / self.spacing
        neighbor_normals = np.concatenate([reference.normals[forward], source_normals[backward]], axis=1)
        cosines = np.einsum("kni,ni->kn", neighbor_normals, normals)
        normal_distances = np.einsum("kni,ni->kn", offsets_in_spacings, normals)
        squared_distances = np.einsum("kni,kni->kn", offsets_in_spacings, offsets_in_spacings)
        variances = sigma**2 + self.plane_stds**2
        densities = (
            np.maximum(np.abs(cosines), MIN_COSINE) ** self.cosine_exponent
            * compute_gaussian_density(normal_distances**2, variances, 1)
            * compute_gaussian_density(squared_distances - normal_distances**2, TANGENTIAL_SIGMA**2, 2)
        ) + 1e-30
        responsibilities = densities / (densities.sum(0) + OUTLIER_DENSITY)
        nearest_distances = squared_distances[0] ** 0.5
        return SoftCorrespondences(points, normals, normal_distances, responsibilities, variances, nearest_distances)


def compute_gaussian_density(squared_distances: Floats, variance: Floats | float, dimension_count: int) -> Floats:
    exponents = np.minimum(squared_distances / (2 * variance), 40)
    return np.exp(-exponents) / (2 * np.pi * variance) ** (dimension_count / 2)


def estimate_area_spacing(tree: KdTree) -> float:
    """The square root of the area per point, from the radius of the disk that holds six neighbors."""
    distances, _ = tree.query_knn(tree.points[::4], 7)
    return float(compute_quantile(distances[:, -1])) * float(np.sqrt(np.pi / 6))
