"""Synthetic corners with ground-truth keypoints."""

import numpy as np
from numpy.random import Generator

from pcreg.arrays import Floats
from pcreg.geometry.sampling import sample_surface
from pcreg.geometry.transforms import sample_random_rotation
from pcreg.simulator.shapes import Mesh, concatenate_meshes

CORNER_VOXEL_SIZE = 1 / 9  # relative to the edge length
GRID_SIZE, GRID_PITCH = 4, 3.5  # corners per axis, and the distance between them
SAMPLE_COUNT = 90_000


def generate_corner(rng: Generator) -> Mesh:
    """Generate three to five faces that meet at the origin, from nearly flat to sharp."""
    face_count = rng.integers(3, 6)
    azimuths = (np.arange(face_count) + rng.uniform(-0.2, 0.2, face_count)) * 2 * np.pi / face_count
    slopes = rng.uniform(0, 1.2) * rng.uniform(0.3, 1.7, face_count)
    edges = np.column_stack([np.cos(azimuths), np.sin(azimuths), slopes])
    edge_indices = np.arange(face_count)
    faces = np.column_stack([np.full(face_count, face_count), edge_indices, np.roll(edge_indices, 1)])
    return Mesh(np.vstack([edges / np.linalg.norm(edges, axis=1, keepdims=True), np.zeros(3)]), faces)


def generate_corner_grid(rng: Generator) -> tuple[list[Floats], Floats]:
    """Return two noisy samplings of a grid of corners, and the corner positions."""
    positions = (np.indices([GRID_SIZE] * 3).reshape(3, -1).T - (GRID_SIZE - 1) / 2) * GRID_PITCH
    mesh = concatenate_meshes(
        generate_corner(rng).rotate(sample_random_rotation(rng)).translate(*position) for position in positions
    )
    noise = rng.normal(0, rng.uniform(0, 0.15) * CORNER_VOXEL_SIZE, (2, SAMPLE_COUNT, 3))
    return [(sample_surface(*mesh, SAMPLE_COUNT, rng) + offsets).astype(np.float32) for offsets in noise], positions
