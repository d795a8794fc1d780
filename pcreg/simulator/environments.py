"""Procedural rooms and streets, in meters."""

import numpy as np
from numpy.random import Generator

from pcreg.simulator.furniture import MeshCollection, generate_furniture, generate_stairs
from pcreg.simulator.shapes import (
    Mesh,
    concatenate_meshes,
    generate_blob,
    generate_cloth,
    generate_rounded_box,
    make_box,
    make_cylinder,
    make_surface_of_revolution,
)


def generate_room(width: float, depth: float, rng: Generator, meshes: MeshCollection) -> Mesh:
    """Generate a furnished room centered on the origin."""
    height = rng.uniform(2.4, 3.2)
    parts = [make_box(width, depth, height)]
    for side in range(4):
        length, distance = (depth, width / 2) if side % 2 else (width, depth / 2)
        parts.append(
            generate_wall_furnishings(length, height, rng, meshes)
            .translate(y=distance)
            .rotate_about(z=side * np.pi / 2)
        )
    for x, y in rng.uniform(-0.36, 0.36, (rng.poisson(width * depth * rng.uniform(0.05, 0.3)), 2)) * [width, depth]:
        angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.5 else rng.integers(4) * np.pi / 2
        parts.append(generate_furniture(rng, meshes).rotate_about(z=angle).translate(x, y))
    return concatenate_meshes(parts)


def generate_wall_furnishings(length: float, height: float, rng: Generator, meshes: MeshCollection) -> Mesh:
    """Generate the fixtures and furniture on the -y side of a wall along the x axis."""
    parts = [make_box(length, 0.03, 0.1)]
    for x in rng.uniform(-0.5, 0.5, rng.poisson(length / 2)) * length:
        fixture = [
            make_box(*rng.uniform([0.3, 0.04, 0.3], [1.4, 0.2, 1.1])).translate(
                z=rng.uniform(0.8, 1.5)
            ),  # picture, screen
            make_box(rng.uniform(0.2, 1.5), rng.uniform(0.2, 1.6), height),  # pillar, chimney
            concatenate_meshes(
                [
                    make_box(0.08, 0.08, 2).translate(-0.45),
                    make_box(0.08, 0.08, 2).translate(0.45),
                    make_box(1, 0.08, 0.08).translate(z=2),
                ]
            ),
            make_box(0.04, 1.7, 2).rotate_about(z=rng.normal(0, 0.5)),  # open door
            generate_cloth(rng.uniform(0.6, 2), 2.2, 0.07, rng)
            .rotate_about(x=np.pi / 2)
            .translate(0, -0.05, 1.3),  # curtain
        ][rng.choice(5, p=[0.35, 0.25, 0.15, 0.1, 0.15])]
        parts.append(fixture.translate(x))
    next_x = -length / 2 + rng.uniform(0, 0.6)
    while next_x < length / 2 - 0.5:
        furniture = generate_furniture(rng, meshes).rotate_about(z=rng.normal(0, 0.3) * (rng.random() < 0.2))
        low, high = furniture.vertices.min(0), furniture.vertices.max(0)
        parts.append(furniture.translate(next_x - low[0], -high[1] - rng.uniform(0, 0.1)))
        next_x += high[0] - low[0] + rng.exponential(0.7)
    return concatenate_meshes(parts)


def generate_building(rng: Generator) -> Mesh:
    """Generate a building whose facade is at y = 0 and faces -y."""
    width, depth, height = rng.uniform([6, 6, 3], [25, 15, 16])
    roof = make_surface_of_revolution([0.75, rng.uniform(0, 0.6), 0], [0, 1, 1], 4).scale(
        [width, depth, rng.uniform(0.2, 4)]
    )
    parts = [make_box(width, depth, height).translate(y=depth / 2), roof.translate(0, depth / 2, height)]
    facade_depth, bay_width, story_height = rng.uniform([0.1, 2, 2.8], [0.8, 5, 4.5])
    parts += [
        make_box(bay_width / 2.5, facade_depth, height).translate(x)
        for x in np.arange(-width / 2, width / 2, bay_width)
    ]
    parts += [
        make_box(width, facade_depth, story_height / 3).translate(z=z) for z in np.arange(0, height - 1, story_height)
    ]
    for x in rng.uniform(-0.5, 0.5, rng.integers(4)) * width:
        parts.append(
            make_box(*rng.uniform([1.5, 1, 1], [6, 7, height])).translate(x, 0, rng.choice([0, 0, height / 3]))
        )
    return concatenate_meshes(parts)


def generate_foliage(size: float, rng: Generator) -> Mesh:
    """Generate a crown of disconnected leaf triangles, which rays partly penetrate."""
    crown = generate_blob(rng).vertices * size * rng.uniform(0.6, 1.2, 3)
    centers = crown[rng.integers(len(crown), size=700)] * rng.uniform(0.5, 1, (700, 1))
    corners = centers[:, None] + rng.normal(0, 0.1 * size, (700, 3, 3))
    return Mesh(corners.reshape(-1, 3), np.arange(2100).reshape(-1, 3))


def generate_roadside_object(rng: Generator) -> Mesh:
    height = rng.uniform(2, 7)
    match rng.integers(7):
        case 0 | 1:  # tree
            return concatenate_meshes(
                [
                    make_cylinder(rng.uniform(0.1, 0.4), height, 8),
                    generate_foliage(rng.uniform(1.2, 4), rng).translate(z=height + 1),
                ]
            )
        case 2 | 3:  # vehicle
            body = concatenate_meshes(
                [
                    generate_rounded_box(4.3, 1.8, 0.8, rng).translate(z=0.2),
                    generate_rounded_box(2.4, 1.6, 0.8, rng).translate(-0.3, 0, 0.75),
                ]
            )
            return body.scale(rng.uniform(0.9, 1.4, 3))
        case 4:  # sign
            return concatenate_meshes(
                [make_cylinder(0.08, height, 6), make_box(*rng.uniform(0.1, 1.2, 3)).translate(z=height)]
            )
        case 5:  # wall or steps
            return (
                make_box(rng.uniform(3, 15), 0.3, height / 3)
                if rng.random() < 0.7
                else generate_stairs(rng, ()).scale([2, 4, 1.5])
            )
        case _:
            return generate_foliage(rng.uniform(0.6, 2), rng).translate(z=0.5)


def generate_street(rng: Generator) -> Mesh:
    """Generate a street or square along the x axis, 160 m long."""
    parts = [generate_cloth(200, 200, rng.uniform(0, 0.8), rng, cells=50).translate(z=-0.5)]
    for side in (0, np.pi):
        curb_offset, building_probability = rng.uniform(4, 12), rng.uniform(0.2, 1)
        objects = []
        for x in np.cumsum(rng.uniform(10, 26, 9)) - 85:
            if rng.random() < building_probability:
                yaw = rng.normal(0, 0.4) * (rng.random() < 0.4)
                objects.append(
                    generate_building(rng).rotate_about(z=yaw).translate(x, curb_offset + rng.uniform(2, 12), -0.5)
                )
        for x in rng.uniform(-60, 60, rng.integers(8, 45)):
            objects.append(
                generate_roadside_object(rng)
                .rotate_about(z=rng.normal(0, 0.3))
                .translate(x, curb_offset - 1 + rng.exponential(4), -0.3)
            )
        parts.append(concatenate_meshes(objects).rotate_about(z=side))
    return concatenate_meshes(parts)
