"""Keypoint votes: each Graphite patch votes, with its score, for the position of its predicted keypoint."""

from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.pyramid import Pyramid
from pcreg.networks.runtime import GraphiteRunner

NEAREST_VOTE_COUNT = 6
VOTE_SIGMA_VOXELS = 0.85  # of the Gaussian kernel around a vote


class KeypointVotes(NamedTuple):
    """One row for each point of a pyramid's base level."""

    features: Floats  # (n, 3) log vote density, log score-weighted vote density, and mean score of the nearest votes
    descriptors: Floats  # (n, 32) of the patch with the nearest vote


def compute_keypoint_votes(graphite: GraphiteRunner, pyramid: Pyramid) -> KeypointVotes:
    """Patches are centered at the base points nearest to those of the next level: about every fourth point."""
    center_indices = np.flatnonzero(np.bincount(pyramid.base.tree.query_nearest_index(pyramid.levels[1].points)))
    patches = graphite.compute_features(pyramid, center_indices)
    distances, patch_indices = KdTree(patches.keypoints).query_knn(pyramid.base.points, NEAREST_VOTE_COUNT)
    weights = np.exp(-0.5 * (distances / (VOTE_SIGMA_VOXELS * pyramid.voxel_size)) ** 2)
    scores = patches.scores[patch_indices]
    columns = [np.log(weights.sum(1) + 0.1), np.log(np.vecdot(weights, scores**4) + 3e-4), scores.mean(1)]
    return KeypointVotes(np.column_stack(columns), patches.descriptors[patch_indices[:, 0]])
