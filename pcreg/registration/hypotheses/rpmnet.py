"""Hypotheses from RPM-Net, which converges to the fit nearest to an initial transform."""

import numpy as np

from pcreg.arrays import Floats
from pcreg.features.extraction import FeaturePair
from pcreg.geometry.transforms import make_transform, project_to_rotation, transform_points
from pcreg.networks.rpmnet_iteration import RpmNetIteration
from pcreg.options import Method
from pcreg.registration.hypotheses.types import HypothesisInputs, HypothesisOrigin, HypothesisSet
from pcreg.registration.problem import RegistrationProblem
from pcreg.registration.result import Inliers

MAX_POINT_COUNT = 1500  # of each cloud, with preprocessing
# The distance between the centroids under the initial transform, in radii. Below this range it is equivalent to
# matching the centroids, and above it the translation is uninformative.
CENTROID_DISTANCE_RANGE = (0.1, 1.2)


def generate_rpmnet_hypotheses(inputs: HypothesisInputs) -> HypothesisSet:
    problem, features = inputs.problem, (inputs.source, inputs.reference)
    if problem.pair.unprocessed_clouds is None:
        histories = run_rpmnet(problem, features, list_initial_transforms(problem.pair.initial_transform, features))
    else:
        histories = [run_rpmnet_unprocessed(problem, *problem.pair.unprocessed_clouds)]
    transforms = np.array([problem.pair.normalize_transform(history.transforms[-1]) for history in histories])
    return HypothesisSet(
        transforms, transforms, tuple(HypothesisOrigin(Method.RPMNET, history) for history in histories)
    )


def list_initial_transforms(initial: Floats, features: FeaturePair) -> list[Floats]:
    """The initial rotation with the centroids matched, and the initial transform itself if it is distinct from that."""
    source_centroid, reference_centroid = (cloud.points.mean(0) for cloud in features)
    offset = transform_points(initial, source_centroid[None]) - reference_centroid
    centered = make_transform(initial[:3, :3], reference_centroid - initial[:3, :3] @ source_centroid)
    low, high = CENTROID_DISTANCE_RANGE
    return [centered, initial] if low < np.linalg.norm(offset) / compute_max_radius(features) < high else [centered]


def run_rpmnet(problem: RegistrationProblem, features: FeaturePair, initial_transforms: list[Floats]) -> list[Inliers]:
    """Run on the downsampled clouds in the unit sphere, shuffled because the ball query takes the first neighbors."""
    pair, rng, radius = problem.pair, np.random.default_rng(problem.config.seed), compute_max_radius(features)
    network_clouds, input_points = [], []
    for cloud, downsampled in zip(pair.clouds, features, strict=True):
        rows = rng.permutation(len(downsampled.points))[:MAX_POINT_COUNT]
        points = downsampled.points[rows].astype(float)
        network_clouds.append(np.c_[points / radius, downsampled.normals[rows]])
        input_points.append(cloud.denormalize_points(points))

    source, reference = network_clouds
    scaled_transforms = [transform[:3] / [1, 1, 1, radius] for transform in initial_transforms]
    histories = []
    for run in problem.models.rpmnet.run(
        source, reference, scaled_transforms, problem.config.iterations, problem.executor
    ):
        transforms = [
            pair.denormalize_transform(transform)
            for transform in orthonormalize(run.reference_from_source * [1, 1, 1, radius])
        ]
        histories.append(make_history(input_points[0], input_points[1], np.array(transforms), run))
    return histories


def run_rpmnet_unprocessed(problem: RegistrationProblem, source: Floats, reference: Floats) -> Inliers:
    """Run once on (n, 6) clouds in their input order and coordinates."""
    initial = problem.pair.input_initial_transform[:3]
    (run,) = problem.models.rpmnet.run(source, reference, [initial], problem.config.iterations, problem.executor)
    return make_history(source[:, :3], reference[:, :3], orthonormalize(run.reference_from_source), run)


def make_history(source_points: Floats, reference_points: Floats, transforms: Floats, run: RpmNetIteration) -> Inliers:
    weights = run.source_weights, run.reference_weights
    return Inliers(source_points, reference_points, transforms, *weights, run.beta, run.alpha)


def orthonormalize(transforms: Floats) -> Floats:
    """Convert the network's (k, 3, 4) float32 transforms to (k, 4, 4) transforms that are rigid in float64."""
    return make_transform(project_to_rotation(transforms[..., :3].astype(float)), transforms[..., 3])


def compute_max_radius(features: FeaturePair) -> float:
    return max(float(np.linalg.norm(cloud.points, axis=1).max()) for cloud in features)
