"""The space that a range scan measured as empty."""

import numpy as np

from pcreg.arrays import Floats, Mask
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.normals import fit_planes_to_neighborhoods
from pcreg.geometry.viewpoint import compute_directions

RAY_NEIGHBOR_COUNT = 8
PATCH_NEIGHBOR_COUNT = 12
MAX_ANGULAR_GAP = np.radians(160)  # between neighbors that surround a direction; collinear neighbors leave 180 degrees


class FreeSpace:
    """The rays from a sensor position to the (n, 3) points of its scan."""

    def __init__(self, points: Floats, sensor_position: Floats) -> None:
        directions, self.ranges = compute_directions(points, sensor_position)
        self.sensor_position, self.ray_tree = sensor_position, KdTree(directions)

    def is_in_front(self, points: Floats, tolerance: float) -> Mask:
        """Whether the ray nearest to each (m, 3) point ends at least `tolerance` beyond it."""
        directions, ranges = compute_directions(points, self.sensor_position)
        return self.ranges[self.ray_tree.query_nearest_index(directions)] > ranges + tolerance

    def find_violations(self, points: Floats, tolerance: float, max_patch_radius: float) -> Mask:
        """Which (m, 3) points of another scan lie on a surface patch that this scan's rays pass through.

        The rays near such a point all end at least `tolerance` beyond it. That alone also holds for a thin object
        between the rays, and for a surface at a grazing angle. So the nearest ray must be surrounded by such points,
        and end off their plane.
        """
        directions, ranges = compute_directions(points, self.sensor_position)
        rays = self.ray_tree.query_knn(directions, RAY_NEIGHBOR_COUNT)[1]
        indices = np.flatnonzero(self.ranges[rays].min(1) > ranges + tolerance)
        is_violation = np.zeros(len(points), bool)
        if len(indices):
            tree, nearest_rays = KdTree(points[indices]), rays[indices, 0]
            distances, neighbors = tree.query_knn(tree.points, PATCH_NEIGHBOR_COUNT)
            neighbors = np.where(distances < max_patch_radius, neighbors, neighbors[:, :1])
            ray_directions, normals = (
                self.ray_tree.points[nearest_rays],
                fit_planes_to_neighborhoods(tree, neighbors).normals,
            )
            ray_ends = self.sensor_position + self.ranges[nearest_rays, None] * ray_directions
            is_pierced = np.abs(np.vecdot(ray_ends - tree.points, normals)) > tolerance
            is_violation[indices] = is_pierced & is_surrounded(ray_directions, directions[indices[neighbors]])
        return is_violation


def is_surrounded(directions: Floats, neighbor_directions: Floats) -> Mask:
    """Whether each of the (n, 3) unit directions is well inside the convex hull of its (n, k, 3) neighbors."""
    first_axes = np.cross(directions, np.eye(3, dtype=directions.dtype)[np.abs(directions).argmin(1)])
    second_axes = np.cross(directions, first_axes)
    offsets = neighbor_directions - directions[:, None]
    x, y = (np.einsum("nki,ni->nk", offsets, axes) for axes in (first_axes, second_axes))
    angles = np.sort(np.arctan2(y, x), axis=1)
    return np.diff(angles, axis=1, append=angles[:, :1] + 2 * np.pi).max(1) < MAX_ANGULAR_GAP
