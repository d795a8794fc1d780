"""The hypotheses of one search level."""

from collections.abc import Iterable

import numpy as np

from pcreg.features.matching import match_descriptors
from pcreg.registration.hypotheses.types import (
    HypothesisGenerator,
    HypothesisInputs,
    HypothesisSet,
    concatenate_hypotheses,
)
from pcreg.registration.levels import SearchLevel
from pcreg.registration.problem import RegistrationProblem
from pcreg.registration.refinement.coarse import run_coarse_icp


def make_hypothesis_inputs(problem: RegistrationProblem, level: SearchLevel, point_count: int) -> HypothesisInputs:
    """Extract the features of both clouds, and match them."""
    source, reference = problem.extract_features(point_count)
    correspondences = match_descriptors(source, reference, level.correspondence_count, problem.executor)
    return HypothesisInputs(problem, level, source, reference, correspondences)


def generate_hypotheses(
    inputs: HypothesisInputs, generators: Iterable[HypothesisGenerator], retained: HypothesisSet
) -> HypothesisSet:
    """`retained` and the generators' hypotheses, projected onto the constraint and refined by coarse ICP."""
    constraint = inputs.problem.constraint
    hypotheses = concatenate_hypotheses([retained, *(generate(inputs) for generate in generators)])
    halves = inputs.problem.executor.map(
        lambda transforms: run_coarse_icp(transforms, inputs.source, inputs.reference, constraint),
        np.array_split(constraint.project_transform(hypotheses.reference_from_source), 2),
    )
    unrefined = constraint.project_transform(hypotheses.unrefined_reference_from_source)
    return HypothesisSet(np.concatenate(halves), unrefined, hypotheses.origins)
