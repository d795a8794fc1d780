"""Procedural meshes: primitives, organic shapes and machined parts. z is up."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from pcreg.arrays import Floats, Indices
from pcreg.geometry.transforms import convert_rotation_vector, sample_random_rotation


class Mesh(NamedTuple):
    vertices: Floats
    triangles: Indices

    def scale(self, factors: ArrayLike) -> Self:
        return self._replace(vertices=self.vertices * np.asarray(factors, float))

    def rotate(self, rotation: Floats) -> Self:
        return self._replace(vertices=self.vertices @ rotation.T)

    def rotate_about(self, x: float = 0, y: float = 0, z: float = 0) -> Self:
        """Rotate by the rotation vector (x, y, z), in radians."""
        return self.rotate(convert_rotation_vector(np.array([x, y, z], float)))

    def translate(self, x: float = 0, y: float = 0, z: float = 0) -> Self:
        return self._replace(vertices=self.vertices + np.array([x, y, z]))

    def place_on_ground(self) -> Self:
        """Center over the origin, with the lowest point at z = 0."""
        low, high = self.vertices.min(0), self.vertices.max(0)
        return self.translate(-(low[0] + high[0]) / 2, -(low[1] + high[1]) / 2, -low[2])

    def normalize(self) -> Self:
        """Center, and scale to a maximum extent of 1."""
        low, high = self.vertices.min(0), self.vertices.max(0)
        return self.translate(*(-(low + high) / 2)).scale(1 / (high - low).max())


def concatenate_meshes(meshes: Iterable[Mesh]) -> Mesh:
    parts = list(meshes)
    vertex_offsets = np.cumsum([0] + [len(part.vertices) for part in parts[:-1]])
    triangles = [part.triangles + start for part, start in zip(parts, vertex_offsets, strict=True)]
    return Mesh(np.concatenate([part.vertices for part in parts]), np.concatenate(triangles))


def make_grid_mesh(grid: Floats) -> Mesh:
    """Triangulate a (rows, columns, 3) grid of points."""
    index = np.arange(grid.shape[0] * grid.shape[1]).reshape(grid.shape[:2])
    corners = np.stack([index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]], axis=-1).reshape(-1, 4)
    return Mesh(grid.reshape(-1, 3), np.concatenate([corners[:, :3], corners[:, [0, 2, 3]]]))


def make_surface_of_revolution(radii: ArrayLike, heights: ArrayLike, sides: int = 20) -> Mesh:
    """Revolve a profile about the z axis."""
    angles = np.linspace(0, 2 * np.pi, sides + 1) + np.pi / sides
    radius, height = np.asarray(radii, float)[:, None], np.asarray(heights, float)[:, None]
    return make_grid_mesh(
        np.stack(np.broadcast_arrays(radius * np.cos(angles), radius * np.sin(angles), height), axis=-1)
    )


def make_cylinder(radius: float, height: float, sides: int = 20) -> Mesh:
    return make_surface_of_revolution([0, radius, radius, 0], [0, 0, height, height], sides)


UNIT_BOX = make_cylinder(np.sqrt(0.5), 1, sides=4)


def make_box(width: float, depth: float, height: float) -> Mesh:
    """Make a box that stands on the origin."""
    return UNIT_BOX.scale([width, depth, height])


def make_sphere(rows: int = 12) -> Mesh:
    """Make a sphere of radius 1."""
    angles = np.linspace(0, np.pi, rows + 1)
    return make_surface_of_revolution(np.sin(angles), -np.cos(angles), 2 * rows)


def generate_rounded_box(width: float, depth: float, height: float, rng: Generator) -> Mesh:
    """Generate a superellipsoid that stands on the origin."""
    sphere = make_sphere(10)
    power = rng.uniform(3, 10)
    rounded = sphere.vertices / np.linalg.norm(sphere.vertices, power, axis=1, keepdims=True)
    return Mesh(rounded, sphere.triangles).scale([width / 2, depth / 2, height / 2]).translate(z=height / 2)


def sample_smooth_noise(points: Floats, wavelength: float, rng: Generator, channels: int = 1) -> Floats:
    """Evaluate a smooth random field of about unit variance at (..., d) points, as (..., channels)."""
    count = 10
    frequencies = rng.normal(size=(points.shape[-1], count)) * (2 * np.pi / wavelength / np.sqrt(points.shape[-1]))
    phases = (points @ frequencies + rng.uniform(0, 2 * np.pi, count)).astype(np.float32)
    return np.asarray(np.sin(phases) @ rng.normal(size=(count, channels)) * np.sqrt(2 / count))


def warp_mesh(mesh: Mesh, wavelength: float, amplitude: float, rng: Generator) -> Mesh:
    return mesh._replace(vertices=mesh.vertices + amplitude * sample_smooth_noise(mesh.vertices, wavelength, rng, 3))


def generate_cloth(width: float, depth: float, fold_height: float, rng: Generator, cells: int = 30) -> Mesh:
    """Generate a horizontal sheet with creases of about `fold_height`."""
    flat = np.stack(np.meshgrid(np.linspace(-0.5, 0.5, cells), np.linspace(-0.5, 0.5, cells)), axis=-1)
    creases = np.abs(sample_smooth_noise(flat * [1, rng.uniform(0.1, 1)], rng.uniform(0.2, 0.6), rng))
    return make_grid_mesh(np.concatenate([flat * [width, depth], fold_height * creases], axis=-1))


def generate_vase(rng: Generator) -> Mesh:
    """Generate a surface of revolution of height 1, such as a bottle, bowl or pot."""
    count = rng.integers(3, 8)
    heights = np.r_[0, 0, np.sort(rng.random(count - 2)), 1, rng.choice([1, 0.2])]
    return make_surface_of_revolution(np.r_[0, rng.uniform(0.08, 0.5, count), 0], heights)


def generate_blob(rng: Generator, rows: int = 14) -> Mesh:
    """Generate a randomly deformed sphere with a radius of about 1."""
    sphere = make_sphere(rows)
    log_radius = sum(
        rng.uniform(0, 0.14) * length * sample_smooth_noise(sphere.vertices, length, rng)
        for length in (2, 1, 0.5, 0.25)
    )
    return sphere._replace(vertices=sphere.vertices * np.exp(log_radius))


def generate_figure(rng: Generator) -> Mesh:
    """Generate a statue-like body with branching limbs."""
    parts = [generate_blob(rng, 48).scale(rng.uniform(0.5, 1, 3))]
    joints: list[Floats] = [np.zeros(3)]
    for _ in range(rng.integers(3, 12)):
        rotation, length = sample_random_rotation(rng), rng.uniform(0.3, 0.9)
        start = joints[rng.integers(len(joints))]
        start = start if start.any() else 0.5 * rotation[:, 2]
        limb = generate_blob(rng, 22).scale([*(length * rng.uniform(0.15, 0.7, 2)), length]).translate(z=0.6 * length)
        parts.append(limb.rotate(rotation).translate(*start))
        joints.append(start + 1.2 * length * rotation[:, 2])
    return warp_mesh(concatenate_meshes(parts), 3, 0.15, rng).normalize()


def generate_machined_part(rng: Generator) -> Mesh:
    """Generate a block or shaft with bosses, ribs, sleeves and nuts."""
    size = rng.uniform([0.5, 0.3, 0.05], [1, 1, 0.5])
    parts = [make_box(*size) if rng.random() < 0.6 else generate_vase(rng).scale([size[0], size[0], 2 * size[2]])]
    for _ in range(rng.integers(4, 14)):
        radius, height = rng.uniform(0.04, 0.22), rng.uniform(0.1, 0.5)
        feature = [
            make_box(rng.uniform(0.03, 0.5), rng.uniform(0.03, 0.5), height),
            make_cylinder(radius, height, int(rng.choice([3, 6, 24]))),
            make_surface_of_revolution(radius * np.array([1, 1, 0.6, 0.6, 1]), [0, height, height, 0, 0]),
            generate_rounded_box(rng.uniform(0.1, 0.4), rng.uniform(0.1, 0.4), height, rng),
        ][rng.integers(4)]
        tilt = np.eye(3)[rng.integers(3)] * rng.choice([0, 2, 2, -2, 4, 1]) * np.pi / 4
        parts.append(feature.rotate_about(*tilt).translate(*(size * rng.uniform([-0.5, -0.5, 0], [0.5, 0.5, 1]))))
    return concatenate_meshes(parts).normalize()
