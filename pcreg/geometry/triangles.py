"""Vectorized triangle operations. Arrays have one column per triangle, so that NumPy works along contiguous rows."""

import numpy as np

from pcreg.arrays import Floats, Indices

MIN_SINE = 1e-12  # of a triangle's first angle; below it, the normal is dominated by rounding error


def dot_columns(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->j", first, second)


def build_triangle_table(corners: Floats) -> tuple[Indices, Floats]:
    """The indices of the non-degenerate (xyz, corner, m) triangles, and their first corner, edges and unit normal."""
    first, second = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    normals = np.cross(first, second, axis=0)
    squares = dot_columns(normals, normals)
    valid_indices = np.flatnonzero(squares > MIN_SINE**2 * dot_columns(first, first) * dot_columns(second, second))
    table = np.concatenate([corners[:, 0], first, second, normals]).take(valid_indices, axis=1)
    table[-3:] /= np.sqrt(squares[valid_indices])
    return valid_indices, table


def compute_closest_offsets(queries: Floats, table: Floats) -> tuple[Floats, Floats]:
    """For (3, n) queries, the offset to the closest point of each one's triangle, and the signed plane distance."""
    first, second, normals = table[3:6], table[6:9], table[9:]
    position = queries - table[:3]
    plane_distances = dot_columns(position, normals)
    is_inside = np.ones(len(plane_distances), bool)
    offsets, min_squares = np.empty_like(position), np.full(len(plane_distances), np.inf)
    nx, ny, nz = normals
    for start, edge in ((position, first), (position - first, second - first), (position - second, -second)):
        (x, y, z), (a, b, c) = start, edge
        is_inside &= nx * (b * z - c * y) + ny * (c * x - a * z) + nz * (a * y - b * x) >= 0
        to_edge = edge * (dot_columns(start, edge) / dot_columns(edge, edge)).clip(0, 1) - start
        squares = dot_columns(to_edge, to_edge)
        offsets, min_squares = np.where(squares < min_squares, to_edge, offsets), np.minimum(squares, min_squares)
    return np.where(is_inside, -plane_distances * normals, offsets), plane_distances


def split_long_triangles(corners: Floats, max_splits: int) -> tuple[Floats, Indices]:
    """Bisect the longest (xyz, corner, m) triangles up to `max_splits` times. Returns pieces and parent indices."""
    parent_indices, squares = np.arange(corners.shape[2]), compute_squared_edge_lengths(corners)
    while True:
        longest = squares.max(0)
        long_indices = np.flatnonzero(longest > longest.max() / 2)
        max_splits -= len(long_indices)
        if max_splits < 0 or not len(long_indices):
            return corners, parent_indices
        start = squares[:, long_indices].argmax(0)
        a, b, c = (corners[:, (start + step) % 3, long_indices] for step in range(3))
        first_half, second_half = np.stack([a, (a + b) / 2, c], axis=1), np.stack([(a + b) / 2, b, c], axis=1)
        corners, parent_indices = (
            np.concatenate([corners, second_half], axis=2),
            np.r_[parent_indices, parent_indices[long_indices]],
        )
        squares = np.column_stack([squares, compute_squared_edge_lengths(second_half)])
        corners[:, :, long_indices], squares[:, long_indices] = first_half, compute_squared_edge_lengths(first_half)


def compute_squared_edge_lengths(corners: Floats) -> Floats:
    """The squared length of the edge from each corner to the next."""
    edges = np.roll(corners, -1, axis=1) - corners
    return np.einsum("ijk,ijk->jk", edges, edges)
