"""Hypotheses from Graphite's correspondences, of which nearly all may be outliers.

Inlier correspondences preserve pairwise distances and angles, so they form a clique in the compatibility graph. Each
seed collects the correspondences with which it has most common neighbors, and a transform is fitted to that set.
"""

import numpy as np

from pcreg.arrays import Floats, Indices, Mask
from pcreg.geometry.sampling import compute_voxel_keys
from pcreg.geometry.transforms import estimate_rigid_transform
from pcreg.options import Lock, Method
from pcreg.registration.constraints import MotionConstraint
from pcreg.registration.hypotheses.types import (
    CLUSTER_RADIUS,
    HypothesisInputs,
    HypothesisSet,
    make_hypotheses,
    suppress_duplicate_poses,
)

LENGTH_TOLERANCE = 1.0  # in voxels, on the distance between two inlier correspondences
COSINE_TOLERANCE = 0.3  # on the cosine between their normals
CONSENSUS_SET_SIZE = 16
INLIER_DISTANCE = 1.5  # in voxels
MIN_RELATIVE_SUPPORT = 0.12  # of the best hypothesis's; weaker ones are not worth verifying
BLOCK_ROW_COUNT = 64  # of the compatibility graph; a block fits the CPU cache

type ArrayPair = tuple[Floats, Floats]  # (n, 3) of the source and of the reference, one row per correspondence


def generate_consensus_hypotheses(inputs: HypothesisInputs) -> HypothesisSet:
    """Up to the level's `hypothesis_count` distinct hypotheses, in descending order of support."""
    problem, level, source, reference, correspondences = inputs
    constraint, voxel_size = problem.constraint, source.voxel_size
    points = correspondences.get_points(source, reference)
    normals = source.normals[correspondences.source_indices], reference.normals[correspondences.reference_indices]
    graph_halves = problem.executor.map(
        lambda rows: build_compatibility_graph(rows, points, normals, voxel_size),
        np.array_split(np.arange(len(correspondences)), 2),
    )
    graph = np.concatenate(graph_halves, dtype=np.float32)
    if constraint.lock:
        graph *= build_constraint_graph(points, voxel_size, constraint)

    seeds = select_consensus_seeds(points[0], voxel_size, level.consensus_seed_count)
    results = problem.executor.map(
        lambda half: refit_to_inliers(
            fit_consensus_sets(half, graph, points, constraint), points, voxel_size, constraint
        ),
        (seeds[::2], seeds[1::2]),
    )
    transforms, support = map(np.concatenate, zip(*results, strict=True))
    order = np.argsort(-support, kind="stable")
    transforms = transforms[order[support[order] >= MIN_RELATIVE_SUPPORT * support.max()]]
    distinct = suppress_duplicate_poses(transforms, source.points, CLUSTER_RADIUS * voxel_size, level.hypothesis_count)
    return make_hypotheses(transforms[distinct], Method.GRAPHITE)


def build_compatibility_graph(rows: Indices, points: ArrayPair, normals: ArrayPair, voxel_size: float) -> Mask:
    """The given rows of the adjacency matrix. The signs of the normals are ignored."""
    # With these lifted coordinates, one matrix product gives squared distances, and another point-to-plane distances.
    lifted = [np.vstack([p.T, np.ones_like(p[:, 0]), np.vecdot(p, p)]) for p in points]
    spheres = [np.column_stack([-2 * p, np.vecdot(p, p), np.ones_like(p[:, 0])]) for p in points]
    planes = [np.column_stack([n, -np.vecdot(n, p)]) for p, n in zip(points, normals, strict=True)]
    transposed_normals = [np.ascontiguousarray(n.T) for n in normals]
    adjacency = np.empty((len(rows), len(points[0])), bool)
    for start in range(0, len(rows), BLOCK_ROW_COUNT):
        block = rows[start : start + BLOCK_ROW_COUNT]
        source_lengths, reference_lengths = (np.sqrt(np.abs(spheres[i][block] @ lifted[i])) for i in (0, 1))
        source_cosines, reference_cosines = (np.abs(normals[i][block] @ transposed_normals[i]) for i in (0, 1))
        source_heights, reference_heights = (np.abs(planes[i][block] @ lifted[i][:4]) for i in (0, 1))
        adjacency[start : start + BLOCK_ROW_COUNT] = (
            (np.abs(source_lengths - reference_lengths) < LENGTH_TOLERANCE * voxel_size)
            & (np.abs(source_cosines - reference_cosines) < COSINE_TOLERANCE)
            & (np.abs(source_heights - reference_heights) < COSINE_TOLERANCE * source_lengths + voxel_size / 2)
            & (source_lengths > 1.5 * voxel_size)  # adjacent points are compatible by chance
        )
    return adjacency


