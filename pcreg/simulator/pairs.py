"""Pairs of simulated scans in random poses, with ground-truth transforms."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pcreg.arrays import Floats
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.sampling import sample_strided_points
from pcreg.geometry.transforms import invert_transform, make_transform, sample_random_rotation, transform_cloud
from pcreg.simulator.furniture import MeshCollection
from pcreg.simulator.scenes import SCENE_GENERATORS, simulate_scene, simulate_sparse_samples

# Sparse pairs are oversampled: they are fast to search and hard to verify.
PAIR_SCENE_GENERATORS = (*SCENE_GENERATORS, *[simulate_sparse_samples] * 8)
MIN_OVERLAP = 0.1
PAIRS_PER_SCENE = 3
UNRELATED_PROBABILITY, MIRRORED_PROBABILITY = 0.4, 0.35  # per scene, of adding such a pair


class TrainingPair(NamedTuple):
    source: Floats
    reference: Floats
    reference_from_source: Floats | None  # None if no correct transform exists


def simulate_training_pairs(scene_index: int, rng: Generator, meshes: MeshCollection) -> list[TrainingPair]:
    """Return overlapping pairs from one new scene, and sometimes an unrelated or a mirrored pair."""
    scans = simulate_scene(scene_index, rng, meshes, PAIR_SCENE_GENERATORS)
    overlapping_pairs = find_overlapping_pairs(scans, MIN_OVERLAP)
    pairs = [
        apply_random_poses(*overlapping_pairs[index], rng)
        for index in rng.permutation(len(overlapping_pairs))[:PAIRS_PER_SCENE]
    ]
    if (
        pairs
        and rng.random() < UNRELATED_PROBABILITY
        and (unrelated_scans := simulate_scene(scene_index, rng, meshes, PAIR_SCENE_GENERATORS))
    ):
        pairs.append(apply_random_poses(scans[0], unrelated_scans[0], rng)._replace(reference_from_source=None))
    if pairs and rng.random() < MIRRORED_PROBABILITY:
        scan = overlapping_pairs[0][int(rng.integers(2))]  # mirror either the source or the reference itself
        mirrored_scan = scan * np.resize([-1, 1, 1], scan.shape[1])
        pairs.append(
            apply_random_poses(mirrored_scan, overlapping_pairs[0][1], rng)._replace(reference_from_source=None)
        )
    return pairs


def is_sensor_scene(scene_index: int) -> bool:
    """Return whether the scene is observed by a simulated sensor, as opposed to sampled from a surface."""
    return PAIR_SCENE_GENERATORS[scene_index % len(PAIR_SCENE_GENERATORS)] is not simulate_sparse_samples


def find_overlapping_pairs(scans: list[Floats], min_overlap: float) -> list[tuple[Floats, Floats]]:
    pairs = combinations([(scan, KdTree(scan[:, :3])) for scan in scans], 2)
    return [
        (first, second)
        for (first, first_tree), (second, second_tree) in pairs
        if compute_overlap(first_tree, second_tree) > min_overlap
    ]


def compute_overlap(first: KdTree, second: KdTree) -> float:
    """Return the smaller of the two fractions of points that lie within two point spacings of the other scan."""
    search_radius = 2 * max(first.compute_spacing(), second.compute_spacing())
    nearest_distances = (
        target.query_nearest(sample_strided_points(query.points, 300), search_radius)[0]
        for query, target in ((first, second), (second, first))
    )
    return min(float(np.isfinite(distances).mean()) for distances in nearest_distances)


def apply_random_poses(source: Floats, reference: Floats, rng: Generator) -> TrainingPair:
    extent = np.ptp(source[:, :3], axis=0).max()
    source_from_world, reference_from_world = (
        make_transform(sample_random_rotation(rng), rng.normal(0, extent, 3)) for _ in range(2)
    )
    return TrainingPair(
        transform_cloud(source_from_world, source),
        transform_cloud(reference_from_world, reference),
        reference_from_world @ invert_transform(source_from_world),
    )
