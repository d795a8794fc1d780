"""Refutation of hypotheses by comparing their contradictions at the scans' own resolution.

Vegetation, fused frames and changes to a scene give contradictions even under the true transform, so a hypothesis is
refuted only relative to another.
"""

from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats, Mask
from pcreg.geometry.sampling import sample_random_points
from pcreg.geometry.transforms import invert_transform, transform_points
from pcreg.geometry.viewpoint import compute_directions
from pcreg.parallel import SERIAL_EXECUTOR
from pcreg.registration.hypotheses.types import HypothesisInputs
from pcreg.registration.levels import FINE_LEVEL
from pcreg.registration.refinement.dense import run_dense_icp, sample_overlap, sample_surface_planes
from pcreg.registration.refinement.icp import PlaneResiduals
from pcreg.registration.verification.violations import DetailedScan, DirectedComparison

ICP_SAMPLE_COUNT = 1000  # per scan
SIGMA_TOLERANCE, SPACING_TOLERANCE = 6.0, 2.0  # surfaces that differ by fewer sigmas or point spacings agree
MIN_OPPOSED_FRACTION, MIN_INCIDENCE_COSINE = 0.8, 0.03
MAX_PLANAR_VARIANCE_RATIO = 1e-3
COINCIDENT_DISTANCE = 1.0  # in voxels
MAX_PRECISE_SIGMA = 0.06  # in voxels
MIN_PRECISE_OVERLAP = 0.2
MAX_CONSISTENT_VIOLATION_COUNT = 15
MIN_VIOLATION_COUNT = 6  # fewer can be noise
REFUTING_RATE_RATIO = 2.0
# Where part of a scene moved, every pose has large violations, and their ratio is reliable.
MIN_CHANGE_VIOLATION_COUNT, CHANGE_RATE_RATIO = 300, 1.5
MIN_REFUTING_OVERLAP_RATIO = 0.4  # a hypothesis with a small overlap has few contradictions whether or not it is true


class DetailedFits(NamedTuple):
    """Every field has one entry per hypothesis."""

    sigmas: Floats  # of the point-to-plane residuals, in voxels
    overlaps: Floats  # the fraction of both scans' test points
    violation_counts: Floats

    @property
    def is_refuted(self) -> Mask:
        """Whether some hypothesis with a comparable overlap has far fewer violations per overlap."""
        expected_counts = self.violation_counts * self.overlaps[:, None] / (self.overlaps + 1e-9)  # (refuted, refuting)
        rate_ratios = np.where(
            self.violation_counts > MIN_CHANGE_VIOLATION_COUNT, CHANGE_RATE_RATIO, REFUTING_RATE_RATIO
        )
        is_worse = self.violation_counts[:, None] > rate_ratios * expected_counts + MIN_VIOLATION_COUNT
        return (is_worse & (self.overlaps >= MIN_REFUTING_OVERLAP_RATIO * self.overlaps[:, None])).any(1)

    def is_precise(self, index: int) -> bool:
        """Whether the residuals are small, with few violations or, if the scene changed, the most overlap."""
        is_change = self.violation_counts[index] > MIN_CHANGE_VIOLATION_COUNT / 2
        is_consistent = self.violation_counts[index] < MAX_CONSISTENT_VIOLATION_COUNT or (
            is_change and self.overlaps[index] >= 0.98 * self.overlaps.max()
        )
        return bool(
            self.sigmas[index] < MAX_PRECISE_SIGMA and self.overlaps[index] > MIN_PRECISE_OVERLAP and is_consistent
        )


def is_precise_fit(reference_from_source: Floats, inputs: HypothesisInputs) -> bool:
    """Whether ICP at full resolution leaves residuals below MAX_PRECISE_SIGMA voxels of the fine level."""
    problem, voxel_size, seed = inputs.problem, inputs.source.voxel_size, inputs.problem.config.seed
    source = sample_overlap(problem.pair.source.tree, reference_from_source, inputs.reference, seed)
    reference = sample_overlap(
        problem.pair.reference.tree, invert_transform(reference_from_source), inputs.source, seed
    )
    state = run_dense_icp(reference_from_source, source, reference, voxel_size, problem.constraint, problem.executor)
    fine_voxel_size = voxel_size * (inputs.level.point_count_factor / FINE_LEVEL.point_count_factor) ** 0.5
    return state.residuals is not None and state.residuals.sigma < MAX_PRECISE_SIGMA * fine_voxel_size