def build_constraint_graph(points: ArrayPair, voxel_size: float, constraint: MotionConstraint) -> Mask:
    """Under a lock, inliers also agree on the translation along z, or along every axis."""
    translations = (points[1] - points[0] @ constraint.initial_rotation.T).astype(np.float32).T
    components = translations[2:] if constraint.lock == Lock.YAW else translations
    return np.logical_and.reduce([np.abs(row[:, None] - row) < INLIER_DISTANCE * voxel_size for row in components])


def select_consensus_seeds(points: Floats, voxel_size: float, count: int) -> Indices:
    """The most probable correspondences, with one from every neighborhood before a second from any."""
    _, first_indices = np.unique(compute_voxel_keys(points, 2 * voxel_size), return_index=True)
    is_repeated = np.ones(len(points), bool)
    is_repeated[first_indices] = False
    return np.argsort(is_repeated, kind="stable")[:count]


def fit_consensus_sets(seeds: Indices, graph: Floats, points: ArrayPair, constraint: MotionConstraint) -> Floats:
    """One transform per seed, from the correspondences with the highest second-order compatibility."""
    common_neighbor_counts = (graph[seeds] @ graph + 1) * graph[seeds]
    common_neighbor_counts[np.arange(len(seeds)), seeds] = len(graph)
    set_size = min(CONSENSUS_SET_SIZE, len(graph))
    # Ties go to the more probable correspondence, which makes the result the same on every machine.
    tie_breakers = np.arange(len(graph), dtype=np.float32) / len(graph) / 2
    members = np.argpartition(tie_breakers - common_neighbor_counts, set_size - 1)[:, :set_size]
    subgraphs = graph[members[:, :, None], members[:, None, :]] + np.eye(set_size, dtype=np.float32)
    weights = (np.take_along_axis(common_neighbor_counts, members, 1) > 0).astype(np.float32)
    for _ in range(3):  # power iteration: the leading eigenvector is large on the clique
        weights = np.matvec(subgraphs, weights) * (weights > 0)
    return estimate_rigid_transform(points[0][members], points[1][members], weights**2, constraint.project_rotation)


def refit_to_inliers(
    transforms: Floats, points: ArrayPair, voxel_size: float, constraint: MotionConstraint
) -> tuple[Floats, Floats]:
    """The transforms after two rounds of reweighted least squares, and their soft inlier counts."""
    for _ in range(2):
        weights = compute_inlier_weights(transforms, *points, voxel_size)
        refitted = estimate_rigid_transform(*points, weights, constraint.project_rotation)
        transforms = np.where((weights.sum(1) > 2)[:, None, None], refitted, transforms)
    return transforms, compute_inlier_weights(transforms, *points, voxel_size).sum(1)


def compute_inlier_weights(
    reference_from_source: Floats, source_points: Floats, reference_points: Floats, voxel_size: float
) -> Floats:
    """For (k, 4, 4) transforms and n correspondences, (k, n) weights from 1 for an exact inlier to 0 for an outlier."""
    # |Rs + t - r|^2 is the dot product of 17 terms of the transform and 17 terms of the correspondence.
    rotations, translations = reference_from_source[:, :3, :3], reference_from_source[:, :3, 3]
    transform_terms = [
        rotations.reshape(-1, 9),
        np.vecmat(translations, rotations),
        translations,
        np.vecdot(translations, translations),
        np.ones(len(rotations)),
    ]
    outer_products = (reference_points[:, :, None] * source_points[:, None, :]).reshape(-1, 9)
    norms = np.vecdot(source_points, source_points) + np.vecdot(reference_points, reference_points)
    point_terms = [-2 * outer_products, 2 * source_points, -2 * reference_points, np.ones_like(norms), norms]
    squared_distances = np.column_stack(transform_terms).astype(np.float32) @ np.column_stack(point_terms).T
    return np.asarray(np.maximum(1 - squared_distances / (INLIER_DISTANCE * voxel_size) ** 2, 0))
