"""Estimation of the position from which a range scan was taken.

Seen from the true sensor position, no point is hidden behind another, so each point's nearest neighbor by direction is
also near it in space, and the directions of a raw scan are about uniformly dense. The estimate minimizes a cost
of both.
"""

from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.sampling import sample_random_points
from pcreg.geometry.transforms import sample_random_rotation

GLOBAL_SAMPLE_COUNT, LOCAL_SAMPLE_COUNT = 1000, 4000
SPACING_NEIGHBOR_COUNT = 4  # the distance to this neighbor is a point's local spacing
MAX_POINT_COST = 3.0
UNIFORMITY_WEIGHT = 2.0
INTERIOR_CANDIDATE_COUNT, EXTERIOR_CANDIDATE_COUNT = 32, 48
EXTERIOR_DISTANCE = 8.0  # in RMS radii from the centroid
MIN_EXTERIOR_DISTANCE = 2.0  # in RMS radii; a view from further away is about as consistent from the opposite side
STEP_COUNT = 5
KNOWN_POSITION_MARGIN = 0.1  # the cost is biased toward frontal views, so the true position is not quite its minimum
MIN_OCCLUSION_DISTANCE = 3.0  # in local spacings
MAX_UNIFORM_VARIANCE = 0.11  # of the log angular spacing; uniform random directions give 0.07
# The limits on the occluded fraction. Uniform directions are further evidence of a true position.
MAX_OCCLUDED_FRACTION, MAX_UNIFORM_OCCLUDED_FRACTION = 0.05, 0.06
MAX_SIDE_VARIANCE_RATIO = 1.15  # of the two sides of an exterior view, the one with a higher variance is dropped


class Viewpoint(NamedTuple):
    # (k, 3): none for a cloud fused from several positions, and two for an exterior view whose side is unknown.
    positions: Floats
    is_raw_scan: bool  # whether the directions are uniformly dense, as before downsampling or fusion


class VisibilityCost:
    """The cost of a sensor position for a sample of a scan."""

    def __init__(self, points: Floats) -> None:
        self.points = points
        self.spacings = KdTree(points).query_knn(points, SPACING_NEIGHBOR_COUNT + 1)[0][:, -1] + 1e-12

    def evaluate(self, position: Floats) -> tuple[Floats, float]:
        """Each point's distance to its nearest neighbor by direction, in local spacings, and the variance of the log
        angular spacing."""
        tree = KdTree(compute_directions(self.points, position)[0])
        angles, neighbors = tree.query_knn(tree.points, SPACING_NEIGHBOR_COUNT + 1)
        offsets = self.points.take(neighbors[:, 1], axis=0) - self.points
        distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets)) / self.spacings
        return distances, float(np.log(angles[:, -1] + 1e-9).var())

    def __call__(self, position: Floats) -> float:
        distances, angular_variance = self.evaluate(position)
        return float(np.minimum(np.log1p(distances**2), MAX_POINT_COST).mean()) + UNIFORMITY_WEIGHT * angular_variance


def compute_directions(points: Floats, position: Floats) -> tuple[Floats, Floats]:
    """The unit directions and the ranges of (n, 3) points from a position."""
    offsets = points - position.astype(points.dtype)
    ranges = np.sqrt(np.einsum("ij,ij->i", offsets, offsets)) + 1e-12
    return offsets / ranges[:, None], ranges


def estimate_viewpoint(points: Floats, known_positions: Floats, rng: np.random.Generator) -> Viewpoint:
    """`known_positions` (m, 3) are candidates from the file, such as its origin."""
    sample = sample_random_points(points, LOCAL_SAMPLE_COUNT, rng)
    local_cost, global_cost = (
        VisibilityCost(sample),
        VisibilityCost(sample_random_points(sample, GLOBAL_SAMPLE_COUNT, rng)),
    )
    center, radius = sample.mean(0), float(np.linalg.norm(sample.std(0)))

    def refine_position(cost: VisibilityCost, position: Floats, step_size: float) -> Floats:
        return minimize_cost(cost, position, center, radius, step_size, rng)

    def is_exterior(position: Floats) -> bool:
        return bool(np.linalg.norm(position - center) > MIN_EXTERIOR_DISTANCE * radius)

    directions = rng.normal(size=(EXTERIOR_CANDIDATE_COUNT, 3))
    exterior = center + EXTERIOR_DISTANCE * radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    # Points are densest near the sensor, and the space between them is usually empty.
    interior = np.r_[[center], sample[rng.integers(len(sample), size=(INTERIOR_CANDIDATE_COUNT, 4))].mean(1)]
    coarse = [refine_position(global_cost, min(starts, key=global_cost), 0.3) for starts in (interior, exterior)]
    positions = [min(coarse, key=local_cost)]
    known_position = min(known_positions, key=local_cost)
    if local_cost(known_position) < local_cost(positions[0]) + KNOWN_POSITION_MARGIN:
        positions = [known_position]
    elif is_exterior(positions[0]):
        axis = EXTERIOR_DISTANCE * radius * (positions[0] - center) / np.linalg.norm(positions[0] - center)
        positions = [refine_position(local_cost, center + sign * axis, 0.15) for sign in (1, -1)]
    else:
        positions = [refine_position(local_cost, positions[0], 0.08)]

    distances, variances = map(np.array, zip(*map(local_cost.evaluate, positions), strict=True))
    occluded_fraction = float(np.mean(distances[variances.argmin()] > MIN_OCCLUSION_DISTANCE))
    is_uniform = bool(variances.min() < MAX_UNIFORM_VARIANCE)
    is_consistent = occluded_fraction < (MAX_UNIFORM_OCCLUDED_FRACTION if is_uniform else MAX_OCCLUDED_FRACTION)
    is_candidate = is_consistent & (variances < MAX_SIDE_VARIANCE_RATIO * variances.min() + 1e-9)
    return Viewpoint(np.array(positions)[is_candidate], is_uniform and is_consistent)


def minimize_cost(
    cost: VisibilityCost,
    position: Floats,
    center: Floats,
    radius: float,
    step_size: float,
    rng: np.random.Generator,
) -> Floats:
    """A pattern search. `step_size` is relative to the distance from `center`, or to `radius` if that is larger."""
    best_cost = cost(position)
    for _ in range(STEP_COUNT):
        step_length, previous_cost = step_size * max(float(np.linalg.norm(position - center)), radius), best_cost
        for axis in sample_random_rotation(rng):
            for candidate in (position + step_length * axis, position - step_length * axis):
                if (candidate_cost := cost(candidate)) < best_cost:
                    position, best_cost = candidate, candidate_cost
                    break
        step_size *= 0.85 if best_cost < previous_cost else 0.5
    return position