def evaluate_detailed_fits(reference_from_source: Floats, inputs: HypothesisInputs) -> tuple[Floats, DetailedFits]:
    """The (k, 4, 4) transforms refined at full resolution, and their fits."""
    problem, voxel_size, executor = inputs.problem, inputs.source.voxel_size, inputs.problem.executor
    source, reference = executor.map(
        lambda cloud: DetailedScan(cloud, voxel_size, problem.config.seed), problem.pair.clouds
    )
    rng = np.random.default_rng(problem.config.seed)
    source_samples, reference_samples = (
        sample_surface_planes(scan.tree, sample_random_points(scan.test_points, ICP_SAMPLE_COUNT, rng), rng)
        for scan in (source, reference)
    )
    states = executor.map(
        lambda transform: run_dense_icp(
            transform, source_samples, reference_samples, voxel_size, problem.constraint, SERIAL_EXECUTOR
        ),
        reference_from_source,
    )
    transforms = np.array([state.reference_from_source for state in states])
    sigmas = np.array([state.residuals.sigma if state.residuals else voxel_size for state in states])
    tolerance = max(
        SIGMA_TOLERANCE * float(np.median(sigmas)), SPACING_TOLERANCE * min(source.spacing, reference.spacing)
    )

    def count_both_directions(transform: Floats) -> Floats:
        forward = DirectedComparison(source, reference, transform, tolerance)
        backward = DirectedComparison(reference, source, invert_transform(transform), tolerance)
        return np.add(forward.count_contradictions(), backward.count_contradictions())

    violation_counts, overlap_counts = np.transpose(executor.map(count_both_directions, transforms))
    overlaps = overlap_counts / (len(source.test_points) + len(reference.test_points))
    if source.has_unique_sensor and reference.has_unique_sensor:
        source_sensors = transform_points(transforms, source.viewpoint.positions)[:, 0]
        (reference_sensor,) = reference.viewpoint.positions
        is_opposed = [
            are_sensors_opposed(state.residuals, source_sensor, reference_sensor)
            for state, source_sensor in zip(states, source_sensors, strict=True)
        ]
        violation_counts = np.where(is_opposed, overlap_counts, violation_counts)
        # Where the sensors coincide, so do their scan patterns, such as a LiDAR's rings. That overlap is no evidence.
        is_coincident = np.linalg.norm(source_sensors - reference_sensor, axis=1) < COINCIDENT_DISTANCE * voxel_size
        if (is_independent := ~is_coincident & ~np.array(is_opposed)).any():
            overlaps = np.minimum(overlaps, overlaps[is_independent].max())
    return transforms, DetailedFits(sigmas / voxel_size, overlaps, violation_counts)


def are_sensors_opposed(residuals: PlaneResiduals | None, source_sensor: Floats, reference_sensor: Floats) -> bool:
    """Whether the sensors are on opposite sides of the overlapping surface, as when one scan is upside down."""
    if residuals is None:
        return False
    is_inlier = residuals.weights > np.quantile(residuals.weights, 0.9) / 100
    points, normals = residuals.points[is_inlier], residuals.normals[is_inlier]
    if len(points) < 3:
        return False
    variances, axes = np.linalg.eigh(np.cov(points.T))
    if (
        variances[0] < MAX_PLANAR_VARIANCE_RATIO * variances[1]
    ):  # local normals are unreliable on a LiDAR's ground rings
        normals = axes[:, 0]
    cosines = [
        np.vecdot(compute_directions(points, sensor)[0], normals) for sensor in (source_sensor, reference_sensor)
    ]
    is_informative = (np.abs(cosines) > MIN_INCIDENCE_COSINE).all(0)
    return bool((is_informative & (cosines[0] * cosines[1] < 0)).sum() > MIN_OPPOSED_FRACTION * is_informative.sum())
