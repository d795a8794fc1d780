"""Procedural terrain, vegetation, industrial yards and roads, in meters."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from pcreg.arrays import Floats
from pcreg.simulator.environments import generate_building, generate_foliage, generate_roadside_object
from pcreg.simulator.furniture import MeshCollection
from pcreg.simulator.scenes import generate_object
from pcreg.simulator.sensors import Scanner
from pcreg.simulator.shapes import (
    Mesh,
    concatenate_meshes,
    generate_blob,
    generate_machined_part,
    generate_vase,
    make_box,
    make_cylinder,
    make_grid_mesh,
    make_surface_of_revolution,
    sample_smooth_noise,
    warp_mesh,
)

TREE_MODEL_COUNT = 5  # per scene; instances differ in scale and yaw


def generate_terrain(size: float, slope: float, cell_count: int, rng: Generator) -> Mesh:
    """Generate a square fractal height field with typical gradient `slope`, sometimes with ridges or terraces."""
    grid = np.stack(np.meshgrid(*[np.linspace(-size / 2, size / 2, cell_count)] * 2), axis=-1)
    heights, wavelength = np.zeros((cell_count, cell_count, 1)), size * rng.uniform(0.4, 1)
    amplitude, persistence = slope * wavelength / 10, rng.uniform(0.35, 0.55)
    while wavelength > 3 * size / cell_count:
        octave = sample_smooth_noise(grid, wavelength, rng)
        heights += amplitude * (-1.5 * np.abs(octave) if rng.random() < 0.35 else octave)
        wavelength, amplitude = wavelength / 2, amplitude * persistence
    if slope and rng.random() < 0.25:
        terrace_height = heights.std() * rng.uniform(0.5, 1.2)
        heights -= terrace_height / (2 * np.pi) * np.sin(2 * np.pi * heights / terrace_height)
    return make_grid_mesh(np.concatenate([grid, heights - np.median(heights)], axis=-1))


def project_to_ground(ground: Mesh, positions: Floats, rng: Generator) -> Floats:
    """Return the (n, 3) points of `ground` at (n, 2) horizontal `positions`."""
    top = ground.vertices[:, 2].max() + 1
    origins = np.column_stack([positions, np.full(len(positions), top)])
    hits = Scanner(ground, rng).cast_rays(origins, np.tile([0.0, 0.0, -1.0], (len(origins), 1)))
    return np.column_stack([positions, top - np.where(np.isfinite(hits.ranges), hits.ranges, top)])


def scatter_objects(
    generate: Callable[[], Mesh], positions: Floats, sensor_positions: Floats, rng: Generator, yaw_sigma: float = np.pi
) -> list[Mesh]:
    """Place one generated object at each position, except those whose bounding box would be near a sensor."""
    objects = []
    for position in positions:
        yaw = rng.integers(4) * np.pi / 2 + rng.normal(0, yaw_sigma)
        mesh = generate().rotate_about(z=yaw).translate(*position)
        if not contains_sensor(mesh, sensor_positions):
            objects.append(mesh)
    return objects


def contains_sensor(mesh: Mesh, sensor_positions: Floats, margin: float = 0.6) -> bool:
    low, high = mesh.vertices.min(0) - margin, mesh.vertices.max(0) + margin
    return bool(((low < sensor_positions) & (sensor_positions < high)).all(1).any())


def generate_tree(rng: Generator) -> Mesh:
    """Generate a bent trunk with branches and, for most trees, a broad or a conical crown."""
    height, radius = rng.uniform([5, 0.08], [16, 0.35])
    levels = np.linspace(0, 1, 10)
    parts = [make_surface_of_revolution(radius * (1 - 0.85 * levels), height * levels - 0.5, 8)]
    for z in rng.uniform(0.3, 0.9, rng.integers(3, 14)) * height:
        branch = make_surface_of_revolution(
            [0.35 * radius, 0.2 * radius, 0.01], np.array([0, 0.5, 1]) * rng.uniform(1, 3.5), 5
        )
        parts.append(
            branch.rotate_about(x=rng.uniform(0.6, 1.6)).rotate_about(z=rng.uniform(0, 2 * np.pi)).translate(z=z)
        )
    if rng.random() < 0.85:
        crown = generate_foliage(height * rng.uniform(0.15, 0.28), rng)
        if rng.random() < 0.4:
            crown.vertices[:, :2] *= (0.6 - 2 * crown.vertices[:, 2:] / height).clip(0.05)
            crown = crown.scale([1, 1, 1.6])
        parts.append(crown.translate(z=0.75 * height))
    return warp_mesh(concatenate_meshes(parts), 9, rng.uniform(0.03, 0.25), rng)


def make_vegetation_generator(shrub_probability: float, rng: Generator) -> Callable[[], Mesh]:
    trees = [generate_tree(rng) for _ in range(TREE_MODEL_COUNT)]
    undergrowth = [generate_foliage(0.8, rng).translate(z=0.4), generate_blob(rng, 8).scale([0.7, 0.5, 0.4])]

    def generate_plant() -> Mesh:
        models = undergrowth if rng.random() < shrub_probability else trees
        return models[rng.integers(len(models))].scale(rng.uniform(0.65, 1.35) * rng.uniform(0.85, 1.15, 3))

    return generate_plant


def generate_forest(ground: Mesh, sensor_positions: Floats, rng: Generator) -> list[Mesh]:
    positions = project_to_ground(ground, rng.uniform(-22, 22, (rng.integers(25, 130), 2)), rng)
    generate_plant = make_vegetation_generator(rng.uniform(0.1, 0.6), rng)
    is_clear = np.linalg.norm(positions[:, None, :2] - sensor_positions[:, :2], axis=2).min(1) > 1.8
    return scatter_objects(generate_plant, positions[is_clear], np.empty((0, 3)), rng)


def generate_land_cover(ground: Mesh, rng: Generator) -> list[Mesh]:
    """Generate clusters of trees and buildings on `ground`, from bare land to a town."""
    half_size, no_sensors = float(ground.vertices[:, 0].max()), np.empty((0, 3))
    positions: Floats = rng.uniform(-0.9 * half_size, 0.9 * half_size, (400, 2))
    positions = project_to_ground(
        ground, positions[sample_smooth_noise(positions, half_size, rng)[:, 0].argsort()], rng
    )
    tree_count, building_count = (max(0, rng.integers(-limit // 4, limit)) for limit in (120, 50))
    trees = scatter_objects(make_vegetation_generator(0, rng), positions[:tree_count], no_sensors, rng)
    building_positions = positions[::-3][:building_count] - [0, 0, 1]
    return trees + scatter_objects(lambda: generate_building(rng), building_positions, no_sensors, rng, 0.1)


def generate_yard_object(rng: Generator, meshes: MeshCollection) -> Mesh:
    """Generate a container, crate stack, tank, pipe rack, frame, heap, machine, statue or roadside object."""
    length, width, height = rng.uniform([1.5, 0.8, 0.8], [6, 2.5, 3.2])
    match rng.integers(9):
        case 0:
            rib = make_box(0.1, width + 0.12, height)
            parts = [
                make_box(length, width, height),
                *map(rib.translate, np.arange(-length / 2, length / 2, rng.uniform(0.3, 1))),
            ]
        case 1:
            crates = [
                make_box(*rng.uniform([0.5, 0.5, 0.7], [1.3, 1.3, 0.7])).rotate_about(z=rng.normal(0, 0.2))
                for _ in range(9)
            ]
            parts = [
                crate.translate(index // 3, 0, 0.7 * (index % 3))
                for index, crate in enumerate(crates[: rng.integers(2, 10)])
            ]
        case 2:
            parts = [generate_vase(rng).scale([2 * width, 2 * width, 1.5 * height])]
        case 3:
            pipes = [
                make_cylinder(radius, length, 12).rotate_about(y=np.pi / 2) for radius in rng.uniform(0.05, 0.3, 5)
            ]
            parts = [pipe.translate(0, rng.uniform(-0.5, 0.5) * width, rng.uniform(0.3, height)) for pipe in pipes]
            parts += [make_box(0.12, width, height).translate(x) for x in (0.1 * length, 0.9 * length)]
        case 4:
            post, deck = make_box(0.12, 0.12, 2 * height), make_box(length, width, 0.1)
            parts = [post.translate(x * length, y * width) for x in (-0.5, 0, 0.5) for y in (-0.5, 0.5)]
            parts += [deck.translate(z=height), deck.translate(z=2 * height)]
        case 5:
            parts = [generate_blob(rng).scale([length / 2, width, height / 2])]
        case 6:
            parts = [generate_machined_part(rng).scale(length).place_on_ground()]
        case 7:
            parts = [generate_object(rng, meshes).scale(height + 1).place_on_ground()]
        case _:
            parts = [generate_roadside_object(rng)]
    return concatenate_meshes(parts)


def generate_yard(ground: Mesh, sensor_positions: Floats, rng: Generator, meshes: MeshCollection) -> list[Mesh]:
    positions = project_to_ground(ground, rng.uniform(-15, 15, (rng.integers(20, 55), 2)), rng)
    yaw_sigma = rng.choice([0.02, 1])
    objects = scatter_objects(lambda: generate_yard_object(rng, meshes), positions, sensor_positions, rng, yaw_sigma)
    for yaw in rng.permutation(4)[: rng.integers(4)] * np.pi / 2:
        objects.append(
            generate_building(rng).translate(rng.uniform(-8, 8), rng.uniform(12, 18), -0.5).rotate_about(z=yaw)
        )
    return objects


def generate_open_road(rng: Generator) -> Mesh:
    """Generate a flat road along x with few roadside objects, so that ground returns dominate a LiDAR sweep."""
    half_width = rng.uniform(4, 9)
    parts = [make_box(240, 240, 1).translate(z=-1)]
    for side in (-1, 1):
        if rng.random() < 0.6:  # curb
            parts.append(make_box(240, 3, rng.uniform(0.08, 0.2)).translate(y=side * (half_width + 1.5)))
        if rng.random() < 0.3:  # guardrail
            parts.append(make_box(240, 0.08, 0.3).translate(0, side * half_width, 0.45))
        for x in rng.uniform(-50, 50, rng.integers(4, 20)):
            mesh = generate_roadside_object(rng).rotate_about(z=rng.normal(0, 0.3))
            parts.append(mesh.translate(x, side * (half_width + 1.5 + rng.exponential(4))))
    return concatenate_meshes(parts)
