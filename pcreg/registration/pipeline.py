"""Pairwise registration, from a normalized pair to an `Alignment`."""

from pcreg.arrays import Floats
from pcreg.geometry.transforms import get_scale_factor
from pcreg.registration.hypotheses.rpmnet import run_rpmnet
from pcreg.registration.problem import RegistrationProblem
from pcreg.registration.refinement.refiners import FitMetrics
from pcreg.registration.result import Alignment, Verdict
from pcreg.registration.scale import estimate_scale_factor
from pcreg.registration.search import SearchResult, search_with_exterior_fallback
from pcreg.registration.units import check_vertical_units, detect_unit_mismatch
from pcreg.registration.verification.checks import check_refinement_drift, check_scale_observability
from pcreg.registration.verification.classification import Assessment, Finding, classify_registration


def register_pair(problem: RegistrationProblem) -> Alignment:
    if problem.config.estimate_scale:
        problem = problem.scale_source(estimate_scale_factor(problem))
    search = search_with_exterior_fallback(problem)
    reference_from_source, metrics = refine_selection(search)
    findings = [*search.findings, *check_result(search, reference_from_source)]
    assessment = classify_registration(search.probability, findings)
    return make_alignment(search, reference_from_source, metrics, assessment)


def refine_selection(search: SearchResult) -> tuple[Floats, FitMetrics]:
    """The transform to return, refined at full resolution unless `icp` is off, and its fit."""
    inputs, use_icp = search.scored.inputs, search.problem.config.icp
    unrefined = search.scored.hypotheses.unrefined_reference_from_source[search.selection.origin_index]
    reference_from_source = search.reference_from_source if use_icp else unrefined
    refiner = search.plan.refiner(search.problem, (inputs.source, inputs.reference), reference_from_source)
    if use_icp:
        is_degenerate = search.assessment.finding.degeneracy is not None
        reference_from_source = refiner.refine_transform(reference_from_source, is_degenerate)
    return reference_from_source, refiner.compute_metrics(reference_from_source)


def check_result(search: SearchResult, reference_from_source: Floats) -> list[Finding]:
    """Test an accepted pose further, or look for the cause of a rejection."""
    problem, index = search.problem, search.selection.hypothesis_index
    if search.assessment.verdict is not Verdict.ALIGNED:
        has_known_scale = problem.config.estimate_scale or problem.pair.has_explicit_units
        return check_vertical_units(problem.pair) or ([] if has_known_scale else detect_unit_mismatch(search))
    scale_findings = check_scale_observability(search.scored, index) if problem.config.estimate_scale else []
    return [*check_refinement_drift(search.scored, index, reference_from_source), *scale_findings]


def make_alignment(
    search: SearchResult, reference_from_source: Floats, metrics: FitMetrics, assessment: Assessment
) -> Alignment:
    """Convert the result to input coordinates. The caller sets `seconds`."""
    problem, pair, inputs = search.problem, search.problem.pair, search.scored.inputs
    method, history = search.scored.hypotheses.origins[search.selection.origin_index]
    if problem.config.inliers and history is None:
        (history,) = run_rpmnet(problem, (inputs.source, inputs.reference), [reference_from_source])
    transform, degeneracy = pair.denormalize_transform(reference_from_source), assessment.finding.degeneracy
    free_directions = (
        degeneracy.list_free_motions(pair.length_unit, pair.prepared_reference.center) if degeneracy else ()
    )
    return Alignment(
        transform=transform,
        scale=float(get_scale_factor(transform))
        if problem.config.estimate_scale
        else pair.prepared_source.scale_factor,
        verdict=assessment.verdict,
        reason=assessment.reason,
        confidence=assessment.confidence,
        rivals=tuple(map(pair.denormalize_transform, assessment.finding.alternatives)),
        free_directions=free_directions,
        overlap=metrics.source_overlap,
        reference_overlap=metrics.reference_overlap,
        rmse=metrics.rmse and metrics.rmse * pair.length_unit,
        method=method,
        voxel=inputs.source.voxel_size * pair.length_unit,
        seconds=0.0,
        inliers=history,
    )
