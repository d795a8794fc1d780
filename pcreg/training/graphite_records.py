"""Converting simulated scans to records of corresponding patches for Graphite."""

from itertools import combinations

import numpy as np
from numpy.random import Generator

from pcreg.arrays import Floats, Indices
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.pyramid import Pyramid, build_pyramid
from pcreg.simulator.corners import CORNER_VOXEL_SIZE, generate_corner_grid
from pcreg.simulator.scenes import build_scan_pyramids
from pcreg.training.dataset import PatchRecord

RECORDS_PER_SCENE = 2  # at different voxel sizes: downsampling again is cheaper than scanning again
MAX_MATCH_COUNT = 768  # per record
MIN_MATCH_COUNT = 256
MAX_MATCH_DISTANCE = 0.75  # in voxels: points of two different grids are seldom closer
POINT_COUNT_RANGE = (600, 6000)  # target points per scan: covers the search levels of `align`
MAX_CORNER_DISTANCE = 2.0  # in voxels, from the patch center to its ground-truth corner


def find_correspondences(pyramids: list[Pyramid], query_index: int, target_index: int) -> Indices:
    """Return (m, 2, 2): the scan index and point index on both sides of each correspondence between two scans."""
    distances, nearest = pyramids[target_index].base.tree.query_nearest(
        pyramids[query_index].base.points, MAX_MATCH_DISTANCE * pyramids[query_index].voxel_size
    )
    matched = np.flatnonzero(np.isfinite(distances))
    return np.column_stack(np.broadcast_arrays(query_index, matched, target_index, nearest[matched])).reshape(-1, 2, 2)


def build_scene_records(scans: list[Floats], ring_sizes: tuple[int, ...], rng: Generator) -> list[PatchRecord]:
    return [record for _ in range(RECORDS_PER_SCENE) if (record := build_scene_record(scans, ring_sizes, rng))]


def build_scene_record(scans: list[Floats], ring_sizes: tuple[int, ...], rng: Generator) -> PatchRecord | None:
    """Build a record of corresponding patches, or return None if the scans overlap too little."""
    if len(scans) < 2:
        return None
    target_point_count = int(
        POINT_COUNT_RANGE[0] * (POINT_COUNT_RANGE[1] / POINT_COUNT_RANGE[0]) ** rng.random() ** 1.3
    )
    origin = scans[0][:, :3].mean(0)  # centered coordinates fit in float16
    pyramids = build_scan_pyramids(scans, target_point_count, rng, origin)
    pair_matches = [find_correspondences(pyramids, *pair) for pair in combinations(range(len(pyramids)), 2)]
    # Oversample curved regions, which are distinctive, and low-overlap pairs, which are hard.
    query_sides = [matches[:, 0].T for matches in pair_matches if len(matches)]
    curvatures = [
        np.sqrt(pyramids[scan_indices[0]].base.planes.surface_variation[point_indices], dtype=float)
        for scan_indices, point_indices in query_sides
    ]
    if sum(map(len, curvatures)) < MIN_MATCH_COUNT:
        return None
    weights = np.concatenate(
        [(0.08 + np.minimum(curvature, 0.25)) / np.sqrt(len(curvature) + 100) for curvature in curvatures]
    )
    selected = rng.choice(len(weights), min(MAX_MATCH_COUNT, len(weights)), replace=False, p=weights / weights.sum())
    return pack_patches(pyramids, np.concatenate(pair_matches)[selected], ring_sizes)


def build_corner_record(ring_sizes: tuple[int, ...], rng: Generator) -> PatchRecord:
    """Build a record of patches near synthetic corners, with the corner positions."""
    scans, corners = generate_corner_grid(rng)
    pyramids = [build_pyramid(scan, CORNER_VOXEL_SIZE, 0, rng) for scan in scans]
    matches = find_correspondences(pyramids, 0, 1)
    distances, nearest = KdTree(corners).query_nearest(
        pyramids[0].base.points[matches[:, 0, 1]], MAX_CORNER_DISTANCE * CORNER_VOXEL_SIZE
    )
    is_near_corner = np.isfinite(distances)
    return pack_patches(pyramids, matches[is_near_corner], ring_sizes)._replace(
        corners=corners[nearest[is_near_corner]] / CORNER_VOXEL_SIZE
    )


def pack_patches(pyramids: list[Pyramid], matches: Indices, ring_sizes: tuple[int, ...]) -> PatchRecord:
    tables = [pyramid.build_node_table() for pyramid in pyramids]
    node_indices, node_offset = np.empty((len(matches), 2, sum(ring_sizes)), np.int64), 0
    for scan_index, pyramid in enumerate(pyramids):
        if (is_in_scan := matches[:, :, 0] == scan_index).any():
            node_indices[is_in_scan] = node_offset + pyramid.get_patch_indices(matches[is_in_scan][:, 1], ring_sizes)
        node_offset += len(tables[scan_index])
    used_nodes, compact_indices = np.unique(node_indices, return_inverse=True)
    nodes = np.concatenate(tables)[used_nodes]
    return PatchRecord(
        nodes.astype(np.float16), compact_indices.astype(np.min_scalar_type(len(used_nodes))), np.empty((0, 3))
    )
