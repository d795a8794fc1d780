"""Meshes and clouds with known transforms. Every `true_transform` maps the source to the reference."""

from pathlib import Path

import numpy as np

from pcreg.geometry.sampling import sample_faces, sample_surface
from pcreg.geometry.transforms import (
    convert_rotation_vector,
    invert_transform,
    make_transform,
    sample_random_rotation,
    transform_points,
)
from pcreg.simulator.shapes import (
    concatenate_meshes,
    generate_blob,
    generate_figure,
    make_box,
    make_cylinder,
    make_surface_of_revolution,
    sample_smooth_noise,
)

EXAMPLES = Path(__file__).parent.parent / "examples"
SOURCE, REFERENCE = EXAMPLES / "source.ply", EXAMPLES / "reference.ply"


def make_asymmetric_mesh(seed):
    """A closed surface with no symmetry and unit extent."""
    return generate_blob(np.random.default_rng([seed, 9]), 60).scale([1, 0.8, 0.6]).normalize()


def make_scan_pair(mesh, seed=0, count=12_000, noise=0.0003, cut=False):
    """Two samplings of a mesh in random frames, and the true transform."""
    rng = np.random.default_rng(seed)
    source, reference = (sample_surface(*mesh, count, rng) + rng.normal(0, noise, (count, 3)) for _ in range(2))
    if cut:
        source, reference = source[source[:, 0] < 0.2], reference[reference[:, 0] > -0.2]
    true_transform = make_transform(sample_random_rotation(rng), rng.normal(size=3))
    return transform_points(invert_transform(true_transform), source), reference, true_transform


def compute_mean_error(transform, true_transform, points):
    return np.linalg.norm(transform_points(transform, points) - transform_points(true_transform, points), axis=1).mean()


def save_obj(path, vertices, triangles=()):
    lines = [f"v {x} {y} {z}" for x, y, z in vertices] + [f"f {a + 1} {b + 1} {c + 1}" for a, b, c in triangles]
    Path(path).write_text("\n".join(lines))
    return path


def apply_random_pose(points, rng, translation_sigma=1.0):
    """The points in a random pose, and the transform that restores them."""
    true_transform = make_transform(sample_random_rotation(rng), translation_sigma * rng.normal(size=3))
    return transform_points(invert_transform(true_transform), points), true_transform


def make_transform_degrees(degrees, translation=(0, 0, 0)):
    """A transform from a rotation vector in degrees and a translation."""
    return make_transform(convert_rotation_vector(np.radians(degrees)), np.array(translation, float))


def sample_noisy_points(mesh, count, rng, noise=0.0001):
    return sample_surface(*mesh, count, rng) + rng.normal(0, noise, (count, 3))


def sample_points_with_normals(mesh, count, rng, noise=0.0001):
    """(n, 6) points and unit normals."""
    points, normals, _ = sample_faces(*mesh, count, rng)
    return np.c_[points + rng.normal(0, noise, (count, 3)), normals / np.linalg.norm(normals, axis=1, keepdims=True)]


def make_statue_mesh(seed):
    """A figure with a rough surface, 0.2 high."""
    rng = np.random.default_rng([seed, 4])
    mesh = generate_figure(rng)
    return mesh._replace(vertices=mesh.vertices + 0.004 * sample_smooth_noise(mesh.vertices, 0.12, rng, 3)).scale(0.2)


def make_housing_mesh(wall_thickness):
    """A hollow CAD part, 0.2 long: large planar faces, finely tessellated bosses, an inner wall and hidden ribs."""
    inner = make_box(0.2 - 2 * wall_thickness, 0.12 - 2 * wall_thickness, 0.06 - 2 * wall_thickness).translate(
        z=wall_thickness
    )
    ribs = [
        make_box(0.002, 0.12 - 2 * wall_thickness, 0.06 - 2 * wall_thickness).translate(x, 0, wall_thickness)
        for x in (-0.06, -0.01, 0.05)
    ]
    bosses = [
        make_cylinder(0.018, 0.025, 96).translate(0.055, 0.02, 0.06),
        make_surface_of_revolution([0.012, 0.012, 0.007, 0.007], [0, 0.015, 0.015, 0], 64).translate(
            -0.06, -0.03, 0.06
        ),
        make_box(0.05, 0.02, 0.012).translate(-0.03, 0.03, 0.06),
        make_box(0.03, 0.015, 0.025).translate(0.04, -0.0675, 0.015),
    ]
    return concatenate_meshes(
        [make_box(0.2, 0.12, 0.06), inner._replace(triangles=inner.triangles[:, ::-1]), *ribs, *bosses]
    )


