"""The shape of the posterior over poses, from the verifier's probabilities and the symmetry of the overlap."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Mask
from pcreg.registration.verification.classification import MIN_ALIGNED_CONFIDENCE, MIN_ALTERNATIVE_PROBABILITY
from pcreg.registration.verification.features import VerificationFeatures
from pcreg.registration.verification.refutation import DetailedFits
from pcreg.registration.verification.repeats import find_initial_fits
from pcreg.registration.verification.scoring import ScoredHypotheses, has_comparable_fit

MIN_MULTIMODAL_PROBABILITY = 0.8  # that one of the modes is correct
MIN_WIDE_OVERLAP, MIN_INLIER_COUNT = 0.5, 10  # of hypotheses that are compared for symmetry
MIN_EQUIVALENT_OVERLAP_RATIO = 0.95
MAX_CLEAN_VIOLATION_RATIO = 0.03
MIN_FULL_OVERLAP = 0.9
MAX_ALTERNATIVE_COUNT = 8
# An unrefuted hypothesis is an alternative if it has this fraction of the best one's overlap. Most scenes allow some
# degenerate fit, of a floor or a wall, so those need more.
MIN_REPEAT_OVERLAP_RATIO, MIN_DEGENERATE_OVERLAP_RATIO = 0.5, 0.85
MAX_LOGIT_DEFICIT = 8.0
MIN_PRECISE_LOGIT = -3.0


class PosteriorShape(Enum):
    UNIMODAL = auto()  # one pose has a probability of at least MIN_ALIGNED_CONFIDENCE
    CONSTRAINED = auto()  # less, but both whole clouds fit cleanly, and the lock excludes other poses
    UNREFUTED = auto()  # less, but one pose fits precisely at full resolution, and every other is refuted
    MULTIMODAL = auto()  # several poses are equivalent, or together hold most of the probability
    DEGENERATE = auto()  # a wide overlap fits along a continuum of poses
    UNINFORMATIVE = auto()  # the best overlap is degenerate, and too small or too inexact to identify the scene
    DIFFUSE = auto()  # no pose is probable enough

    @property
    def has_unique_mode(self) -> bool:
        return self in (PosteriorShape.UNIMODAL, PosteriorShape.CONSTRAINED, PosteriorShape.UNREFUTED)

    @property
    def has_mode(self) -> bool:
        return self not in (PosteriorShape.UNINFORMATIVE, PosteriorShape.DIFFUSE)


class Posterior(NamedTuple):
    shape: PosteriorShape
    hypothesis_index: int  # the best eligible hypothesis; among equivalent ones, the nearest to the initial transform
    probability: float
    alternative_indices: tuple[int, ...] = ()


def analyze_posterior(scored: ScoredHypotheses) -> Posterior:
    return analyze_scores(scored) if scored.detailed_fits is None else analyze_survivors(scored, scored.detailed_fits)


def analyze_survivors(scored: ScoredHypotheses, fits: DetailedFits) -> Posterior:
    """For a scene with repeats. The verifier favors overlap, so it only estimates whether any of them is correct."""
    is_degenerate, is_survivor = scored.features.is_degenerate, ~fits.is_refuted & ~scored.is_rejected
    if not (is_survivor & scored.is_eligible).any():
        return Posterior(PosteriorShape.DIFFUSE, scored.find_best(scored.is_eligible), 0.0)
    best_index = scored.find_best(is_survivor)
    min_overlaps = (
        np.where(is_degenerate, MIN_DEGENERATE_OVERLAP_RATIO, MIN_REPEAT_OVERLAP_RATIO) * fits.overlaps[best_index]
    )
    is_equivalent = (fits.overlaps >= min_overlaps) & (scored.logits > scored.logits[best_index] - MAX_LOGIT_DEFICIT)
    is_equivalent = is_survivor & (is_equivalent | find_initial_fits(scored))
    if not (is_equivalent & scored.is_eligible).any():
        return Posterior(PosteriorShape.DIFFUSE, scored.find_best(scored.is_eligible), 0.0)
    distances = scored.compute_distances(scored.inputs.problem.pair.initial_transform)
    index = int(np.where(is_equivalent & scored.is_eligible, distances, np.inf).argmin())
    alternatives = tuple(scored.find_alternatives(index, is_equivalent)[:MAX_ALTERNATIVE_COUNT])

    is_precise = fits.is_precise(best_index) and scored.logits[best_index] > MIN_PRECISE_LOGIT
    probability = min(float(scored.probabilities[scored.representatives].sum()), 1.0)
    if not is_precise and not find_initial_fits(scored)[index]:
        # The survivor has contradictions or large residuals itself, so it does not outrank the refuted hypotheses.
        index = scored.find_best(scored.is_eligible)
        alternatives = tuple(scored.find_alternatives(index, is_equivalent)[:MAX_ALTERNATIVE_COUNT])
    if not is_precise and probability < MIN_MULTIMODAL_PROBABILITY:
        return Posterior(PosteriorShape.DIFFUSE, index, probability / (len(alternatives) + 1))
    if is_degenerate[index] and (is_degenerate[best_index] or not alternatives):
        return Posterior(PosteriorShape.DEGENERATE, index, probability)
    if alternatives:
        return Posterior(PosteriorShape.MULTIMODAL, index, 1 / (len(alternatives) + 1), alternatives)
    if is_precise:
        return Posterior(PosteriorShape.UNREFUTED, index, probability)
    probability = min(float(scored.probabilities[index]), 1.0)
    return Posterior(
        PosteriorShape.UNIMODAL if probability >= MIN_ALIGNED_CONFIDENCE else PosteriorShape.DIFFUSE, index, probability
    )


def analyze_scores(scored: ScoredHypotheses) -> Posterior:
    best_index, probabilities = scored.find_best(scored.is_eligible), scored.probabilities
    probability = min(float(probabilities[best_index]), 1.0)
    is_degenerate = scored.features.information_matrices[best_index].is_degenerate
    is_equivalent = find_equivalent_hypotheses(scored, best_index)

    if is_equivalent.any() and (is_degenerate or len(scored.find_alternatives(best_index, is_equivalent))):
        distances = scored.compute_distances(scored.inputs.problem.pair.initial_transform)
        index = int(np.where(is_equivalent & scored.is_eligible, distances, np.inf).argmin())
        if is_degenerate:
            return Posterior(PosteriorShape.DEGENERATE, index, probability)
        alternatives = tuple(scored.find_alternatives(index, is_equivalent)[:MAX_ALTERNATIVE_COUNT]) or (best_index,)
        return Posterior(PosteriorShape.MULTIMODAL, index, 1 / (len(alternatives) + 1), alternatives)
    if is_degenerate:
        return Posterior(PosteriorShape.UNINFORMATIVE, best_index, probability)
    if probability >= MIN_ALIGNED_CONFIDENCE:
        return Posterior(PosteriorShape.UNIMODAL, best_index, probability)
    competitors = scored.find_alternatives(best_index, probabilities > MIN_ALTERNATIVE_PROBABILITY)
    total_probability = probability + probabilities[competitors].sum()
    if (
        len(competitors)
        and probability > MIN_ALTERNATIVE_PROBABILITY
        and total_probability > MIN_MULTIMODAL_PROBABILITY
    ):
        return Posterior(PosteriorShape.MULTIMODAL, best_index, probability, tuple(competitors))
    # The verifier was trained without locks, and gives low scores to shapes with a rotational symmetry.
    is_constrained = scored.inputs.problem.config.lock and is_full_clean_fit(scored.features, best_index)
    return Posterior(PosteriorShape.CONSTRAINED if is_constrained else PosteriorShape.DIFFUSE, best_index, probability)


def find_equivalent_hypotheses(scored: ScoredHypotheses, best_index: int) -> Mask:
    """The hypotheses that fit as well as the best. None do unless the fit is clean or probably correct."""
    features = scored.features
    is_degenerate = features.information_matrices[best_index].is_degenerate
    is_wide = features.max_overlap > MIN_WIDE_OVERLAP
    is_wide &= np.minimum(features.source.inlier_count, features.reference.inlier_count) >= MIN_INLIER_COUNT
    overlap = features.source.overlap + features.reference.overlap
    # Along a degenerate direction, a larger overlap is no evidence.
    has_equal_overlap = is_degenerate | (overlap > MIN_EQUIVALENT_OVERLAP_RATIO * overlap[best_index])
    is_equivalent = is_wide & has_equal_overlap & has_comparable_fit(features, best_index)
    is_clean = features.violation_ratio < MAX_CLEAN_VIOLATION_RATIO
    is_probable = scored.probabilities[scored.representatives].sum() > MIN_ALIGNED_CONFIDENCE
    # Among symmetric hypotheses, the best scored may be one that has not fully converged.
    is_credible = is_probable or is_clean[best_index] or (not is_degenerate and (is_clean & is_equivalent).sum() > 1)
    return (
        is_equivalent & (is_wide[best_index] and is_credible) & (scored.is_rejected == scored.is_rejected[best_index])
    )


def is_full_clean_fit(features: VerificationFeatures, index: int) -> bool:
    return bool(
        features.min_overlap[index] > MIN_FULL_OVERLAP and features.violation_ratio[index] < MAX_CLEAN_VIOLATION_RATIO
    )
