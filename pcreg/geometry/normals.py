"""Normal estimation by local plane fits."""

from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.geometry.kdtree import KdTree


class LocalPlanes(NamedTuple):
    centers: Floats  # (n, 3) the mean of each neighborhood
    normals: Floats  # (n, 3) unit length, of either sign
    surface_variation: Floats  # (n,) the fraction of the variance along the normal: 0 if planar, 1/3 at most
    residual_std: Floats  # (n,) the standard deviation along the normal


def fit_local_planes(tree: KdTree, query_points: Floats, neighbor_count: int) -> LocalPlanes:
    """Fit a plane to the `neighbor_count` nearest points of each (n, 3) query."""
    return fit_planes_to_neighborhoods(tree, tree.query_knn(query_points, neighbor_count)[1])


def fit_planes_to_neighborhoods(tree: KdTree, indices: Indices) -> LocalPlanes:
    """Fit a plane to each row of (n, k) `indices` into the tree's points."""
    # Layout (3, k, n): reductions run over long contiguous rows. Indexing `points.T` would copy the whole cloud.
    offsets = np.ascontiguousarray(tree.points.take(indices.T, axis=0).transpose(2, 0, 1))
    centers = offsets.mean(1)
    offsets -= centers[:, None]
    covariance = np.einsum("ikn,jkn->ijn", offsets, offsets).astype(np.float64) / indices.shape[1]
    total_variance = np.maximum(np.trace(covariance), 1e-30)
    variation, normals = compute_smallest_eigenpair(covariance / total_variance)
    fields = centers.T, normals.T, variation, np.sqrt(variation * total_variance)
    return LocalPlanes(*(np.ascontiguousarray(field, tree.points.dtype) for field in fields))


def compute_smallest_eigenpair(matrices: Floats) -> tuple[Floats, Floats]:
    """The smallest eigenvalues and their (3, n) eigenvectors of (3, 3, n) covariances with trace 1.

    The characteristic cubic has a closed form, which is several times faster than `eigh` on small matrices.
    """
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = matrices
    a, b, c = xx - 1 / 3, yy - 1 / 3, zz - 1 / 3
    radius = np.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6) + 1e-30
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    angle = np.arccos(np.clip(determinant / (2 * radius * radius * radius), -1, 1)) / 3
    eigenvalues = np.maximum(1 / 3 + 2 * radius * np.cos(angle + 2 * np.pi / 3), 0)

    # Every column of the adjugate of (matrix - value) is parallel to the eigenvector; the longest is most accurate.
    # The 1e-7 offset keeps it non-zero for collinear points, whose two smallest eigenvalues are equal.
    a, b, c = (entry - eigenvalues + 1e-7 for entry in (xx, yy, zz))
    ab, ac, bc = xz * yz - xy * c, xy * yz - xz * b, xy * xz - a * yz
    adjugate = np.array([[b * c - yz * yz, ab, ac], [ab, a * c - xz * xz, bc], [ac, bc, a * b - xy * xy]])
    longest_columns = np.abs(adjugate.diagonal()).argmax(1)
    eigenvectors = adjugate[:, longest_columns, np.arange(len(eigenvalues))]
    return eigenvalues, eigenvectors / np.maximum(np.linalg.norm(eigenvectors, axis=0), 1e-300)
