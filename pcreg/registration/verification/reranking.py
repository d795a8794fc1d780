"""Reranking of a sparse pair's hypotheses by their EM-ICP fit.

The verifier favors overlap, and two crops of a table overlap most when one is flipped. The reranker favors a high
inlier probability within the overlap instead.
"""

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.geometry.transforms import compute_rotation_degrees, invert_transform
from pcreg.registration.hypotheses.types import suppress_duplicate_poses
from pcreg.registration.refinement.soft import SOFT_SCHEDULE, SoftMatcher
from pcreg.registration.verification.scoring import ScoredHypotheses

CANDIDATE_COUNT = 6  # hypotheses that are refined before the final comparison
MIN_CANDIDATE_DISTANCE = 1.5  # in voxels
ICP_ITERATIONS = 5
LOGIT_WEIGHT, INLIER_PROBABILITY_WEIGHT, LOG_OVERLAP_WEIGHT = 1 / 8, 40, 2
# Fits are equal if their inlier probabilities differ by no more than sampling noise (up to 0.005 between the exactly
# symmetric poses of whole shapes, and more for crops), and their overlaps are of the same order.
INLIER_PROBABILITY_TOLERANCE, MIN_EQUAL_OVERLAP_RATIO = 0.01, 0.5
ROTATION_TOLERANCE = 10  # degrees; equal fits that differ by less are ranked by score


def rerank_sparse_hypotheses(scored: ScoredHypotheses) -> int:
    """The index of the best eligible hypothesis; among equal fits, of the one that rotates the source least."""
    problem, source = scored.inputs.problem, scored.inputs.source
    matcher = SoftMatcher(problem.pair)
    degrees = compute_rotation_degrees(scored.transforms @ invert_transform(problem.pair.initial_transform))

    def rank_hypotheses(indices: Indices, iteration_count: int) -> Indices:
        schedule = SOFT_SCHEDULE._replace(max_iterations=iteration_count)
        fits = problem.executor.map(
            lambda transform: matcher.evaluate_fit(matcher.refine_transform(transform, problem.constraint, schedule)),
            scored.transforms[indices],
        )
        overlaps, inlier_probabilities = np.transpose(fits)
        return indices[sort_fits(scored.logits[indices], overlaps, inlier_probabilities, degrees[indices])]

    indices = rank_hypotheses(np.flatnonzero(scored.is_eligible), 0)
    min_distance = MIN_CANDIDATE_DISTANCE * source.voxel_size
    distinct = suppress_duplicate_poses(scored.transforms[indices], source.points, min_distance, CANDIDATE_COUNT)
    # The verifier's best is always a candidate, even beside a near-duplicate.
    return int(rank_hypotheses(indices[np.union1d(distinct, scored.logits[indices].argmax())], ICP_ITERATIONS)[0])


def sort_fits(logits: Floats, overlaps: Floats, inlier_probabilities: Floats, degrees: Floats) -> Indices:
    """The order by descending score, except that the least rotated of the fits that equal the best come first."""
    scores = LOGIT_WEIGHT * logits + INLIER_PROBABILITY_WEIGHT * inlier_probabilities
    scores += LOG_OVERLAP_WEIGHT * np.log(overlaps + 0.01)
    best_index = scores.argmax()
    is_equal = inlier_probabilities >= inlier_probabilities[best_index] - INLIER_PROBABILITY_TOLERANCE
    is_equal &= overlaps >= MIN_EQUAL_OVERLAP_RATIO * overlaps[best_index]
    is_preferred = is_equal & (degrees <= degrees[is_equal].min() + ROTATION_TOLERANCE)
    return np.lexsort((-scores, ~is_preferred))
