"""The coarse-to-fine hypothesis search."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pcreg.arrays import Floats
from pcreg.options import DEFAULT_POINT_COUNT, MAX_POINT_COUNT
from pcreg.registration.hypotheses.consensus import generate_consensus_hypotheses
from pcreg.registration.hypotheses.generation import generate_hypotheses, make_hypothesis_inputs
from pcreg.registration.hypotheses.types import CLUSTER_RADIUS, NO_HYPOTHESES, HypothesisGenerator, HypothesisSet
from pcreg.registration.levels import FINE_LEVEL, SearchLevel
from pcreg.registration.plan import SearchPlan, select_search_plan
from pcreg.registration.problem import RegistrationProblem
from pcreg.registration.result import Verdict
from pcreg.registration.verification.checks import check_selection
from pcreg.registration.verification.classification import Assessment, Finding, classify_registration
from pcreg.registration.verification.repeats import compare_repeats, needs_detailed_comparison
from pcreg.registration.verification.scoring import ScoredHypotheses, score_hypotheses
from pcreg.registration.verification.selection import Selection, select_hypothesis
from pcreg.registration.verification.verifier import VerifierWeights

MAX_VERIFIED_POINT_COUNT = round(FINE_LEVEL.point_count_factor * DEFAULT_POINT_COUNT)  # the verifier's training range
MIN_RETAINED_CONFIDENCE = 0.5


@dataclass(frozen=True, eq=False)
class SearchResult:
    plan: SearchPlan
    scored: ScoredHypotheses
    selection: Selection
    probability: float
    findings: Sequence[Finding]

    @property
    def problem(self) -> RegistrationProblem:
        return self.scored.inputs.problem

    @property
    def reference_from_source(self) -> Floats:
        return self.scored.transforms[self.selection.hypothesis_index]

    @property
    def assessment(self) -> Assessment:
        """The classification from the search's findings alone."""
        return classify_registration(self.probability, self.findings)

    def is_conclusive(self, level: SearchLevel) -> bool:
        assessment = self.assessment
        return assessment.verdict is Verdict.ALIGNED and assessment.confidence >= level.early_exit_confidence


def search_hypotheses(problem: RegistrationProblem, levels: tuple[SearchLevel, ...] = ()) -> SearchResult:
    """Run the plan's stages until one is conclusive. `levels` replaces the default levels."""
    plan, retained, previous, has_repeats = select_search_plan(problem, levels), NO_HYPOTHESES, None, False
    for stage in plan.stages:
        is_last = stage is plan.stages[-1]
        if has_repeats and not is_last:
            continue
        was_ambiguous = previous is not None and previous.assessment.verdict is Verdict.AMBIGUOUS
        generators = stage.generators_after_ambiguity if was_ambiguous and not has_repeats else stage.generators
        scored = evaluate_level(problem, stage.level, generators, retained, plan.verifier)
        has_repeats = has_repeats or (
            plan.resolves_repeats and needs_detailed_comparison(scored, plan.verifier, is_last)
        )
        if has_repeats and is_last:
            scored = compare_repeats(scored, plan.verifier)
        selection = select_hypothesis(scored, stage.reranker)
        result = SearchResult(plan, scored, selection, selection.probability, check_selection(scored, selection))
        if not has_repeats:
            if result.is_conclusive(stage.level):
                return result
            if previous is not None and plan.retains_acceptance and confirms_acceptance(previous, result):
                result = replace(result, probability=previous.probability, findings=previous.findings)
        retained, previous = scored.select_retained_hypotheses(), result
    return result


def evaluate_level(
    problem: RegistrationProblem,
    level: SearchLevel,
    generators: Sequence[HypothesisGenerator],
    retained: HypothesisSet,
    verifier: VerifierWeights,
) -> ScoredHypotheses:
    """Extract features, match them, generate hypotheses and score them."""
    point_count = min(round(level.point_count_factor * problem.config.points), MAX_POINT_COUNT)
    if point_count > MAX_VERIFIED_POINT_COUNT:  # match at the requested density too, but verify at the trained one
        dense_inputs = make_hypothesis_inputs(problem, level, point_count)
        retained = generate_hypotheses(dense_inputs, [generate_consensus_hypotheses], retained)
    inputs = make_hypothesis_inputs(problem, level, min(point_count, MAX_VERIFIED_POINT_COUNT))
    return score_hypotheses(generate_hypotheses(inputs, generators, retained), inputs, verifier)


def confirms_acceptance(previous: SearchResult, current: SearchResult) -> bool:
    """Whether a finer level selects an accepted pose again, finds no alternative, and rates it as likely.

    Finer levels give real scans lower probabilities, because slight non-rigid distortions become visible.
    """
    assessment = current.assessment
    is_likely = assessment.verdict is Verdict.FAILED and assessment.confidence > MIN_RETAINED_CONFIDENCE
    distance = current.scored.compute_distances(previous.reference_from_source)[current.selection.hypothesis_index]
    return previous.assessment.verdict is Verdict.ALIGNED and is_likely and distance <= CLUSTER_RADIUS


def search_with_exterior_fallback(problem: RegistrationProblem) -> SearchResult:
    """If the search fails, retry without the interior surfaces of CAD models, which no external scan contains.

    The first search keeps them, for scans taken inside a room or a housing.
    """
    result, pair = search_hypotheses(problem), problem.pair
    if result.assessment.verdict is not Verdict.FAILED:
        return result
    source, reference = (cloud.prepared.remove_hidden_points(problem.config.seed) for cloud in pair.clouds)
    if (source, reference) == (pair.prepared_source, pair.prepared_reference):
        return result
    retry = search_hypotheses(
        replace(problem, pair=replace(pair, prepared_source=source, prepared_reference=reference))
    )
    return result if retry.assessment.verdict is Verdict.FAILED else retry
