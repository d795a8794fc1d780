"""Exact closest-point queries on a triangle mesh.

A k-d tree over the triangle centroids gives each query an upper bound on its distance. All queries then traverse a
bounding volume hierarchy (BVH) breadth-first, to the few triangles within that bound.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.triangles import build_triangle_table, compute_closest_offsets, split_long_triangles

QUERY_BLOCK_SIZE = 4096  # keeps temporary arrays in the CPU cache
MAX_TRAVERSAL_BATCH = 40_000  # (query, node) pairs; a query at the center of a sphere visits every node
EXTRA_SPLIT_COUNT = 2048  # allowed in addition to one for every four triangles
PLANE_DISTANCE_WEIGHT = 1e-6  # breaks ties in favor of the face with the largest plane distance
BOX_MARGIN = 1e-6  # relative to the mesh's size; covers float32 rounding of the boxes


class ClosestPoints(NamedTuple):
    """For n queries. Beyond `max_distance`, the distance is infinite and the other fields are undefined."""

    points: Floats  # (n, 3) on the surface
    normals: Floats  # (n, 3) unit face normals; at an edge, of the face that gives the correct sign
    distances: Floats  # (n,)
    faces: Indices  # (n,) triangle indices


class MeshBvh:
    """A thread-safe BVH. Degenerate triangles are skipped; raises ValueError if all are degenerate."""

    def __init__(self, vertices: Floats, triangles: Indices) -> None:
        corners = np.asarray(vertices, np.float64).T.take(triangles.T, axis=1)  # (xyz, corner, triangle)
        low, high = corners.min((1, 2)), corners.max((1, 2))
        self._origin, self._size = (low + high) / 2, float((high - low).max()) or 1.0
        corners = (corners - self._origin[:, None, None]) / self._size
        self._faces, self._table = build_triangle_table(corners)
        if not len(self._faces):
            raise ValueError("the mesh has no area")
        # A long triangle would enlarge all its ancestor boxes, so it is split into pieces.
        pieces, parent_indices = split_long_triangles(
            corners.take(self._faces, axis=2), len(self._faces) // 4 + EXTRA_SPLIT_COUNT
        )
        pieces = pieces.astype(np.float32)
        centers = pieces.mean(1)
        self._center_tree, self._parent_indices = KdTree(centers.T), parent_indices
        self._leaves = sort_bvh_leaves(centers)
        self._levels = build_bvh_levels(pieces, self._leaves)

    def query_closest_points(self, queries: Floats, max_distance: float = np.inf) -> ClosestPoints:
        """The closest point to each of the (n, 3) queries. A finite `max_distance` prunes the search."""
        offsets, rows = np.empty((len(queries), 3)), np.empty(len(queries), np.intp)
        for start in range(0, len(queries), QUERY_BLOCK_SIZE):
            block = slice(start, start + QUERY_BLOCK_SIZE)
            local = np.ascontiguousarray(((queries[block] - self._origin) / self._size).T)
            rows[block] = self._find_nearest_rows(local, max_distance / self._size)
            offsets[block] = compute_closest_offsets(local, self._table.take(rows[block], axis=1))[0].T * self._size
        distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        distances[distances > max_distance] = np.inf
        return ClosestPoints(queries + offsets, self._table[-3:].take(rows, axis=1).T, distances, self._faces[rows])

    def _find_nearest_rows(self, queries: Floats, max_distance: float) -> Indices:
        best = self._parent_indices[self._center_tree.query_nearest_index(queries.T)]
        costs = self._compute_costs(queries, best)
        bounds = np.minimum(np.sqrt(costs), max_distance) * (1 + 4 * BOX_MARGIN) + BOX_MARGIN
        for query, leaf in self._find_intersecting_leaves(np.vstack([queries, bounds**2], dtype=np.float32)):
            rows = self._parent_indices[self._leaves[leaf]]
            is_new = rows != best[query]
            query, rows = query[is_new], rows[is_new]
            new_costs = self._compute_costs(queries.take(query, axis=1), rows)
            np.minimum.at(costs, query, new_costs)
            is_best = new_costs == costs[query]
            best[query[is_best]] = rows[is_best]
        return best

    def _compute_costs(self, queries: Floats, rows: Indices) -> Floats:
        offsets, plane_distances = compute_closest_offsets(queries, self._table.take(rows, axis=1))
        return np.maximum(np.einsum("ij,ij->j", offsets, offsets) - PLANE_DISTANCE_WEIGHT * plane_distances**2, 0)

    def _find_intersecting_leaves(self, spheres: Floats) -> Iterator[tuple[Indices, Indices]]:
        """Batches of intersecting (sphere, leaf) indices. A sphere is a column of x, y, z and its squared radius."""
        pending = [(0, np.arange(spheres.shape[1]), np.zeros(spheres.shape[1], np.intp))]
        while pending:
            depth, query, node = pending.pop()
            if len(query) > MAX_TRAVERSAL_BATCH:
                pending += zip((depth, depth), np.array_split(query, 2), np.array_split(node, 2), strict=True)
            elif depth == len(self._levels):
                yield query, node
            else:
                query_spheres, boxes = spheres.take(query, axis=1), self._levels[depth].take(node, axis=3)
                box_distances = np.abs(boxes[0] - query_spheres[:3, None]) - boxes[1]
                np.maximum(box_distances, 0, out=box_distances)
                child, visit = np.nonzero(np.einsum("ijk,ijk->jk", box_distances, box_distances) <= query_spheres[3])
                pending.append((depth + 1, query[visit], 2 * node[visit] + child))


def sort_bvh_leaves(centers: Floats) -> Indices:
    """Order the (3, n) centers by recursive median splits along the longest axis.

    The result is padded to a power of two with the index n.
    """
    count = centers.shape[1]
    padded = np.column_stack([centers, np.full(3, np.nan, np.float32)])  # NaN sorts last
    order = np.arange(max(2, 1 << (count - 1).bit_length())).clip(max=count)[None]
    while (width := order.shape[1]) > 2:
        subsamples = padded.take(order[:, :: max(1, width // 16)].T, axis=1)
        axes = (np.fmax.reduce(subsamples, axis=1) - np.fmin.reduce(subsamples, axis=1)).argmax(0)
        ranks = padded.take(axes[:, None] * (count + 1) + order).argpartition(width // 2)
        order = np.take_along_axis(order, ranks, 1).reshape(-1, width // 2)
    return order.ravel()


def build_bvh_levels(pieces: Floats, leaves: Indices) -> list[Floats]:
    """For each level from the root, a (2, 3, 2, nodes) array: the centers and half extents of each node's two children.

    An empty box is NaN, which intersects no sphere.
    """
    empty = np.full(3, np.nan, np.float32)
    low, high = (np.column_stack([ends, empty]).take(leaves, axis=1) for ends in (pieces.min(1), pieces.max(1)))
    levels = []
    while low.shape[1] > 1:
        boxes = np.array([high + low, high - low]) / 2
        levels.append(np.ascontiguousarray(boxes.reshape(2, 3, -1, 2).mT))
        low, high = np.fmin(low[:, ::2], low[:, 1::2]), np.fmax(high[:, ::2], high[:, 1::2])
    return levels[::-1]