def scan_orthographic(mesh, direction, rng, rays=40_000, noise=0.0001):
    """The first intersections of parallel rays from `direction` with a small mesh."""
    frame = np.linalg.qr(np.c_[direction, rng.normal(size=(3, 2))]).Q[:, ::-1]
    frame *= np.sign(frame[:, 2] @ direction)
    vertices = mesh.vertices @ frame
    positions, depths = rng.uniform(vertices.min(0)[:2], vertices.max(0)[:2], (rays, 2)), np.full(rays, -np.inf)
    positions = positions[positions[:, 0].argsort()]
    for corners in vertices[mesh.triangles]:
        edges = corners[1:] - corners[0]
        if abs(np.linalg.det(edges[:, :2])) > 1e-14:
            rows = slice(*np.searchsorted(positions[:, 0], [corners[:, 0].min(), corners[:, 0].max()]))
            u, v = np.linalg.inv(edges[:, :2]).T @ (positions[rows] - corners[0, :2]).T
            hits = np.where(
                (u >= 0) & (v >= 0) & (u + v <= 1), corners[0, 2] + u * edges[0, 2] + v * edges[1, 2], -np.inf
            )
            depths[rows] = np.maximum(depths[rows], hits)
    return np.c_[positions, depths + rng.normal(0, noise, rays)][np.isfinite(depths)] @ frame.T


def make_street_mesh(seed):
    """Ground 150 long, with houses, cars and poles on both sides."""
    rng, objects = np.random.default_rng([seed, 5]), [make_box(170, 50, 0.1).translate(z=-0.1)]
    for side in (-1, 1):
        for x in np.arange(-78, 80, 13) + rng.uniform(-3, 3, 13):
            house = make_box(*rng.uniform([6, 5, 3], [11, 9, 9])).rotate_about(z=rng.normal(0, 0.2))
            objects.append(house.translate(x, side * rng.uniform(11, 18)))
            objects.append(
                make_box(4.2, 1.8, 1.5)
                .rotate_about(z=rng.normal(0, 0.2))
                .translate(x + rng.uniform(-4, 4), side * rng.uniform(3, 6))
            )
            objects.append(
                make_cylinder(rng.uniform(0.15, 0.4), rng.uniform(3, 7), 5).translate(
                    x + rng.uniform(-6, 6), side * 7.5
                )
            )
    return concatenate_meshes(objects)


def scan_lidar_sweep(mesh, x, rng, beams=32, columns=500, max_range=45):
    """One sweep of a spinning LiDAR at (x, 0, 1.8) over a small mesh."""
    elevations, azimuths = np.meshgrid(
        np.radians(np.linspace(-22, 10, beams)), np.linspace(0, 2 * np.pi, columns, endpoint=False)
    )
    rays = np.array(
        [np.cos(elevations) * np.cos(azimuths), np.cos(elevations) * np.sin(azimuths), np.sin(elevations)]
    ).reshape(3, -1)
    sensor_position, inverse_ranges = np.array([x, 0, 1.8]), np.zeros(rays.shape[1])
    for corners in (mesh.vertices - sensor_position)[mesh.triangles]:
        if abs(np.linalg.det(corners)) > 1e-9 and corners[:, 0].min() < max_range and corners[:, 0].max() > -max_range:
            barycentric = np.linalg.inv(corners.T) @ rays
            inverse_ranges = np.maximum(inverse_ranges, barycentric.sum(0) * (barycentric.min(0) >= 0))
    hit = inverse_ranges > 1 / max_range
    return sensor_position + (rays[:, hit] * (1 / inverse_ranges[hit] + rng.normal(0, 0.02, hit.sum()))).T
