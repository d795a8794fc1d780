"""Downsampling of clouds and sampling of meshes."""

import numpy as np
from numpy.typing import NDArray

from pcreg.arrays import Floats, Indices
from pcreg.geometry.statistics import compute_quantile

AXIS_BITS = 21  # three voxel coordinates are packed into one 64-bit key
AXIS_VOXEL_COUNT = 2**AXIS_BITS
ORDER_VOXEL_COUNT, ORDER_SAMPLE_COUNT = 200, 1000  # voxels across the 5% to 95% extent; points to estimate it


def compute_voxel_keys(points: Floats, voxel_size: float) -> Indices:
    """An integer key for each point's voxel. Voxel coordinates are clipped to about +-1e6."""
    coordinates = np.floor(points * (1 / voxel_size))
    np.clip(coordinates, -AXIS_VOXEL_COUNT // 2, AXIS_VOXEL_COUNT // 2 - 1, out=coordinates)
    x, y, z = coordinates.astype(np.int64).T
    return (x * AXIS_VOXEL_COUNT + y) * AXIS_VOXEL_COUNT + z


def downsample_voxels(points: Floats, voxel_size: float, grid_axes: Floats | None = None) -> Floats:
    """The centroid of each occupied voxel. `grid_axes` has the grid's axes as columns."""
    keys = compute_voxel_keys(points if grid_axes is None else points @ grid_axes.astype(points.dtype), voxel_size)
    order = keys.argsort()
    starts = np.flatnonzero(np.diff(keys[order], prepend=keys[order[0]] - 1))
    sums = np.add.reduceat(points.take(order, axis=0), starts, dtype=np.float64)
    return np.asarray(sums / np.diff(starts, append=len(keys))[:, None], points.dtype)


def count_occupied_voxels(points: Floats, voxel_size: float) -> int:
    """The number of voxels that contain a point."""
    return int(np.count_nonzero(np.diff(np.sort(compute_voxel_keys(points, voxel_size))))) + 1


def compute_spatial_order(points: Floats) -> Indices:
    """A cache-friendly permutation: neighbor queries on a large cloud are several times faster in this order."""
    subsample = sample_strided_points(points, ORDER_SAMPLE_COUNT)
    low, high = compute_quantile(subsample, 0.05), compute_quantile(subsample, 0.95)
    return compute_voxel_keys(points - low, float((high - low).max() / ORDER_VOXEL_COUNT) or 1.0).argsort()


def sample_strided_points[Scalar: np.generic](points: NDArray[Scalar], count: int) -> NDArray[Scalar]:
    """About `count` points at a fixed stride, or all of them if there are fewer."""
    return points[:: max(1, round(len(points) / count))]


def sample_random_points(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    """A random subset of `count` rows in their original order, or all of them if there are fewer."""
    if len(points) <= count:
        return points
    return points.take(np.sort(rng.choice(len(points), count, replace=False, shuffle=False)), axis=0)


def sample_surface(vertices: Floats, triangles: Indices, count: int, rng: np.random.Generator) -> Floats:
    """Sample a mesh uniformly by area. A mesh with zero area returns its vertices."""
    return sample_faces(vertices, triangles, count, rng)[0]


def sample_faces(
    vertices: Floats, triangles: Indices, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats | None, Indices | None]:
    """The points of `sample_surface`, with each one's unnormalized face normal and triangle index."""
    corner, first_edge, second_edge = (vertices.take(column, axis=0) for column in triangles.T)
    first_edge -= corner
    second_edge -= corner
    normals = np.cross(first_edge, second_edge)
    cumulative_areas = np.cumsum(np.linalg.norm(normals, axis=1))
    if not cumulative_areas[-1] > 0:
        return vertices, None, None
    triangle_indices = np.searchsorted(
        cumulative_areas, (np.arange(count) + rng.random()) * (cumulative_areas[-1] / count)
    ).clip(max=len(cumulative_areas) - 1)
    barycentric = rng.random((count, 2))
    barycentric = np.where(barycentric.sum(1, keepdims=True) > 1, 1 - barycentric, barycentric)
    corner, first_edge, second_edge, normals = (
        rows.take(triangle_indices, axis=0) for rows in (corner, first_edge, second_edge, normals)
    )
    return corner + barycentric[:, :1] * first_edge + barycentric[:, 1:] * second_edge, normals, triangle_indices
