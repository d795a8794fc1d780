"""Multi-scale curvature and boundary features of a downsampled scan."""

from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.geometry.pyramid import Pyramid

NEIGHBOR_COUNT = 12
KERNEL_SIGMA_VOXELS = 1.2  # of the Gaussian that weights the neighbors
SMOOTHING_STEP_COUNTS = (1, 2, 5)  # from each scale to the next


class NeighborGraph(NamedTuple):
    """A weighted k-nearest-neighbor graph. Each point is its own first neighbor."""

    neighbor_indices: Indices  # (n, k)
    distances: Floats  # (n, k) in voxels
    weights: Floats  # (n, k), each row summing to 1

    def smooth(self, values: Floats) -> Floats:
        return np.asarray(np.vecmat(self.weights, values.take(self.neighbor_indices, axis=0)))


def build_neighbor_graph(pyramid: Pyramid) -> NeighborGraph:
    distances, neighbor_indices = pyramid.base.tree.query_knn(pyramid.base.points, NEIGHBOR_COUNT)
    distances /= pyramid.voxel_size
    weights = np.exp(-0.5 * (distances / KERNEL_SIGMA_VOXELS) ** 2)
    return NeighborGraph(neighbor_indices.astype(np.int32), distances, weights / weights.sum(1, keepdims=True))


def compute_curvature_features(pyramid: Pyramid, graph: NeighborGraph) -> Floats:
    """Return (n, 30) features that are invariant to rigid transforms and to the signs of the normals."""
    normals, moments_by_scale = pyramid.base.normals, [compute_local_moments(pyramid, graph)]
    for step_count in SMOOTHING_STEP_COUNTS:
        moments = moments_by_scale[-1]
        for _ in range(step_count):
            moments = graph.smooth(moments)
        moments_by_scale.append(moments)

    # Orient each normal along the smoothed curvature vector, toward the concave side.
    oriented_normals = normals * np.sign(np.einsum("ni,ni->n", moments_by_scale[1][:, 3:6], normals))[:, None]
    columns = []
    for scale_index, moments in enumerate(moments_by_scale):
        height_curvature, normal_curvature, tangential_offset, normal_tensor, scalars = np.split(
            np.ascontiguousarray(moments.T), [3, 6, 9, 15]
        )
        columns += [
            np.arcsinh(20 * (height_curvature * oriented_normals.T).sum(0)),
            np.arcsinh(10 * (normal_curvature * oriented_normals.T).sum(0)),
            np.linalg.norm(tangential_offset, axis=0),
            np.log(scalars[0] + 0.01),
            *scalars[1:],
        ]
        if scale_index:  # an unsmoothed tensor has rank 1
            columns += compute_tensor_invariants(normal_tensor)
    return np.column_stack(columns)


def compute_local_moments(pyramid: Pyramid, graph: NeighborGraph) -> Floats:
    """Return (n, 18) quantities that can be averaged over neighbors.

    Curvatures are stored as vectors along the normal, in which the normal's sign cancels.
    """
    points, normals, weights = pyramid.base.points / pyramid.voxel_size, pyramid.base.normals, graph.weights
    offsets = points.take(graph.neighbor_indices, axis=0) - points[:, None]
    neighbor_normals = normals.take(graph.neighbor_indices, axis=0)
    heights, cosines = np.matvec(offsets, normals), np.matvec(neighbor_normals, normals)
    normal_changes = heights - np.sign(cosines) * np.einsum("nki,nki->nk", neighbor_normals, offsets)
    mean_square_distance = np.vecdot(weights, graph.distances**2)[:, None] + 0.1
    mean_height, mean_normal_change = np.vecdot(weights, heights)[:, None], np.vecdot(weights, normal_changes)[:, None]
    tangential_offset = np.vecmat(weights, offsets) - mean_height * normals  # points away from a boundary
    rows, columns = np.triu_indices(3)
    return np.column_stack(
        [
            mean_height * normals / mean_square_distance,
            mean_normal_change * normals / mean_square_distance,
            tangential_offset,
            normals[:, rows] * normals[:, columns],
            np.sqrt(pyramid.base.planes.surface_variation),
            1 / weights[:, 0],  # kernel density
            np.linalg.norm(tangential_offset, axis=1),
        ]
    )


def compute_tensor_invariants(normal_tensor: Floats) -> list[Floats]:
    """Return the logs of the second and third invariants of the mean of n n^T, given as its upper triangle.

    The second is large at edges and corners, and the third only at corners.
    """
    xx, xy, xz, yy, yz, zz = normal_tensor
    minor_sum = xx * yy + xx * zz + yy * zz - xy * xy - xz * xz - yz * yz
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    return [np.log(np.abs(minor_sum) + 5e-4), np.log(np.abs(determinant) + 1e-6)]
