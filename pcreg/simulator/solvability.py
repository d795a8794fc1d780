"""Labeling whether the scans of a simulated pair determine its transform."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats, Indices, Mask
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.sampling import sample_strided_points
from pcreg.geometry.transforms import invert_transform, transform_points
from pcreg.simulator.scan_setup import ScanSetup
from pcreg.simulator.sensor_models import Capture
from pcreg.simulator.sensors import Scanner, normalize_directions

OVERLAP_RADIUS = 0.04  # relative to the smaller RMS radius of the scans
OVERLAP_SAMPLE_COUNT, FEATURE_SAMPLE_COUNT = 300, 300
MIN_OVERLAP = 0.25
MIN_RELATIVE_ALTERNATIVE_OVERLAP = 0.5  # alternatives with less of the true overlap need not be refuted
MIN_EIGENVALUE = 1e-3  # of the normalized point-to-plane information matrix
MIN_VIOLATION_COUNT = 10
RAY_NEIGHBOR_COUNT = 4
MIN_VIOLATION_DEPTH = 2  # in ray spacings at the point's range
PLANAR_DOF_INDICES = [2, 3, 4]  # rotation about z, translation along x and y


class Solvability(StrEnum):
    SOLVABLE = "solvable"  # the scans constrain the transform and refute every competitive alternative
    UNDECIDABLE = "undecidable"  # an alternative transform explains the scans exactly as well
    MARGINAL = "marginal"  # neither is established


class PairAnalysis(NamedTuple):
    solvability: Solvability
    overlap: float
    alternative_indices: Indices  # the competitive symmetries of the setup, by decreasing overlap
    violation_counts: Indices  # per alternative


def analyze_pair(
    setup: ScanSetup, scanners: Sequence[Scanner], captures: Sequence[Capture], extra_masks: Sequence[Mask]
) -> PairAnalysis:
    """Label the first two captures. `extra_masks` marks their points on the setup's extra meshes."""
    source, reference = captures
    source_tree, reference_tree = (KdTree(capture.points) for capture in captures)
    radius = OVERLAP_RADIUS * min(float(np.linalg.norm(capture.points.std(0))) for capture in captures)
    transforms = np.concatenate([np.eye(4)[None], setup.symmetries])
    overlaps = np.maximum(
        compute_overlaps(transforms, source.points, reference_tree, radius),
        compute_overlaps(invert_transform(transforms), reference.points, source_tree, radius),
    )
    indices = np.argsort(-overlaps[1:], stable=True)
    indices = indices[overlaps[1:][indices] >= MIN_RELATIVE_ALTERNATIVE_OVERLAP * overlaps[0]]
    alternatives = setup.symmetries[indices]
    violation_counts = count_violations(alternatives, source.points[extra_masks[0]], reference, scanners[1])
    violation_counts += count_violations(
        invert_transform(alternatives), reference.points[extra_masks[1]], source, scanners[0]
    )

    # Changed geometry cannot constrain the transform.
    is_shared = np.isfinite(reference_tree.query_nearest(source.points, radius)[0]) & ~extra_masks[0]
    if len(setup.symmetries) and not any(mask.any() for mask in extra_masks):
        solvability = Solvability.UNDECIDABLE
    elif (
        overlaps[0] >= MIN_OVERLAP
        and (violation_counts >= MIN_VIOLATION_COUNT).all()
        and is_constrained(source.points[is_shared], source.normals[is_shared], setup.is_planar)
    ):
        solvability = Solvability.SOLVABLE
    else:
        solvability = Solvability.MARGINAL
    return PairAnalysis(solvability, float(overlaps[0]), indices, violation_counts)


def compute_overlaps(transforms: Floats, points: Floats, target: KdTree, radius: float) -> Floats:
    queries = transform_points(transforms, sample_strided_points(points, OVERLAP_SAMPLE_COUNT))
    return np.asarray(np.isfinite(target.query_nearest(queries, radius)[0]).mean(1))


def is_constrained(points: Floats, normals: Floats, is_planar: bool) -> bool:
    """Return whether point-to-plane residuals at these points constrain all degrees of freedom."""
    if len(points) < OVERLAP_SAMPLE_COUNT // 3:
        return False
    offsets = (points - points.mean(0)) / np.linalg.norm(points.std(0))
    jacobian = np.column_stack([np.cross(offsets, normals), normals])
    jacobian = jacobian[:, PLANAR_DOF_INDICES] if is_planar else jacobian
    return bool(np.linalg.eigvalsh(jacobian.T @ jacobian / len(points))[0] >= MIN_EIGENVALUE)


def count_violations(transforms: Floats, feature_points: Floats, capture: Capture, scanner: Scanner) -> Indices:
    """Count, per transform, the feature points that it moves into space that `capture` measured as empty.

    A point counts only if the line of sight to it is clear and the returns next to it are all well behind it. So a
    feature in front of the sky, or one that falls between the rays, refutes nothing.
    """
    if not (len(transforms) and len(feature_points)):
        return np.zeros(len(transforms), int)
    points = transform_points(transforms, sample_strided_points(feature_points, FEATURE_SAMPLE_COUNT)).reshape(-1, 3)
    is_violation = np.zeros(len(points), bool)
    for sensor_index, sensor in enumerate(capture.sensors):
        returns = capture.points[capture.sensor_indices == sensor_index] - sensor.position
        offsets = points - sensor.position
        angles, neighbors = KdTree(normalize_directions(returns)).query_knn(
            normalize_directions(offsets), RAY_NEIGHBOR_COUNT
        )
        ranges = np.linalg.norm(offsets, axis=1)
        margins = MIN_VIOLATION_DEPTH * sensor.angular_step * ranges + 3 * sensor.noise_sigma
        is_violation |= (
            (angles[:, -1] < 1.5 * sensor.angular_step)
            & (np.linalg.norm(returns, axis=1)[neighbors].min(1) > ranges + margins)
            & scanner.compute_visibility(sensor.position, points)
        )
    return np.asarray(is_violation.reshape(len(transforms), -1).sum(1))
