"""Consistent normal orientation, for point clouds that store no normals."""

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.normals import fit_local_planes
from pcreg.inspection.downsampling import downsample_to_count

MAX_POINT_COUNT = 20_000  # resolves both sides of a wall whose thickness is 1% of the scan's extent
NEIGHBOR_COUNT = 10
MIN_GROUND_NORMAL_Z = 0.7  # mean z of a component's normals above which it is ground, or a scan taken from above


class NormalOrientation:
    """Consistently oriented normals on a downsampled copy of a cloud: upward for ground, and otherwise outward."""

    def __init__(self, cloud: Floats) -> None:
        self.tree = KdTree(downsample_to_count(cloud, MAX_POINT_COUNT, np.random.default_rng(0)))
        points = self.tree.points
        normals = fit_local_planes(self.tree, points, NEIGHBOR_COUNT).normals
        signs, labels = propagate_normal_signs(points, normals, self.tree.query_knn(points, NEIGHBOR_COUNT)[1])
        normals = normals * signs[:, None]
        upward_scores = np.bincount(labels, normals[:, 2]) / np.bincount(labels)
        outward_scores = np.bincount(labels, np.vecdot(normals, points - points.mean(0)))
        scores = np.where(abs(upward_scores) > MIN_GROUND_NORMAL_Z, upward_scores, outward_scores)
        self.normals = normals * np.copysign(1, scores)[labels, None]

    def query_mean_normals(self, query_points: Floats, neighbor_count: int) -> Floats:
        """Return the mean of the `neighbor_count` nearest oriented normals at each query point."""
        return self.normals[self.tree.query_knn(query_points, neighbor_count)[1]].mean(1)


def propagate_normal_signs(points: Floats, normals: Floats, neighbor_indices: Indices) -> tuple[Floats, Indices]:
    """Return the signs that make neighboring normals consistent, and each point's connected-component label.

    An edge's affinity compares one normal with the other's reflection in the edge's bisecting plane, which is exact
    on a sphere and across a sharp crease. Components merge by the sum of the affinities between them, so that one
    wrong edge cannot flip a whole face.
    """
    point_count = len(points)
    starts, ends = np.arange(point_count).repeat(neighbor_indices.shape[1]), neighbor_indices.ravel()
    directions = points[ends] - points[starts]
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), np.finfo(float).tiny)
    start_cosines, end_cosines = np.vecdot(directions, normals[starts]), np.vecdot(directions, normals[ends])
    affinities = np.vecdot(normals[starts], normals[ends]) - 2 * start_cosines * end_cosines

    signs = np.ones(point_count)
    labels: Indices = np.arange(point_count)
    while (is_cut_edge := labels[starts] != labels[ends]).any():
        starts, ends, affinities = starts[is_cut_edge], ends[is_cut_edge], affinities[is_cut_edge]
        low_labels, high_labels = np.sort([labels[starts], labels[ends]], axis=0)
        pair_keys, pair_indices = np.unique(low_labels * point_count + high_labels, return_inverse=True)
        pair_affinities = np.bincount(pair_indices, affinities * signs[starts] * signs[ends])
        roots, flips = merge_components(pair_keys // point_count, pair_keys % point_count, pair_affinities, point_count)
        signs, labels = signs * flips[labels], roots[labels]
    return signs, np.unique(labels, return_inverse=True)[1]


def merge_components(
    low_labels: Indices, high_labels: Indices, affinities: Floats, label_count: int
) -> tuple[Indices, Floats]:
    """Run one round of Boruvka's algorithm: merge each component along its edge of largest absolute affinity.

    Returns each component's root label, and its sign relative to the root.
    """
    order, labels = np.argsort(abs(affinities), kind="stable"), np.arange(label_count)
    best_ranks = np.full(label_count, -1)
    for endpoint_labels in (low_labels, high_labels):
        np.maximum.at(best_ranks, endpoint_labels[order], np.arange(len(order)))
    best_edges = order[best_ranks]
    parents = np.where(best_ranks < 0, labels, low_labels[best_edges] + high_labels[best_edges] - labels)
    parents = np.where((parents[parents] == labels) & (labels < parents), labels, parents)  # break 2-cycles
    flips = np.where(parents == labels, 1, np.copysign(1, affinities[best_edges]))
    while (parents != parents[parents]).any():  # pointer jumping
        parents, flips = parents[parents], flips * flips[parents]
    return parents, flips
