"""Downsampled, shaded point clouds for display, and the choice of a camera."""

from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats
from pcreg.formats import Scan
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.normals import fit_local_planes
from pcreg.geometry.transforms import make_transform, rotate_vectors
from pcreg.inputs.sampling import sample_usable_points
from pcreg.inspection.downsampling import downsample_to_count

MAX_DISPLAY_POINT_COUNT = 30_000  # per scan: renders smoothly without a GPU, and takes 0.6 MB of an HTML report
SHADING_NEIGHBOR_COUNT = 12
LIGHT_DIRECTION = np.array([-0.35, 0.55, 0.76])  # in the camera frame: from the upper left
CAMERA_TILT = 0.5  # tangent of the angle between the view axis and the dominant normal, so that depth is visible
MAX_ASPECT_RATIO = 1.5  # width over height, above which two clouds are stacked vertically
MAX_VIEW_AXIS_Z = 0.95  # above this z component of the view axis, the up vector is y instead of z


class DisplayCloud(NamedTuple):
    points: Floats
    normals: Floats

    def compute_shading(self, camera_from_world: Floats, world_from_scan: Floats | None = None) -> Floats:
        """Return each point's two-sided Lambertian intensity, from 0 to 1."""
        normals = self.normals if world_from_scan is None else rotate_vectors(world_from_scan, self.normals)
        lengths = np.maximum(np.linalg.norm(normals, axis=1), np.finfo(float).tiny)
        return abs(normals @ (LIGHT_DIRECTION @ camera_from_world)) / lengths


def make_display_cloud(scan: Scan) -> DisplayCloud:
    """Sample the surface evenly, without the outliers that would enlarge the view's bounds."""
    points = downsample_to_count(sample_usable_points(scan, 0), MAX_DISPLAY_POINT_COUNT, np.random.default_rng(0))
    centered = points - points.mean(0)
    return DisplayCloud(points, fit_local_planes(KdTree(centered), centered, SHADING_NEIGHBOR_COUNT).normals)


def select_camera_rotation(cloud: DisplayCloud) -> Floats:
    """Return a 3x3 `camera_from_world` that views the cloud near its dominant normal: from above, or from outside."""
    view_axis = np.linalg.eigh(cloud.normals.T @ cloud.normals).eigenvectors[:, -1]  # points toward the camera
    offsets, cosines = cloud.points - cloud.points.mean(0), cloud.normals @ view_axis
    convexity = np.mean(np.vecdot(cloud.normals, offsets) * cosines * (1 - abs(cosines)))
    is_top_view = abs(view_axis[2]) > MAX_VIEW_AXIS_Z
    view_axis = view_axis * np.copysign(1, view_axis[2] if abs(view_axis[2]) > CAMERA_TILT else convexity)
    up = np.eye(3)[1 if is_top_view else 2]
    view_axis = view_axis + CAMERA_TILT * (-up if is_top_view else up) + CAMERA_TILT / 2 * np.cross(up, view_axis)
    right = np.cross(up, view_axis)
    axes = np.array([right, np.cross(view_axis, right), view_axis])
    return axes / np.linalg.norm(axes, axis=1, keepdims=True)


def compute_display_offset(source_points: Floats, reference_points: Floats, camera_from_world: Floats) -> Floats:
    """Return the 4x4 translation that displays the source left of the reference, or below it if both are wide."""
    source, reference = source_points @ camera_from_world.T, reference_points @ camera_from_world.T
    translation = reference.mean(0) - source.mean(0)
    width, height, _ = np.ptp(source, axis=0) + np.ptp(reference, axis=0)
    axis = int(width > MAX_ASPECT_RATIO * height)
    translation[axis] = reference[:, axis].min() - source[:, axis].max() - np.ptp(reference[:, axis]) / 10
    return make_transform(np.eye(3), translation @ camera_from_world)
