"""Hypotheses for the repeats of a symmetric or periodic surface.

Nearest-descriptor matching gives each point one correspondence, so the consensus solver finds only a few of the poses
that fit a gear or a corridor. Here each point is matched to several separate locations instead.
"""

from dataclasses import replace

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.features.matching import Correspondences
from pcreg.geometry.sampling import sample_strided_points
from pcreg.geometry.transforms import convert_rotation_vector, invert_transform, make_transform, transform_points
from pcreg.registration.hypotheses.consensus import compute_inlier_weights, generate_consensus_hypotheses
from pcreg.registration.hypotheses.types import CLUSTER_RADIUS, HypothesisInputs, HypothesisSet
from pcreg.registration.levels import SearchLevel
from pcreg.registration.result import FreeMotion

DISTINCTIVE_FRACTION = 0.6  # of the source points, by log partition; the others are mostly on planes
RANKING_SAMPLE_COUNT = 200


def generate_repeat_hypotheses(
    inputs: HypothesisInputs, reference_from_source: Floats, level: SearchLevel, peak_count: int, min_support: float = 0
) -> HypothesisSet:
    """Hypotheses other than `reference_from_source` whose inlier fraction is at least `min_support`."""
    correspondences = match_repeats(inputs, reference_from_source, level.correspondence_count // peak_count, peak_count)
    hypotheses = generate_consensus_hypotheses(inputs._replace(level=level, correspondences=correspondences))
    points = correspondences.get_points(inputs.source, inputs.reference)
    weights = compute_inlier_weights(hypotheses.reference_from_source, *points, inputs.source.voxel_size)
    return hypotheses.select(np.flatnonzero(peak_count * weights.mean(1) >= min_support))


def match_repeats(
    inputs: HypothesisInputs, reference_from_source: Floats, point_count: int, peak_count: int
) -> Correspondences:
    """For about `point_count` distinctive source points, the `peak_count` most similar separate locations of the
    reference, other than where `reference_from_source` puts them. The most similar come first."""
    _, _, source, reference, correspondences = inputs
    order = correspondences.source_log_partition.argsort()
    indices = sample_strided_points(order[: round(DISTINCTIVE_FRACTION * len(order)) + 1], point_count)
    similarities = source.descriptors[indices] @ reference.descriptors.T
    centers = transform_points(reference_from_source.astype(np.float32), source.points[indices])
    thresholds = (np.vecdot(reference.points, reference.points) - (CLUSTER_RADIUS * source.voxel_size) ** 2) / 2
    peaks, peak_similarities = [], []
    for _ in range(peak_count):
        similarities[centers @ reference.points.T - np.vecdot(centers, centers)[:, None] / 2 > thresholds] = -1
        peaks.append(similarities.argmax(1))
        peak_similarities.append(similarities[np.arange(len(indices)), peaks[-1]])
        centers = reference.points[peaks[-1]]
    order = np.argsort(-np.concatenate(peak_similarities), kind="stable")
    source_indices, reference_indices = np.tile(indices, peak_count)[order], np.concatenate(peaks)[order]
    return replace(correspondences, source_indices=source_indices, reference_indices=reference_indices)


def compose_repeats(reference_from_source: Floats) -> Floats:
    """The poses that follow if the motion between any two of the (k, 4, 4) poses is a symmetry of the scene."""
    symmetries = reference_from_source[:, None] @ invert_transform(reference_from_source)
    composed: Floats = symmetries[~np.eye(len(symmetries), dtype=bool)][:, None] @ reference_from_source
    return composed.reshape(-1, 4, 4)


def sweep_direction(reference_from_source: Floats, motion: FreeMotion, offsets: Floats, radius: float) -> Floats:
    """The poses at `offsets` along a motion. For a rotation, an offset is an arc length at `radius`."""
    direction, axis_point = np.array(motion.direction), np.array(motion.through)
    if motion.kind == "slide":
        rotations: Floats = np.broadcast_to(np.eye(3), (len(offsets), 3, 3))
        return make_transform(rotations, offsets[:, None] * direction) @ reference_from_source
    rotations = convert_rotation_vector(offsets[:, None] / radius * direction)
    return make_transform(rotations, axis_point - rotations @ axis_point) @ reference_from_source


def rank_by_curved_overlap(reference_from_source: Floats, inputs: HypothesisInputs) -> Indices:
    """Order (k, 4, 4) poses by how many of the source's edge points they put on similar edges of the reference."""
    source, reference = inputs.source, inputs.reference
    order = source.planes.surface_variation.argsort()
    indices = sample_strided_points(order[-(len(order) // 4 + 1) :], RANKING_SAMPLE_COUNT)
    points = transform_points(reference_from_source.astype(np.float32), source.points[indices])
    distances, nearest_indices = reference.tree.query_nearest(points, source.voxel_size)
    similarities = np.vecdot(source.descriptors[indices], reference.descriptors[nearest_indices]).clip(min=0)
    return np.argsort(-(np.isfinite(distances) * similarities**2).sum(1), kind="stable")
