"""Checks on the selected hypothesis. Each returns findings, and none decides a verdict."""

from pcreg.arrays import Floats
from pcreg.geometry.transforms import compute_rotation_degrees, invert_transform
from pcreg.registration.verification.classification import MIN_ALIGNED_CONFIDENCE, Finding, ReasonCode
from pcreg.registration.verification.degeneracy import is_scale_observable
from pcreg.registration.verification.features import find_parallel_neighbors
from pcreg.registration.verification.posterior import PosteriorShape
from pcreg.registration.verification.scoring import ScoredHypotheses
from pcreg.registration.verification.selection import Selection

MIN_WEAK_PROBABILITY = 0.5
MIN_REPORTED_DEGREES = 5
# The RMS distance in voxels between the returned and the verified transform, within which the verification holds.
MAX_REFINED_DRIFT, MAX_UNREFINED_DRIFT = 1.5, 0.75


def check_selection(scored: ScoredHypotheses, selection: Selection) -> list[Finding]:
    findings = [check_posterior(scored, selection)]
    if scored.is_opposed[selection.hypothesis_index] and selection.posterior.shape.has_mode:
        findings.append(Finding(ReasonCode.OPPOSED_NORMALS))
    return findings


def check_posterior(scored: ScoredHypotheses, selection: Selection) -> Finding:
    match selection.posterior.shape:
        case PosteriorShape.UNINFORMATIVE:
            return Finding(ReasonCode.UNINFORMATIVE_OVERLAP)
        case PosteriorShape.DIFFUSE if scored.probabilities.max() >= MIN_ALIGNED_CONFIDENCE:
            return Finding(ReasonCode.METHOD_MISSED, {"method": scored.inputs.problem.config.method})
        case PosteriorShape.DIFFUSE:
            is_likely = selection.posterior.probability > MIN_WEAK_PROBABILITY
            return Finding(ReasonCode.WEAK_EVIDENCE if is_likely else ReasonCode.NO_MATCH)
        case PosteriorShape.DEGENERATE:
            return Finding(
                ReasonCode.DEGENERATE, degeneracy=scored.features.information_matrices[selection.hypothesis_index]
            )
        case _ if selection.alternative_indices:
            alternatives = scored.transforms[list(selection.alternative_indices)]
            return make_alternatives_finding(scored.transforms[selection.hypothesis_index], list(alternatives))
        case PosteriorShape.CONSTRAINED:
            return Finding(ReasonCode.CONSTRAINED_FIT)
        case PosteriorShape.UNREFUTED:
            return Finding(ReasonCode.UNREFUTED_FIT)
        case _:
            return Finding(ReasonCode.UNIQUE_FIT)


def make_alternatives_finding(reference_from_source: Floats, alternatives: list[Floats]) -> Finding:
    degrees = float(compute_rotation_degrees(alternatives[0] @ invert_transform(reference_from_source)))
    code = ReasonCode.ROTATED_ALTERNATIVE if degrees > MIN_REPORTED_DEGREES else ReasonCode.TRANSLATED_ALTERNATIVE
    return Finding(code, {"degrees": degrees}, alternatives)


def check_refinement_drift(scored: ScoredHypotheses, index: int, reference_from_source: Floats) -> list[Finding]:
    """Verification holds only near the transform that was verified."""
    drift = scored.compute_distances(reference_from_source)[index]
    if not scored.inputs.problem.config.icp:
        return [Finding(ReasonCode.UNREFINED_DRIFT)] if drift >= MAX_UNREFINED_DRIFT else []
    alternatives = [scored.transforms[index]]
    return [Finding(ReasonCode.REFINEMENT_DRIFT, alternatives=alternatives)] if drift >= MAX_REFINED_DRIFT else []


def check_scale_observability(scored: ScoredHypotheses, index: int) -> list[Finding]:
    inliers = find_parallel_neighbors(scored.transforms[index], scored.inputs.source, scored.inputs.reference)
    return [] if is_scale_observable(inliers) else [Finding(ReasonCode.UNOBSERVABLE_SCALE)]
