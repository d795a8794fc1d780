"""Selection of one hypothesis by index."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pcreg.geometry.transforms import compute_pose_rmse
from pcreg.registration.hypotheses.initial import MIN_INITIAL_OVERLAP, NEAR_DISTANCE
from pcreg.registration.verification.posterior import (
    MAX_ALTERNATIVE_COUNT,
    MIN_WIDE_OVERLAP,
    Posterior,
    PosteriorShape,
    analyze_posterior,
)
from pcreg.registration.verification.scoring import (
    MIN_ALIGNED_LOGIT,
    ScoredHypotheses,
    has_comparable_fit,
    has_comparable_residual,
)

MAX_INITIAL_VIOLATION_RATIO = 0.06  # a wide initial fit with fewer violations is kept whatever its logit
MAX_INITIAL_LOGIT_DEFICIT = 5.0  # an initial fit this far below the best is as wrong as any other hypothesis

type Reranker = Callable[[ScoredHypotheses], int]


class Selection(NamedTuple):
    hypothesis_index: int
    origin_index: int  # the hypothesis of the same cluster whose method and unrefined transform are reported
    probability: float
    alternative_indices: tuple[int, ...]  # the other poses that fit about as well, if the posterior has a mode
    posterior: Posterior


def select_hypothesis(scored: ScoredHypotheses, reranker: Reranker | None) -> Selection:
    """In order of precedence: a nearly aligned initial transform that fits, the reranker's choice, the posterior's."""
    posterior = analyze_posterior(scored)
    ranked_index = posterior.hypothesis_index
    if reranker and posterior.shape is not PosteriorShape.DEGENERATE:
        ranked_index = reranker(scored)
    is_reranked = not scored.is_same_cluster[ranked_index, posterior.hypothesis_index]
    is_unique = posterior.shape.has_unique_mode and not is_reranked
    ranked_index = posterior.hypothesis_index if is_unique else ranked_index
    initial_index = find_initial_fit(scored, ranked_index, posterior.shape, is_unique)

    index, alternatives = ranked_index, posterior.alternative_indices
    probability = min(posterior.probability, scored.probabilities[ranked_index] if is_reranked else 1)
    if is_reranked:
        alternatives = prepend_alternative(scored, ranked_index, posterior.hypothesis_index, alternatives)
    if initial_index is not None:
        index, alternatives = initial_index, prepend_alternative(scored, initial_index, ranked_index, alternatives)
        equal_probability = 1 / (len(alternatives) + 1)
        probability = equal_probability if posterior.shape.has_mode else min(probability, scored.probabilities[index])
    origin_index = find_origin(scored, index) if initial_index is None else index
    return Selection(index, origin_index, float(probability), alternatives, posterior)


def prepend_alternative(
    scored: ScoredHypotheses, index: int, displaced_index: int, alternatives: tuple[int, ...]
) -> tuple[int, ...]:
    """The alternatives of hypothesis `index`, which takes precedence over `displaced_index`."""
    remaining = [alternative for alternative in alternatives if not scored.is_same_cluster[alternative, index]]
    return (displaced_index, *remaining)[:MAX_ALTERNATIVE_COUNT]


def find_origin(scored: ScoredHypotheses, index: int) -> int:
    """The eligible hypothesis in the cluster whose unrefined transform is nearest to hypothesis `index`."""
    unrefined = scored.hypotheses.unrefined_reference_from_source
    distances = compute_pose_rmse(unrefined, scored.transforms[index], scored.inputs.source.points)
    return int(np.where(scored.is_eligible & scored.is_same_cluster[index], distances, np.inf).argmin())


def find_initial_fit(scored: ScoredHypotheses, best_index: int, shape: PosteriorShape, is_unique: bool) -> int | None:
    """A hypothesis near the initial transform that fits as well as `best_index`, which lies elsewhere.

    A larger overlap alone, as one period further along a staircase, is no reason to leave the initial transform.
    """
    pair, features = scored.inputs.problem.pair, scored.features
    is_near = scored.compute_distances(pair.initial_transform) < NEAR_DISTANCE
    is_near &= (features.max_overlap > MIN_INITIAL_OVERLAP) & scored.is_eligible & ~scored.is_rejected
    if scored.detailed_fits is not None and shape.has_mode:
        is_near &= ~scored.detailed_fits.is_refuted
    if not is_near.any() or is_near[best_index]:
        return None
    index = scored.find_best(is_near)
    if scored.is_same_cluster[index, best_index]:
        return None

    logit, is_comparable = scored.logits[index], has_comparable_fit(features, best_index)[index]
    if not shape.has_mode:
        is_competitive = is_comparable and logit > scored.logits[best_index] - MAX_INITIAL_LOGIT_DEFICIT
        return index if is_competitive or pair.has_explicit_initial_transform else None
    if shape is PosteriorShape.DEGENERATE:
        return index if is_comparable else None
    min_logit = MIN_ALIGNED_LOGIT if is_unique and not pair.has_explicit_initial_transform else 0
    is_wide_clean_fit = (
        features.min_overlap[index] > MIN_WIDE_OVERLAP
        and has_comparable_residual(features, best_index)[index]
        and features.violation_ratio[index] < MAX_INITIAL_VIOLATION_RATIO
    )
    is_fit = (is_comparable and logit > min_logit) or is_wide_clean_fit
    return index if is_fit and not features.information_matrices[index].is_degenerate else None
