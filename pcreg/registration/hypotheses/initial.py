"""Hypotheses from the initial transform."""

from collections.abc import Sequence

import numpy as np

from pcreg.geometry.sampling import sample_strided_points
from pcreg.geometry.transforms import rotate_vectors, transform_points
from pcreg.options import Method
from pcreg.registration.hypotheses.types import (
    HypothesisInputs,
    HypothesisOrigin,
    HypothesisSet,
    concatenate_hypotheses,
    make_hypotheses,
)
from pcreg.registration.refinement.coarse import WIDE_MAX_DISTANCES, run_coarse_icp

NEAR_DISTANCE = 4.0  # in voxels: an initial transform within this RMS distance of a fit is nearly aligned
NEAR_MAX_DISTANCES = tuple(np.geomspace(NEAR_DISTANCE, 1.5, 8))
SAMPLE_COUNT = 200  # for estimating the overlap
MIN_INITIAL_OVERLAP = 0.1  # a smaller overlap can occur by chance
MIN_PARALLEL_COSINE = 0.8


def generate_initial_hypotheses(inputs: HypothesisInputs) -> HypothesisSet:
    """The initial transform itself and, if the clouds nearly overlap there, the result of short-range ICP from it."""
    source, reference, initial = inputs.source, inputs.reference, inputs.problem.pair.initial_transform
    points, normals = (sample_strided_points(rows, SAMPLE_COUNT) for rows in (source.points, source.normals))
    max_distance = NEAR_DISTANCE * source.voxel_size
    distances, indices = reference.tree.query_nearest(transform_points(initial, points), max_distance)
    is_parallel = np.abs(np.vecdot(rotate_vectors(initial, normals), reference.normals[indices])) > MIN_PARALLEL_COSINE
    unchanged = make_hypotheses(initial[None], Method.ICP)
    if np.mean(np.isfinite(distances) & is_parallel) <= MIN_INITIAL_OVERLAP:
        return unchanged
    return concatenate_hypotheses([unchanged, generate_icp_hypothesis(inputs, NEAR_MAX_DISTANCES)])


def generate_icp_hypothesis(
    inputs: HypothesisInputs, max_distances: Sequence[float] = WIDE_MAX_DISTANCES
) -> HypothesisSet:
    """The result of coarse ICP from the initial transform. Long-range ICP can diverge from a nearby fit."""
    initial = inputs.problem.pair.initial_transform[None]
    refined = run_coarse_icp(initial, inputs.source, inputs.reference, inputs.problem.constraint, max_distances)
    return HypothesisSet(refined, initial, (HypothesisOrigin(Method.ICP),))
