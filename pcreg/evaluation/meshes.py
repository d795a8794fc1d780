"""ModelNet-style point clouds sampled from meshes: ModelNet's OFF files, or generated shapes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import trimesh

from pcreg.arrays import Floats, Indices
from pcreg.errors import InputError
from pcreg.evaluation.splits import CLASS_COUNT, Split
from pcreg.formats import read_scan
from pcreg.simulator.furniture import generate_furniture
from pcreg.simulator.shapes import generate_figure, generate_machined_part

POINT_COUNT = 2048  # per shape, as in the official archive
SYNTHETIC_SHAPE_COUNT = 400  # ten per label; a protocol that tests half of them takes a few minutes
SYNTHETIC_SEED = 40_404  # no training run uses this seed
Z_UP_TO_Y_UP = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])  # applied to row vectors; the official points have y up


def sample_mesh_cloud(vertices: Floats, triangles: Indices, seed: int) -> Floats:
    """Sample a z-up mesh. Returns (n, 6) points and face normals, normalized to the unit sphere with y up."""
    mesh = trimesh.Trimesh(vertices @ Z_UP_TO_Y_UP, triangles, process=False)
    points, face_indices, *_ = trimesh.sample.sample_surface(mesh, POINT_COUNT, seed=seed)
    points = points - points.mean(0)
    normals = mesh.triangles_cross[face_indices]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return np.column_stack([points / np.linalg.norm(points, axis=1).max(), normals]).astype(np.float32)


def open_mesh_split(mesh_paths: Sequence[Path], data_directory: Path) -> Split:
    """`mesh_paths` are sorted, and end in CLASS/SPLIT/NAME.off."""
    class_names, labels = np.unique([path.parent.parent.name for path in mesh_paths], return_inverse=True)

    def load_cloud(index: int) -> Floats:
        mesh = read_scan(mesh_paths[index])
        edges = np.diff(mesh.points[mesh.triangles], axis=1)
        if not np.cross(edges[:, 0], edges[:, 1]).any():
            raise InputError(f"{mesh_paths[index]}: has no faces to sample")
        return sample_mesh_cloud(mesh.points, mesh.triangles, index)

    contents = f"{len(mesh_paths):,} meshes of {len(class_names)} classes"
    return Split(labels, load_cloud, True, f"{data_directory}: {contents}, sampled at random: not the official points")


def generate_synthetic_split() -> Split:
    """Generate furniture, figures and machined parts. The labels only determine which protocols test a shape."""
    generators = (lambda rng: generate_furniture(rng, []), generate_figure, generate_machined_part)

    def generate_cloud(index: int) -> Floats:
        rng = np.random.default_rng([SYNTHETIC_SEED, index])
        return sample_mesh_cloud(*generators[rng.choice(3, p=[0.6, 0.2, 0.2])](rng), index)

    contents = f"{SYNTHETIC_SHAPE_COUNT} generated shapes of the kinds that pcreg trains on, not ModelNet40"
    return Split(np.arange(SYNTHETIC_SHAPE_COUNT) % CLASS_COUNT, generate_cloud, True, f"synthetic: {contents}")
