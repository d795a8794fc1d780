"""Exactly periodic built environments, in meters.

Each generator returns one unit cell. Cells repeat along x, and for garages also along y.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pcreg.arrays import Floats
from pcreg.geometry.transforms import make_transform
from pcreg.simulator.scan_setup import ScanSetup
from pcreg.simulator.sensor_models import make_tripod_scanner
from pcreg.simulator.shapes import (
    Mesh,
    concatenate_meshes,
    generate_rounded_box,
    make_box,
    make_cylinder,
    make_grid_mesh,
    make_surface_of_revolution,
)

HALF_TURN = np.diag([-1.0, -1.0, 1.0])
TWO_SIDED_SYMMETRY_PROBABILITY = 0.5
MAX_BASELINE_FRACTION = 0.4  # of the sensor range


class UnitCell(NamedTuple):
    parts: list[Mesh]
    lattice_vectors: Floats  # (1 or 2, 3); sensors move along the first
    sensor_y_range: tuple[float, float]  # free of obstacles
    max_range: float
    has_half_turn_symmetry: bool = False  # about the z axis


def make_slab(length: float, min_y: float, max_y: float, z: float) -> Mesh:
    """Make a horizontal rectangle centered on x = 0."""
    return make_grid_mesh(np.array([[[x, y, z] for y in (min_y, max_y)] for x in (-length / 2, length / 2)]))


def generate_two_sides(generate_side: Callable[[], list[Mesh]], rng: Generator) -> tuple[list[Mesh], bool]:
    """Combine a +y side with a rotated copy of it or with another side, and return whether it is a copy."""
    side, is_copy = generate_side(), rng.random() < TWO_SIDED_SYMMETRY_PROBABILITY
    return [*side, *(part.rotate(HALF_TURN) for part in (side if is_copy else generate_side()))], is_copy


def generate_corridor(rng: Generator) -> UnitCell:
    period, half_width, height = rng.uniform([2.4, 0.8, 2.4], [6, 1.9, 3.8])

    def generate_side() -> list[Mesh]:
        door_width, door_height, recess = rng.uniform([0.8, 2, 0.08], [1.5, 2.25, 0.45])
        parts = [
            make_box(period, 0.1, height).translate(y=half_width + recess + 0.05),
            make_box(period - door_width, recess, height).translate(period / 2, half_width + recess / 2),
            make_box(door_width, recess, height - door_height).translate(0, half_width + recess / 2, door_height),
            make_slab(period, 0, half_width + 1, 0),
            make_slab(period, 0, half_width + 1, height),
            make_box(*rng.uniform([0.3, 0.1, 0.05], [1.2, 0.4, 0.2])).translate(0, half_width / 2, height - 0.1),
        ]
        for _ in range(rng.integers(3)):  # radiators, panels, pilasters
            fixture = make_box(*rng.uniform([0.2, 0.1, 0.3], [0.9, 0.4, 1.6]))
            parts.append(fixture.translate(period * rng.uniform(0.4, 0.6), half_width, rng.uniform(0, 1)))
        offset = rng.uniform(0, period)
        return [part.translate(offset) for part in parts]

    parts, is_symmetric = generate_two_sides(generate_side, rng)
    y_limit = half_width - 0.45
    return UnitCell(parts, np.array([[period, 0, 0]]), (-y_limit, y_limit), rng.uniform(8, 18), is_symmetric)


def generate_racks(rng: Generator) -> UnitCell:
    period, half_width, depth, level_height = rng.uniform([1.2, 0.9, 0.6, 0.7], [3.6, 2, 1.3, 1.7])
    levels = level_height * np.arange(rng.integers(3, 6)) + 0.15

    def generate_side() -> list[Mesh]:
        parts, post = [make_slab(period, 0, 12, 0)], rng.uniform(0.06, 0.14)
        for y in (half_width, half_width + depth):
            parts.append(make_box(post, post, levels[-1] + level_height).translate(period / 2, y))
            parts += [make_box(period, 0.05, post).translate(0, y, z - post) for z in levels]
        load_count, has_decks = rng.integers(1, 4), rng.random() < 0.5
        load = make_box(*rng.uniform(0.5, 0.9, 3) * [period / load_count, depth, level_height])
        for z in levels:
            parts += [make_slab(period, half_width, half_width + depth, z)] * has_decks
            load_positions = ((np.arange(load_count) + 0.5) / load_count - 0.5) * period
            parts += [load.translate(x, half_width + depth / 2, z) for x in load_positions if rng.random() < 0.8]
        return parts

    parts, is_symmetric = generate_two_sides(generate_side, rng)
    y_limit = half_width - 0.5
    return UnitCell(parts, np.array([[period, 0, 0]]), (-y_limit, y_limit), rng.uniform(8, 18), is_symmetric)


def generate_garage(rng: Generator) -> UnitCell:
    length, width, height, column_size, beam_depth = rng.uniform([4.5, 6, 2.5, 0.3, 0.2], [8.5, 10, 3.6, 0.8, 0.5])
    column = (
        make_cylinder(column_size / 2, height)
        if rng.random() < 0.4
        else make_box(column_size, column_size * rng.uniform(1, 1.8), height)
    )
    parts = [make_slab(length, -width / 2, width / 2, z) for z in (0, height)]
    parts += [column, make_box(column_size, width, beam_depth).translate(z=height - beam_depth)]
    if rng.random() < 0.5:
        parts.append(make_box(length, column_size, beam_depth).translate(z=height - beam_depth))
    if rng.random() < 0.5:  # wheel stops
        parts += [make_box(length / 4, 0.2, 0.12).translate(side * length / 4, side * 0.7) for side in (-1, 1)]
    lattice_vectors = np.array([[length, 0, 0], [0, width, 0]])
    return UnitCell(parts, lattice_vectors, (1.5, width - 1.5), rng.uniform(12, 22), has_half_turn_symmetry=True)


def generate_facade_bay(width: float, story_height: float, story_count: int, rng: Generator) -> list[Mesh]:
    """Generate a column of recessed windows, centered on x = 0, whose front is at y = 0 and faces -y."""
    window_width, window_height, recess = rng.uniform([0.3, 0.35, 0.12], [0.7, 0.6, 0.5]) * [width, story_height, 1]
    height, pier_width = story_count * story_height, (width - window_width) / 2
    parts = [make_box(width, 0.1, height).translate(y=recess + 0.05)]
    parts += [
        make_box(pier_width, recess, height).translate(side * (width - pier_width) / 2, recess / 2) for side in (-1, 1)
    ]
    sill = make_box(window_width + 0.2, *(rng.uniform([1, 0.7], [2.4, 1]) if rng.random() < 0.3 else (0.3, 0.08)))
    for z in story_height * np.arange(story_count):
        sill_height = z + story_height - window_height
        parts.append(make_box(window_width, recess, story_height - window_height).translate(0, recess / 2, z))
        parts.append(sill.translate(z=sill_height - 0.6))
    if rng.random() < 0.5:
        parts.append(make_box(rng.uniform(0.15, 0.5), rng.uniform(0.2, 0.8), height).translate(width / 2))
    return parts


def generate_facade(rng: Generator) -> UnitCell:
    period, story_height = rng.uniform([2, 2.7], [5, 4.2])
    parts = [make_slab(period, -40, 1, 0), *generate_facade_bay(period, story_height, int(rng.integers(2, 6)), rng)]
    return UnitCell(parts, np.array([[period, 0, 0]]), (-9, -3.5), rng.uniform(15, 28))


def generate_colonnade(rng: Generator) -> UnitCell:
    period, half_width, height, radius = rng.uniform([2, 1.6, 3, 0.15], [5, 4, 7, 0.5])

    def generate_side() -> list[Mesh]:
        radii = radius * np.array([1.4, 1.4, 1, rng.uniform(0.75, 1), rng.uniform(1.2, 1.7), 0])
        column = make_surface_of_revolution(
            radii, [0, 0.25, 0.35, height - 0.4, height, height], int(rng.choice([4, 8, 24]))
        )
        parts = [make_slab(period, 0, 30, 0), column.translate(y=half_width)]
        parts.append(make_box(period, 3 * radius, 0.6).translate(0, half_width, height))
        if rng.random() < 0.5:
            parts.append(make_slab(period, 0, half_width, height + 0.6))
        if rng.random() < 0.5:
            parts.append(make_box(period, 0.3, height).translate(y=half_width + rng.uniform(1.5, 3)))
        return parts

    parts, is_symmetric = generate_two_sides(generate_side, rng)
    y_limit = half_width - 1.1
    return UnitCell(parts, np.array([[period, 0, 0]]), (-y_limit, y_limit), rng.uniform(10, 22), is_symmetric)


def generate_tunnel(rng: Generator) -> UnitCell:
    period, radius, rib_depth, rib_fraction, axis_height = rng.uniform([1, 2, 0.06, 0.1, 0.5], [3.5, 5, 0.3, 0.3, 1.4])
    rib_end = rib_fraction * period / 2
    lining = make_surface_of_revolution(
        radius - rib_depth * np.array([0, 0, 1, 1, 0, 0]),
        [-period / 2, -rib_end, -rib_end, rib_end, rib_end, period / 2],
        48,
    )

    def generate_side() -> list[Mesh]:
        walkway_width, pipe_radius = rng.uniform([0.6, 0.04], [1.4, 0.15])
        pipe = make_cylinder(pipe_radius, period, 8).rotate_about(y=np.pi / 2)
        return [
            make_slab(period, 0, radius, 0),
            make_box(period, walkway_width, rng.uniform(0.1, 0.6)).translate(y=radius - walkway_width / 2),
            pipe.translate(0, 0.8 * radius, axis_height + rng.uniform(0, 0.4) * radius),
            make_box(*rng.uniform(0.15, 0.5, 3)).translate(rng.uniform(0, period), 0.9 * radius, axis_height),
        ]

    parts, is_symmetric = generate_two_sides(generate_side, rng)
    parts.append(lining.rotate_about(y=np.pi / 2).translate(z=axis_height))
    return UnitCell(parts, np.array([[period, 0, 0]]), (-radius / 3, radius / 3), rng.uniform(10, 22), is_symmetric)


def generate_staircase(rng: Generator) -> UnitCell:
    tread, rise, half_width = rng.uniform([0.26, 0.12, 0.8], [0.45, 0.19, 2.5])
    steps_per_cell = int(rng.integers(1, 5))
    length, height = steps_per_cell * tread, steps_per_cell * rise
    parts = [
        make_box(tread, 2 * half_width, rise).translate(index * tread, 0, (index - 1) * rise)
        for index in range(steps_per_cell)
    ]

    def make_sloped_box(thickness: float, box_height: float) -> Mesh:
        box = make_box(length, thickness, box_height)
        return box._replace(vertices=box.vertices + np.outer(box.vertices[:, 0], [0, 0, rise / tread]))

    for y in (-half_width, half_width):
        if rng.random() < 0.5:
            parts.append(make_sloped_box(0.1, rng.uniform(1.3, 3.5)).translate(0, y, -0.4))
        else:
            parts += [make_cylinder(0.025, 1, 8).translate(y=y), make_sloped_box(0.06, 0.06).translate(0, y, 1)]
    return UnitCell(parts, np.array([[length, 0, height]]), (0.4 - half_width, half_width - 0.4), rng.uniform(4, 7))


def generate_fence(rng: Generator) -> UnitCell:
    period, height, post_size = rng.uniform([1.5, 1, 0.1], [3.2, 2.4, 0.45])
    parts = [make_slab(period, -25, 25, 0), make_box(post_size, post_size, height + 0.2).translate(period / 2)]
    parts += [make_box(period, 0.05, 0.08).translate(z=z) for z in np.linspace(0.25, height - 0.15, rng.integers(2, 4))]
    picket_count = rng.integers(4, 16)
    picket = make_box(rng.uniform(0.3, 0.8) * period / picket_count, 0.03, height)
    parts += [picket.translate(x) for x in ((np.arange(picket_count) + 0.5) / picket_count - 0.5) * period]
    if rng.random() < 0.4:
        parts.append(make_box(period, 0.3, rng.uniform(0.2, 0.6)))
    has_planters = rng.random() < 0.4
    if has_planters:
        parts.append(generate_rounded_box(1, 1, 1, rng).scale(rng.uniform(0.4, 0.9, 3)).translate(y=-0.7))
    return UnitCell(parts, np.array([[period, 0, 0]]), (-4, -1.8), rng.uniform(7, 14), not has_planters)


UNIT_CELL_GENERATORS: dict[str, Callable[[Generator], UnitCell]] = {
    "corridor": generate_corridor,
    "racks": generate_racks,
    "garage": generate_garage,
    "facade": generate_facade,
    "colonnade": generate_colonnade,
    "tunnel": generate_tunnel,
    "stairs": generate_staircase,
    "fence": generate_fence,
}


def list_lattice_points(lattice_vectors: Floats, radius: float) -> Floats:
    """Return the lattice points within `radius` of the origin, nearest first."""
    counts = (radius / np.linalg.norm(lattice_vectors, axis=1)).astype(int)
    points = np.array(list(product(*(range(-count, count + 1) for count in counts)))) @ lattice_vectors
    distances = np.linalg.norm(points, axis=1)
    return points[distances.argsort(stable=True)[: np.count_nonzero(distances <= radius)]]


def build_repetitive_setup(name: str, rng: Generator) -> ScanSetup:
    """Place two tripod scanners in a periodic scene that extends beyond their range."""
    cell = UNIT_CELL_GENERATORS[name](rng)
    periods = np.linalg.norm(cell.lattice_vectors, axis=1)
    baseline = rng.uniform(0.1, MAX_BASELINE_FRACTION) * cell.max_range
    distances = rng.uniform(0, periods[0]) + rng.permutation([-baseline / 2, baseline / 2])
    sensors = []
    for distance in distances:
        offset = np.array([0, rng.uniform(*cell.sensor_y_range), rng.uniform(1.2, 1.8)])
        sensors.append(
            [make_tripod_scanner(distance / periods[0] * cell.lattice_vectors[0] + offset, cell.max_range, rng)]
        )

    cell_mesh = concatenate_meshes(cell.parts)
    cell_origins = list_lattice_points(cell.lattice_vectors, cell.max_range + baseline + 3 * periods.max())
    mesh = concatenate_meshes(cell_mesh.translate(*origin) for origin in cell_origins)
    translations = list_lattice_points(cell.lattice_vectors, cell.max_range + 2 * periods.max())
    rotations = [np.eye(3), HALF_TURN] if cell.has_half_turn_symmetry else [np.eye(3)]
    symmetries = [make_transform(rotation, translation) for rotation in rotations for translation in translations]
    return ScanSetup(mesh, sensors, np.array(symmetries[1:]))
