"""Procedural furniture, in meters. Each item stands on the origin with its back toward +y."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from numpy.random import Generator

from pcreg.geometry.transforms import sample_random_rotation
from pcreg.simulator.shapes import (
    Mesh,
    concatenate_meshes,
    generate_blob,
    generate_cloth,
    generate_rounded_box,
    generate_vase,
    make_box,
    make_cylinder,
    warp_mesh,
)

type MeshCollection = Sequence[Mesh]  # user-supplied meshes, each scaled to a maximum extent of 1


def generate_small_object(rng: Generator, meshes: MeshCollection) -> Mesh:
    """Generate a tabletop object: a user mesh, blob, vase, monitor or box."""
    kind, size = rng.integers(6), rng.uniform(0.1, 0.45)
    if kind == 0 and meshes:
        shape = meshes[int(rng.integers(len(meshes)))].rotate(sample_random_rotation(rng))
    elif kind <= 1:
        shape = generate_blob(rng, 8).scale(rng.uniform(0.25, 0.6, 3))
    elif kind == 2:
        shape = generate_vase(rng)
    elif kind == 3:
        shape = concatenate_meshes(
            [make_box(1.3, 0.1, 0.9).translate(z=0.25), make_cylinder(0.08, 0.4), make_box(0.5, 0.4, 0.04)]
        )
    else:
        shape = make_box(*rng.uniform(0.2, 1.2, 3))
    return shape.scale(size).place_on_ground().rotate_about(z=rng.uniform(0, 2 * np.pi))


def generate_clutter(width: float, depth: float, height: float, rng: Generator, meshes: MeshCollection) -> list[Mesh]:
    """Generate small objects on a horizontal surface at `height`."""
    positions = rng.uniform(-0.45, 0.45, (rng.poisson(rng.uniform(0, 7) * width * depth), 2)) * [width, depth]
    return [generate_small_object(rng, meshes).translate(x, y, height) for x, y in positions]


def generate_legs(width: float, depth: float, height: float, rng: Generator) -> list[Mesh]:
    thickness, style = rng.uniform(0.015, 0.04), rng.random()
    if style < 0.2:
        return [make_cylinder(1.5 * thickness, height), make_cylinder(0.4 * min(width, depth), 0.05)]
    if style < 0.4:
        return [make_box(thickness, depth, height).translate(side * (width - thickness) / 2) for side in (-1, 1)]
    leg = make_cylinder(thickness, height, int(rng.choice([4, 10])))
    return [leg.translate(x * width, y * depth) for x, y in product((-0.45, 0.45), repeat=2)]


def generate_chair(rng: Generator, meshes: MeshCollection) -> Mesh:
    width, depth, height, back_height = rng.uniform([0.38, 0.38, 0.38, 0.3], [0.6, 0.55, 0.5, 0.65])
    padding, gap = rng.uniform(0.03, 0.12), rng.choice([0, 0.4]) * back_height
    backrest = generate_rounded_box(width, padding, back_height - gap, rng).translate(z=gap)
    backrest.vertices[:, 1] -= rng.uniform(0, 1.5) * backrest.vertices[:, 0] ** 2
    posts = [make_box(0.03, 0.03, back_height).translate(side * 0.4 * width) for side in (-1, 1)]
    parts = [
        *generate_legs(width, depth, height, rng),
        generate_rounded_box(width, depth, padding, rng).translate(z=height),
    ]
    parts.append(
        concatenate_meshes([backrest, *posts]).rotate_about(x=-rng.uniform(0, 0.3)).translate(0, depth / 2, height)
    )
    if rng.random() < 0.4:
        parts += [make_box(0.05, depth, 0.04).translate(side * width / 2, 0, height + 0.25) for side in (-1, 1)]
    return concatenate_meshes(parts)


def generate_table(rng: Generator, meshes: MeshCollection) -> Mesh:
    width, depth, height, thickness = rng.uniform([0.5, 0.45, 0.45, 0.02], [2.2, 1.1, 0.95, 0.08])
    top = (
        make_box(width, depth, thickness)
        if rng.random() < 0.8
        else make_cylinder(0.6, thickness).scale([width, depth, 1])
    )
    parts = [
        top.translate(z=height),
        *generate_legs(width, depth, height, rng),
        *generate_clutter(width, depth, height, rng, meshes),
    ]
    if rng.random() < 0.3:
        parts.append(make_box(0.4, depth, height).translate(width / 2 - 0.2))
    for _ in range(rng.integers(4) if height > 0.65 else 0):
        seat = (
            generate_chair(rng, meshes)
            .rotate_about(z=rng.normal(0, 0.4))
            .translate(rng.uniform(-0.5, 0.5) * width, depth / 2 + 0.1)
        )
        parts.append(seat.rotate_about(z=np.pi * rng.integers(2)))
    return concatenate_meshes(parts)


def generate_sofa(rng: Generator, meshes: MeshCollection) -> Mesh:
    seat_count = rng.integers(1, 4)
    depth = rng.uniform(0.7, 1)
    armrest_width = rng.uniform(0.1, 0.3)
    back_height = rng.uniform(0.7, 1)
    width = seat_count * rng.uniform(0.5, 0.75)
    parts = [
        make_box(width, depth, 0.3),
        generate_rounded_box(width + armrest_width, 0.25, back_height, rng).translate(y=depth / 2),
    ]
    armrest = generate_rounded_box(armrest_width, depth, rng.uniform(0.5, 0.7), rng)
    parts += [armrest.translate(side * (width + armrest_width) / 2) for side in (-1, 1)]
    for x in (np.arange(seat_count) + 0.5 - seat_count / 2) * width / seat_count:
        parts.append(generate_rounded_box(width / seat_count, depth, 0.2, rng).translate(x, 0, 0.28))
        if rng.random() < 0.5:
            parts.append(
                generate_rounded_box(0.45, 0.16, 0.42, rng)
                .rotate_about(*rng.normal(0, 0.3, 3))
                .translate(x, depth / 5, 0.45)
            )
    return warp_mesh(concatenate_meshes(parts), 0.6, 0.01, rng)


def generate_bed(rng: Generator, meshes: MeshCollection) -> Mesh:
    width, height = rng.uniform(0.9, 1.9), rng.uniform(0.4, 0.7)
    parts = [generate_rounded_box(width, 2, height, rng), make_box(width, 0.08, rng.uniform(0.7, 1.4)).translate(y=1)]
    parts.append(generate_cloth(0.9 * width, 1.5, rng.uniform(0.01, 0.07), rng).translate(0, -0.15, height - 0.03))
    for x in rng.uniform(-0.3, 0.3, rng.integers(1, 5)) * width:
        pillow = generate_rounded_box(0.6, 0.4, 0.16, rng).rotate_about(x=rng.uniform(0, 1.2), z=rng.normal(0, 0.2))
        parts.append(warp_mesh(pillow, 0.5, 0.015, rng).translate(x, 0.75, height + 0.05))
    return concatenate_meshes(parts)


def generate_cabinet(rng: Generator, meshes: MeshCollection) -> Mesh:
    """Generate a dresser, wardrobe, appliance or kitchen counter."""
    width, depth = rng.uniform(0.4, 2.6), rng.uniform(0.35, 0.7)
    height = rng.uniform(0.5, 1.1) if rng.random() < 0.7 else rng.uniform(1.2, 2.1)
    parts = [make_box(width, depth, height - 0.1).translate(z=0.1), make_box(width, depth - 0.1, 0.1)]
    parts += [
        make_box(width + 0.04, depth + 0.05, 0.03).translate(z=height),
        *generate_clutter(width, depth, height, rng, meshes),
    ]
    column_count, row_count = int(width / 0.5) + 1, rng.integers(1, 4)
    door = make_box(width / column_count - 0.03, rng.uniform(0.01, 0.05), (height - 0.1) / row_count - 0.03)
    for column, row in product(range(column_count), range(row_count)):
        parts.append(
            door.translate(
                (column + 0.5) * width / column_count - width / 2, -depth / 2, 0.1 + row * (height - 0.1) / row_count
            )
        )
    if height < 1.1 and rng.random() < 0.4:
        parts.append(
            make_box(width * rng.uniform(0.5, 1), depth / 2, 0.7).translate(
                0, depth / 4, height + rng.uniform(0.4, 0.7)
            )
        )
    return concatenate_meshes(parts)


def generate_shelves(rng: Generator, meshes: MeshCollection) -> Mesh:
    width, depth, height = rng.uniform([0.6, 0.25, 0.8], [1.8, 0.5, 2.2])
    parts = [make_box(0.03, depth, height).translate(side * width / 2) for side in (-1, 1)]
    for level in np.linspace(0.05, height, int(height / rng.uniform(0.3, 0.5)) + 1):
        parts += [make_box(width, depth, 0.03).translate(z=level), *generate_clutter(width, depth, level, rng, meshes)]
        for x in rng.uniform(-0.35, 0.35, rng.integers(3)) * width:
            parts.append(
                make_box(rng.uniform(0.1, 0.3) * width, 0.8 * depth, rng.uniform(0.15, 0.28)).translate(x, 0, level)
            )
    return concatenate_meshes(parts)


def generate_stairs(rng: Generator, meshes: MeshCollection) -> Mesh:
    width, tread, rise = rng.uniform([0.7, 0.22, 0.15], [1.4, 0.32, 0.2])
    steps = [make_box(tread, width, (step + 1) * rise).translate(step * tread) for step in range(rng.integers(3, 11))]
    return concatenate_meshes(steps).place_on_ground()


def generate_floor_object(rng: Generator, meshes: MeshCollection) -> Mesh:
    """Generate a floor lamp or an enlarged small object."""
    if rng.random() < 0.25:
        height = rng.uniform(0.8, 1.6)
        return concatenate_meshes(
            [
                make_cylinder(0.02, height),
                make_cylinder(0.15, 0.03),
                generate_vase(rng).scale([0.6, 0.6, 0.3]).translate(z=height),
            ]
        )
    return generate_small_object(rng, meshes).scale(rng.uniform(1.2, 2.5))


FURNITURE_GENERATORS: tuple[Callable[[Generator, MeshCollection], Mesh], ...]
FURNITURE_GENERATORS = (
    generate_chair,
    generate_chair,
    generate_table,
    generate_table,
    generate_table,
    generate_sofa,
    generate_bed,
    generate_cabinet,
    generate_cabinet,
    generate_cabinet,
    generate_shelves,
    generate_stairs,
    generate_floor_object,
    generate_floor_object,
)


def generate_furniture(rng: Generator, meshes: MeshCollection) -> Mesh:
    return FURNITURE_GENERATORS[rng.integers(len(FURNITURE_GENERATORS))](rng, meshes)
