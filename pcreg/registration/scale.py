"""Estimation of an unknown scale factor between two scans.

Graphite's descriptors tolerate a scale error of about 10%. So a logarithmic grid of factors is searched, and at each
one a similarity transform fitted to the correspondences gives the remaining error.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats
from pcreg.geometry.transforms import estimate_rigid_transform, get_scale_factor, make_transform, transform_points
from pcreg.options import DEFAULT_POINT_COUNT, Method
from pcreg.registration.constraints import MotionConstraint
from pcreg.registration.hypotheses.consensus import INLIER_DISTANCE, generate_consensus_hypotheses
from pcreg.registration.hypotheses.generation import make_hypothesis_inputs
from pcreg.registration.levels import BASE_LEVEL
from pcreg.registration.problem import RegistrationProblem
from pcreg.registration.refinement.coarse import WIDE_MAX_DISTANCES, run_coarse_icp
from pcreg.registration.result import Verdict
from pcreg.registration.search import search_hypotheses

SCALE_STEPS_PER_OCTAVE = 4
SCALE_OCTAVES = 2  # on each side of the factor that equalizes the RMS radii
MAX_SCALE_CORRECTION = 1.3  # of one grid factor; a larger correction indicates a fit that collapsed
# In voxels, one per iteration. The first are wide, to include correspondences that the scale error displaces.
INLIER_DISTANCES = (3.0, 3.0, 2.0, 2.0, INLIER_DISTANCE)
ICP_MAX_DISTANCES = (2.0, 1.4, *[1.0] * 6)
MIN_IMMEDIATE_INLIER_RATIO = 0.15  # a factor with this inlier ratio is verified before the rest of the grid is searched
MAX_SCALE_HYPOTHESES = 3  # verified after the whole grid was searched
FACTOR_TOLERANCE = 0.03  # relative; closer factors are duplicates


class ScaleHypothesis(NamedTuple):
    inlier_ratio: float
    factor: float


def estimate_scale_factor(problem: RegistrationProblem) -> float:
    """The factor for the source that fits best, to about 1%."""
    if problem.config.method == Method.ICP:
        return fit_initial_scale(problem)
    scores: dict[float, float] = {}

    def verify_factor(factor: float) -> bool:
        if any(math.isclose(factor, verified, rel_tol=FACTOR_TOLERANCE) for verified in scores):
            return False
        factor = fit_scale_hypothesis(problem, factor).factor
        verdict, _, confidence, _ = search_hypotheses(problem.scale_source(factor), (BASE_LEVEL,)).assessment
        scores[factor] = confidence + (verdict is not Verdict.FAILED)
        return verdict is Verdict.ALIGNED

    pair = problem.pair
    hypotheses = [ScaleHypothesis(math.inf, fit_initial_scale(problem))] if pair.has_explicit_initial_transform else []
    for grid_factor in build_scale_grid(pair.prepared_reference.rms_radius / pair.prepared_source.rms_radius):
        hypotheses.append(hypothesis := fit_scale_hypothesis(problem, grid_factor))
        if hypothesis.inlier_ratio > MIN_IMMEDIATE_INLIER_RATIO and verify_factor(hypothesis.factor):
            break
    else:
        for hypothesis in sorted(hypotheses, reverse=True)[:MAX_SCALE_HYPOTHESES]:
            if verify_factor(hypothesis.factor):
                break
    return max(scores, key=scores.__getitem__)


def build_scale_grid(size_ratio: float) -> list[float]:
    """The factors in search order. 1 comes first, because a nearly correct scale is common."""
    step_count = SCALE_STEPS_PER_OCTAVE * SCALE_OCTAVES
    steps = sorted(range(-step_count, step_count + 1), key=abs)
    factors = [size_ratio * 2 ** (step / SCALE_STEPS_PER_OCTAVE) for step in steps]
    return [1.0, *factors] if abs(math.log2(size_ratio)) < 2 * SCALE_OCTAVES else factors


def fit_initial_scale(problem: RegistrationProblem) -> float:
    """The scale from similarity ICP, started at the initial transform."""
    features, constraint = problem.extract_features(DEFAULT_POINT_COUNT), problem.constraint
    rigid = run_coarse_icp(problem.pair.initial_transform[None], *features, constraint, WIDE_MAX_DISTANCES[-10:])
    (similarity,) = run_coarse_icp(rigid, *features, replace(constraint, allow_scale=True), 3 * ICP_MAX_DISTANCES)
    return float(get_scale_factor(similarity).clip(1 / MAX_SCALE_CORRECTION, MAX_SCALE_CORRECTION))


def fit_scale_hypothesis(problem: RegistrationProblem, factor: float) -> ScaleHypothesis:
    """Correct `factor` by the best similarity transform between the correspondences at that scale."""
    inputs = make_hypothesis_inputs(problem.scale_source(factor), BASE_LEVEL, DEFAULT_POINT_COUNT)
    transforms = generate_consensus_hypotheses(inputs).reference_from_source
    source_points, reference_points = inputs.correspondences.get_points(inputs.source, inputs.reference)
    for inlier_distance in INLIER_DISTANCES:
        squared_distances = np.square(transform_points(transforms, source_points) - reference_points).sum(-1)
        weights = np.maximum(1 - squared_distances / (inlier_distance * inputs.source.voxel_size) ** 2, 0)
        transforms = estimate_similarity_transforms(source_points, reference_points, weights, problem.constraint)
    best_index, constraint = int(weights.sum(1).argmax()), replace(problem.constraint, allow_scale=True)
    (refined,) = run_coarse_icp(
        transforms[[best_index]], inputs.source, inputs.reference, constraint, ICP_MAX_DISTANCES
    )
    correction = float(get_scale_factor(refined))
    if not 1 / MAX_SCALE_CORRECTION < correction < MAX_SCALE_CORRECTION:
        return ScaleHypothesis(0.0, factor)
    return ScaleHypothesis(float(weights[best_index].mean()), factor * correction)


def estimate_similarity_transforms(
    source_points: Floats, reference_points: Floats, weights: Floats, constraint: MotionConstraint
) -> Floats:
    """The k least-squares similarity transforms for (n, 3) correspondences and (k, n) weights."""
    weights = weights + 1e-9
    normalized_weights = weights / weights.sum(1, keepdims=True)
    centers = normalized_weights @ source_points, normalized_weights @ reference_points
    source_variances, reference_variances = (
        np.vecdot(normalized_weights, np.square(points - center[:, None]).sum(-1))
        for points, center in zip((source_points, reference_points), centers, strict=True)
    )
    scales = np.sqrt((reference_variances + 1e-20) / (source_variances + 1e-20))
    rigid = estimate_rigid_transform(source_points, reference_points, weights, constraint.project_rotation)
    linear = rigid[:, :3, :3] * scales.clip(1 / MAX_SCALE_CORRECTION, MAX_SCALE_CORRECTION)[:, None, None]
    return make_transform(linear, centers[1] - np.matvec(linear, centers[0]))
