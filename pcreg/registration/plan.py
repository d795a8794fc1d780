"""The search plan: the only code that distinguishes dense pairs, sparse pairs, CAD models and methods."""

from dataclasses import dataclass

from pcreg.options import Method
from pcreg.registration.hypotheses.consensus import generate_consensus_hypotheses
from pcreg.registration.hypotheses.initial import generate_icp_hypothesis, generate_initial_hypotheses
from pcreg.registration.hypotheses.rpmnet import generate_rpmnet_hypotheses
from pcreg.registration.hypotheses.types import HypothesisGenerator
from pcreg.registration.levels import BASE_LEVEL, COARSE_LEVEL, FINE_LEVEL, MEDIUM_LEVEL, SearchLevel
from pcreg.registration.problem import RegistrationProblem
from pcreg.registration.refinement.refiners import MeshRefiner, Refiner, SparseRefiner
from pcreg.registration.verification.reranking import rerank_sparse_hypotheses
from pcreg.registration.verification.selection import Reranker
from pcreg.registration.verification.verifier import VerifierWeights, load_verifier_weights


@dataclass(frozen=True)
class SearchStage:
    level: SearchLevel
    generators: tuple[HypothesisGenerator, ...]
    generators_after_ambiguity: tuple[HypothesisGenerator, ...]  # used instead if the previous stage was ambiguous
    reranker: Reranker | None


@dataclass(frozen=True)
class SearchPlan:
    stages: tuple[SearchStage, ...]
    verifier: VerifierWeights
    refiner: type[Refiner]
    retains_acceptance: bool  # whether `aligned` holds while later stages agree with a lower confidence
    resolves_repeats: bool  # whether repeats are enumerated and compared at full resolution, in the last stage


def select_search_plan(problem: RegistrationProblem, levels: tuple[SearchLevel, ...] = ()) -> SearchPlan:
    """`levels` replaces the default levels, for a quick trial."""
    pair, method, is_sparse = problem.pair, problem.config.method, problem.pair.is_sparse
    has_coarse_mesh = pair.prepared_source.is_coarse_mesh or pair.prepared_reference.is_coarse_mesh
    # The detailed comparison would take the two sides of a CAD model's thin wall for repeats.
    resolves_repeats = not (is_sparse or has_coarse_mesh or levels)
    levels = levels or select_search_levels(method, is_sparse, has_coarse_mesh)
    initial_generators: tuple[HypothesisGenerator, ...] = (generate_initial_hypotheses,)
    if pair.has_explicit_initial_transform or method == Method.ICP:
        initial_generators += (generate_icp_hypothesis,)
    without_rpmnet = (*initial_generators, generate_consensus_hypotheses)
    with_rpmnet = (*initial_generators, generate_rpmnet_hypotheses, generate_consensus_hypotheses)

    def make_stage(level: SearchLevel) -> SearchStage:
        # RPM-Net finds the fit nearest to the initial transform, which helps where descriptors leave several.
        is_requested = method == Method.RPMNET and level is levels[0]
        is_fallback = method == Method.AUTO and level is FINE_LEVEL
        return SearchStage(
            level,
            generators=with_rpmnet if is_requested or (is_fallback and is_sparse) else without_rpmnet,
            generators_after_ambiguity=with_rpmnet if is_fallback else without_rpmnet,
            reranker=rerank_sparse_hypotheses if is_sparse and level is levels[-1] else None,
        )

    refiner = MeshRefiner if has_coarse_mesh else SparseRefiner if is_sparse else Refiner
    return SearchPlan(
        tuple(map(make_stage, levels)), load_verifier_weights(is_sparse), refiner, not is_sparse, resolves_repeats
    )


def select_search_levels(method: str, is_sparse: bool, has_coarse_mesh: bool) -> tuple[SearchLevel, ...]:
    """A named method, whose unrefined transform may be returned, starts with the requested number of points."""
    if method == Method.AUTO and not is_sparse:
        # The coarse level would merge the two sides of a CAD model's walls.
        return (MEDIUM_LEVEL, FINE_LEVEL) if has_coarse_mesh else (COARSE_LEVEL, MEDIUM_LEVEL, FINE_LEVEL)
    return (BASE_LEVEL,) if method == Method.RPMNET and is_sparse else (BASE_LEVEL, FINE_LEVEL)
