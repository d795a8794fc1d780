"""Nearest-neighbor search."""

import numpy as np
from pykdtree.kdtree import KDTree

from pcreg.arrays import Floats, Indices

LEAF_SIZE = 32  # builds 20% faster than the default of 16, with the same query time
SPACING_SAMPLE_COUNT = 500


class KdTree:
    """A k-d tree over (n, 3) points."""

    def __init__(self, points: Floats) -> None:
        self.points = np.ascontiguousarray(points)
        self._tree = KDTree(self.points, leafsize=LEAF_SIZE)

    def query_nearest(self, query_points: Floats, max_distance: float) -> tuple[Floats, Indices]:
        """The distance and index of each (..., 3) query's nearest point; inf and 0 beyond `max_distance`."""
        flat_points = np.ascontiguousarray(query_points, self.points.dtype).reshape(-1, 3)
        distances, indices = self._tree.query(flat_points, distance_upper_bound=float(max_distance))
        indices[indices >= len(self.points)] = 0
        return distances.reshape(query_points.shape[:-1]), indices.reshape(query_points.shape[:-1])

    def query_knn(self, query_points: Floats, neighbor_count: int) -> tuple[Floats, Indices]:
        """(n, k) distances and indices of the nearest points, ascending. k is at most the number of points."""
        neighbor_count = min(neighbor_count, len(self.points))
        distances, indices = self._tree.query(np.ascontiguousarray(query_points, self.points.dtype), k=neighbor_count)
        return distances.reshape(-1, neighbor_count), indices.reshape(-1, neighbor_count)

    def query_nearest_index(self, query_points: Floats) -> Indices:
        """The index of each (n, 3) query's nearest point, at any distance."""
        return self.query_knn(query_points, 1)[1][:, 0]

    def compute_spacing(self) -> float:
        """The median nearest-neighbor distance, ignoring duplicate points."""
        distances, _ = self.query_knn(self.points[:: len(self.points) // SPACING_SAMPLE_COUNT + 1], 8)
        nearest_distances = np.where(distances > 0, distances, np.inf).min(1)
        nearest_distances = np.sort(nearest_distances[np.isfinite(nearest_distances)])
        return float(nearest_distances[len(nearest_distances) // 2]) if len(nearest_distances) else 0.0


def compute_point_spacing(points: Floats) -> float:
    """The median nearest-neighbor distance, ignoring duplicate points; 0 for an empty cloud."""
    return KdTree(points).compute_spacing() if len(points) else 0.0
