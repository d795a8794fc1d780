"""Detection and enumeration of the poses that fit a symmetric or periodic scene.

On such a scene the pose that puts one sensor on the other overlaps best, because the shadows then coincide, and the
feature that decides between the repeats can be smaller than a voxel.
"""

from dataclasses import replace

import numpy as np

from pcreg.arrays import Floats, Indices, Mask
from pcreg.options import Method
from pcreg.registration.hypotheses.generation import generate_hypotheses
from pcreg.registration.hypotheses.initial import NEAR_DISTANCE
from pcreg.registration.hypotheses.repeats import (
    compose_repeats,
    generate_repeat_hypotheses,
    rank_by_curved_overlap,
    sweep_direction,
)
from pcreg.registration.hypotheses.types import (
    CLUSTER_RADIUS,
    NO_HYPOTHESES,
    HypothesisSet,
    concatenate_hypotheses,
    make_hypotheses,
    suppress_duplicate_poses,
)
from pcreg.registration.levels import REPEAT_LEVEL, REPEAT_PROBE_LEVEL
from pcreg.registration.verification.refutation import evaluate_detailed_fits, is_precise_fit
from pcreg.registration.verification.scoring import (
    MIN_ALIGNED_LOGIT,
    ScoredHypotheses,
    has_comparable_residual,
    score_hypotheses,
)
from pcreg.registration.verification.verifier import VerifierWeights

# Detection. Overlap ratios and logit deficits are relative to the best hypothesis.
MIN_OVERLAP, MIN_LOGIT = 0.25, -4.0  # of the best hypothesis; a worse one is no evidence of a repeat
MIN_EXPLICIT_OVERLAP = 0.15  # of a transform given as `init`
MIN_REPEAT_OVERLAP_RATIO = 0.6
MAX_CLEAN_VIOLATION_RATIO = 0.12
MAX_CLEAN_LOGIT_DEFICIT, MAX_LOGIT_DEFICIT = 7.0, 2.0
MAX_PROBED_VIOLATION_RATIO = 0.25  # of the best hypothesis; natural scenes mostly have more, and skip the probe
PROBE_PEAK_COUNT, MIN_PROBE_SUPPORT = 3, 0.15
MAX_EXACT_VIOLATION_RATIO = 0.03
# Enumeration.
PEAK_COUNT = 6
MIN_CANDIDATE_OVERLAP_RATIO, MAX_CANDIDATE_LOGIT_DEFICIT = 0.2, 10.0
COMPOSED_POSE_COUNT = 5
SWEEP_STEP = 0.75  # in voxels
NEARBY_OFFSETS = np.array([-4.5, -3, -1.5, 1.5, 3, 4.5])  # in voxels; a scan pattern can hide a pose this near
DERIVED_HYPOTHESIS_COUNT = 20
MAX_CANDIDATE_COUNT = 28
PRECISE_CLUSTER_RADIUS = 1.0  # in voxels


def needs_detailed_comparison(scored: ScoredHypotheses, verifier: VerifierWeights, is_last_level: bool) -> bool:
    """Only precise scans qualify: on noisy ones, contradictions rank poses worse than the verifier does."""
    best_transform = scored.transforms[scored.order[0]]
    return is_verifier_insufficient(scored, verifier, is_last_level) and is_precise_fit(best_transform, scored.inputs)


def is_verifier_insufficient(scored: ScoredHypotheses, verifier: VerifierWeights, is_last_level: bool) -> bool:
    """Whether the best hypothesis displaces an initial fit, has a repeat, or is exact but has a low logit."""
    best_index, features = scored.order[0], scored.features
    if (find_initial_fits(scored) & ~scored.is_same_cluster[best_index]).any():
        return True
    if features.mean_overlap[best_index] < MIN_OVERLAP or scored.logits[best_index] < MIN_LOGIT:
        return False
    is_repeat = find_repeats(scored, best_index)
    if features.is_degenerate[is_repeat | scored.is_same_cluster[best_index]].all():
        return False
    if is_repeat.any():
        return True
    violation_ratio = features.violation_ratio[best_index]
    if is_last_level and violation_ratio < MAX_EXACT_VIOLATION_RATIO and scored.logits[best_index] < MIN_ALIGNED_LOGIT:
        return True
    if violation_ratio > MAX_PROBED_VIOLATION_RATIO or scored.probabilities[best_index] < 0.5:
        return False
    probes = generate_repeat_hypotheses(
        scored.inputs, scored.transforms[best_index], REPEAT_PROBE_LEVEL, PROBE_PEAK_COUNT, MIN_PROBE_SUPPORT
    )
    return bool(
        len(probes) and find_repeats(extend_hypotheses(scored, np.array([best_index]), probes, verifier), 0).any()
    )


def find_repeats(scored: ScoredHypotheses, index: int) -> Mask:
    """The hypotheses of other clusters that fit about as well as hypothesis `index`."""
    overlaps, violation_ratio = scored.features.mean_overlap, scored.features.violation_ratio
    max_deficits = np.where(violation_ratio < MAX_CLEAN_VIOLATION_RATIO, MAX_CLEAN_LOGIT_DEFICIT, MAX_LOGIT_DEFICIT)
    return (
        ~scored.is_same_cluster[index]
        & (overlaps > MIN_REPEAT_OVERLAP_RATIO * overlaps[index])
        & (scored.logits > scored.logits[index] - max_deficits)
        & has_comparable_residual(scored.features, index)
    )


