"""The per-point features from which keypoints are selected."""

from functools import partial
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats
from pcreg.geometry.pyramid import Pyramid, build_pyramid
from pcreg.geometry.voxel_size import select_voxel_size
from pcreg.keypoint_detection.curvature import NeighborGraph, build_neighbor_graph, compute_curvature_features
from pcreg.keypoint_detection.votes import compute_keypoint_votes
from pcreg.networks.runtime import GraphiteRunner
from pcreg.parallel import SERIAL_EXECUTOR, Executor

POINTS_PER_KEYPOINT = 44
MIN_POINT_COUNT, MAX_POINT_COUNT = 2048, 60_000  # of a pyramid's base level
CONFIDENT_VOTES_COLUMN = -2  # of `PointFeatures.inputs`: the log of the score-weighted vote density


class PointFeatures(NamedTuple):
    """One row for each point of a pyramid's base level."""

    graph: NeighborGraph
    inputs: Floats  # (n, 33) of the selector
    descriptors: Floats  # (n, 32) of the patch with the nearest vote


def build_pyramid_pair(
    cloud: Floats, keypoint_count: int, rng: np.random.Generator, executor: Executor = SERIAL_EXECUTOR
) -> list[Pyramid]:
    """Downsample `cloud` on two random voxel grids, since keypoint positions depend on the grid's alignment."""
    point_count = int(np.clip(POINTS_PER_KEYPOINT * keypoint_count, MIN_POINT_COUNT, MAX_POINT_COUNT))
    voxel_size = select_voxel_size([cloud], point_count, rng)
    return executor.map(partial(build_pyramid, cloud, voxel_size, point_count), rng.spawn(2))


def compute_point_features(graphite: GraphiteRunner, pyramid: Pyramid) -> PointFeatures:
    graph, votes = build_neighbor_graph(pyramid), compute_keypoint_votes(graphite, pyramid)
    return PointFeatures(graph, np.c_[compute_curvature_features(pyramid, graph), votes.features], votes.descriptors)
