"""Signed distance functions of meshes and point clouds."""

from collections.abc import Callable

import numpy as np

from pcreg.arrays import Floats, Indices, Mask
from pcreg.errors import InputError
from pcreg.formats import Scan
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.mesh_distance import MeshBvh
from pcreg.geometry.normals import fit_planes_to_neighborhoods
from pcreg.geometry.sampling import compute_spatial_order, sample_strided_points
from pcreg.geometry.statistics import compute_quantile
from pcreg.inspection.normal_orientation import NormalOrientation
from pcreg.preprocessing.filters import compute_unique_mask

type SignedDistanceFunction = Callable[[Floats], Floats]  # (n, 3) query points -> (n,) signed distances

CENTER_SAMPLE_COUNT = 1000  # the center is only a local origin, so an estimate suffices
PLANE_NEIGHBOR_COUNT = 12  # fewer give noisy normals, and more smooth out edges
BOUNDARY_NEIGHBOR_COUNT = 32
# Tangential offset of the neighborhood's centroid over its radius: 0.42 on a straight boundary, about 0.12 elsewhere.
MIN_BOUNDARY_OFFSET_RATIO = 0.3
# Tangential over normal distance, up to which a query point is above the surface. A box's corner needs 1.4.
MAX_TANGENTIAL_RATIO = 2


def make_distance_function(reference: Scan) -> SignedDistanceFunction:
    is_mesh = len(reference.triangles) > 0
    return make_mesh_distance_function(reference) if is_mesh else make_cloud_distance_function(reference)


def make_mesh_distance_function(mesh: Scan) -> SignedDistanceFunction:
    """The exact distance to the nearest face, positive on the side from which its winding is counterclockwise."""
    try:
        bvh = MeshBvh(mesh.points, mesh.triangles)
    except ValueError:
        raise InputError(f"{mesh.path}: cannot be a reference for deviations: all its faces have zero area") from None

    def compute_distances(query_points: Floats) -> Floats:
        closest = bvh.query_closest_points(query_points)
        return np.copysign(closest.distances, np.vecdot(query_points - closest.points, closest.normals))

    return compute_distances


def make_cloud_distance_function(cloud: Scan) -> SignedDistanceFunction:
    """The distance to the tangent plane at the nearest point, or NaN beyond the cloud's boundary."""
    center = compute_quantile(sample_strided_points(cloud.points, CENTER_SAMPLE_COUNT))
    order = compute_spatial_order(cloud.points)
    unique_indices = order[compute_unique_mask(cloud.points - center)[order]]
    if len(unique_indices) < PLANE_NEIGHBOR_COUNT:
        raise InputError(
            f"{cloud.path}: too few points: a reference for deviations needs {PLANE_NEIGHBOR_COUNT} distinct points, "
            f"and it has {len(unique_indices)}"
        )
    tree = KdTree(cloud.points.take(unique_indices, axis=0) - center)
    stored_normals = (
        np.zeros((len(tree.points), 1)) if cloud.normals is None else np.nan_to_num(cloud.normals[unique_indices])
    )
    has_normal = stored_normals.any(axis=1)
    orientation = None if has_normal.all() else NormalOrientation(tree.points)

    def get_positive_directions(indices: Indices, neighbor_count: int) -> Floats:
        estimated_normals: Floats = np.zeros(3)
        if orientation and len(indices):
            estimated_normals = orientation.query_mean_normals(tree.points[indices], neighbor_count)
        return np.where(has_normal[indices, None], stored_normals[indices], estimated_normals)

    def compute_distances(query_points: Floats) -> Floats:
        query_points = query_points - center
        nearest_indices, inverse = np.unique(tree.query_nearest_index(query_points), return_inverse=True)
        nearest_points = tree.points[nearest_indices]
        neighbor_distances, neighbor_indices = tree.query_knn(nearest_points, PLANE_NEIGHBOR_COUNT)
        normals = fit_planes_to_neighborhoods(tree, neighbor_indices).normals
        normals *= np.copysign(1, np.vecdot(normals, get_positive_directions(nearest_indices, 1)))[:, None]

        offsets = query_points - nearest_points[inverse]
        signed_distances, point_distances = np.vecdot(offsets, normals[inverse]), np.linalg.norm(offsets, axis=1)
        tangential_distances = np.sqrt(np.maximum(point_distances**2 - signed_distances**2, 0))

        # A query that projects outside the fitted neighborhood, as at a convex edge, gets the point-to-point distance.
        off_plane = np.flatnonzero(tangential_distances > neighbor_distances[inverse, -1])
        indices = nearest_indices[inverse[off_plane]]
        is_undefined = tangential_distances[off_plane] > MAX_TANGENTIAL_RATIO * abs(signed_distances[off_plane])
        is_undefined |= compute_boundary_mask(tree, indices)
        signs = np.vecdot(offsets[off_plane], get_positive_directions(indices, PLANE_NEIGHBOR_COUNT))
        signed_distances[off_plane] = np.where(is_undefined, np.nan, np.copysign(point_distances[off_plane], signs))
        return signed_distances

    return compute_distances


def compute_boundary_mask(tree: KdTree, indices: Indices) -> Mask:
    """Return whether each of `tree.points[indices]` is a boundary point, with its neighbors mostly on one side."""
    if not len(indices):
        return np.zeros(0, bool)
    unique_indices, inverse = np.unique(indices, return_inverse=True)
    points = tree.points[unique_indices]
    neighbor_distances, neighbor_indices = tree.query_knn(points, BOUNDARY_NEIGHBOR_COUNT)
    planes = fit_planes_to_neighborhoods(tree, neighbor_indices)
    centroid_offsets = np.linalg.norm(np.cross(planes.centers - points, planes.normals), axis=1)
    return (centroid_offsets > MIN_BOUNDARY_OFFSET_RATIO * neighbor_distances[:, -1])[inverse]