def find_initial_fits(scored: ScoredHypotheses) -> Mask:
    """The hypotheses near the initial transform at which the scans lie on each other."""
    pair, features = scored.inputs.problem.pair, scored.features
    max_violation_ratio = 2 * features.violation_ratio[scored.order[0]] + MAX_CLEAN_VIOLATION_RATIO
    if pair.has_explicit_initial_transform:
        is_fit = (features.mean_overlap > MIN_EXPLICIT_OVERLAP) & (features.violation_ratio < 3 * max_violation_ratio)
    else:
        is_fit = (features.mean_overlap > MIN_OVERLAP) & (features.violation_ratio < max_violation_ratio)
        is_fit &= ~features.is_degenerate
    return is_fit & (scored.compute_distances(pair.initial_transform) < NEAR_DISTANCE)


def extend_hypotheses(
    scored: ScoredHypotheses, indices: Indices, hypotheses: HypothesisSet, verifier: VerifierWeights
) -> ScoredHypotheses:
    """Score the hypotheses at `indices`, followed by new ones after their coarse ICP."""
    new_hypotheses = generate_hypotheses(scored.inputs, [], hypotheses) if len(hypotheses) else NO_HYPOTHESES
    return score_hypotheses(
        concatenate_hypotheses([scored.hypotheses.select(indices), new_hypotheses]), scored.inputs, verifier
    )


def select_candidates(scored: ScoredHypotheses) -> Indices:
    """The distinct hypotheses that could be correct, by descending logit, and those that the options single out."""
    overlaps, best_index, source = scored.features.mean_overlap, scored.order[0], scored.inputs.source
    is_candidate = overlaps >= MIN_CANDIDATE_OVERLAP_RATIO * overlaps[best_index]
    is_candidate &= scored.logits > scored.logits[best_index] - MAX_CANDIDATE_LOGIT_DEFICIT
    indices = scored.order[is_candidate[scored.order]]
    min_distance = PRECISE_CLUSTER_RADIUS * source.voxel_size
    indices = indices[
        suppress_duplicate_poses(scored.transforms[indices], source.points, min_distance, MAX_CANDIDATE_COUNT)
    ]
    initial_distances = np.where(
        find_initial_fits(scored), scored.compute_distances(scored.inputs.problem.pair.initial_transform), np.inf
    )
    required = [
        scored.find_best(scored.is_eligible),
        *[initial_distances.argmin()] * bool(np.isfinite(initial_distances).any()),
    ]
    return np.array(list(dict.fromkeys([*indices, *required])))


def derive_poses(scored: ScoredHypotheses, indices: Indices) -> Floats:
    """New poses from compositions of the best candidates, and along the best one's weakest direction."""
    source, best = scored.inputs.source, scored.transforms[indices[0]]
    information = scored.features.information_matrices[indices[0]]
    motion = information.list_free_motions(1, np.zeros(3), min_count=1)[-1]
    offsets = np.arange(-np.pi * information.radius, np.pi * information.radius, SWEEP_STEP * source.voxel_size)
    swept = sweep_direction(best, motion, offsets, information.radius)
    poses = np.concatenate([compose_repeats(scored.transforms[indices[:COMPOSED_POSE_COUNT]]), swept])
    poses = np.concatenate([scored.transforms[indices], poses[rank_by_curved_overlap(poses, scored.inputs)]])
    distinct = suppress_duplicate_poses(
        poses, source.points, CLUSTER_RADIUS * source.voxel_size, len(indices) + DERIVED_HYPOTHESIS_COUNT
    )
    nearby = sweep_direction(best, motion, NEARBY_OFFSETS * source.voxel_size, information.radius)
    return np.concatenate([poses[distinct[distinct >= len(indices)]], nearby])


def compare_repeats(scored: ScoredHypotheses, verifier: VerifierWeights) -> ScoredHypotheses:
    """Enumerate the repeats of the best hypothesis, refine them at full resolution, and add their detailed fits."""
    inputs, indices = scored.inputs, select_candidates(scored)
    matched = generate_repeat_hypotheses(inputs, scored.transforms[indices[0]], REPEAT_LEVEL, PEAK_COUNT)
    scored = extend_hypotheses(scored, indices, matched, verifier)
    indices = select_candidates(scored)
    scored = extend_hypotheses(
        scored, indices, make_hypotheses(derive_poses(scored, indices), Method.GRAPHITE), verifier
    )
    candidates = scored.hypotheses.select(select_candidates(scored))
    if inputs.problem.pair.has_explicit_initial_transform:  # coarse ICP can drift along a weakly constrained direction
        initial = make_hypotheses(inputs.problem.pair.initial_transform[None], Method.ICP)
        candidates = concatenate_hypotheses([candidates, initial])
    transforms, fits = evaluate_detailed_fits(candidates.reference_from_source, inputs)
    scored = score_hypotheses(
        replace(candidates, reference_from_source=transforms), inputs, verifier, PRECISE_CLUSTER_RADIUS
    )
    return replace(scored, detailed_fits=fits)
