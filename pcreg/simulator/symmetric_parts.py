"""Machine parts with an exact rotational symmetry about z, centered on the origin, with a radius of about 1."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pcreg.arrays import Floats
from pcreg.geometry.transforms import convert_rotation_vector, make_transform, sample_random_rotation
from pcreg.simulator.scan_setup import ScanSetup
from pcreg.simulator.sensor_models import Sensor, make_range_camera
from pcreg.simulator.sensors import normalize_directions
from pcreg.simulator.shapes import Mesh, concatenate_meshes, make_box, make_grid_mesh, make_surface_of_revolution

CUBE_CORNERS = 2.0 * np.indices((2, 2, 2)).reshape(3, -1).T - 1
RADIUS_RANGE = (0.02, 0.3)  # in meters


class SymmetricPart(NamedTuple):
    sector: list[Mesh]  # repeated `order` times about z
    order: int
    has_flip_symmetry: bool = False  # a half turn about x
    axisymmetric_parts: Sequence[Mesh] = ()


def make_tube(inner_radius: float, outer_radius: float, bottom: float, top: float, order: int) -> Mesh:
    """Make a tube whose tessellation is invariant under `order`-fold rotations and the flip."""
    radii = [inner_radius, outer_radius, outer_radius, inner_radius, inner_radius]
    return make_surface_of_revolution(radii, [bottom, bottom, top, top, bottom], order * (96 // order + 1))


def convert_cylindrical(radii: Floats | float, angles: Floats, heights: Floats | float) -> Floats:
    return np.stack(np.broadcast_arrays(radii * np.cos(angles), radii * np.sin(angles), heights), axis=-1)


def generate_gear(rng: Generator) -> SymmetricPart:
    order, half_height, bore = int(rng.integers(7, 33)), rng.uniform(0.08, 0.35), rng.uniform(0.1, 0.35)
    root_radius, tip_width = 1 - min(rng.uniform(2.5, 4.5) / order, 0.35), rng.uniform(0.08, 0.16)
    angles = 2 * np.pi / order * np.array([-0.5, -0.32, -tip_width, tip_width, 0.32, 0.5])
    radii = np.array([root_radius, root_radius, 1, 1, root_radius, root_radius])
    twist = rng.choice([0, rng.uniform(-0.6, 0.6)])  # radians per unit height: a helical gear
    flanks = [convert_cylindrical(radii, angles + twist * z, z) for z in np.linspace(-half_height, half_height, 9)]
    bottom, top = (convert_cylindrical(0.6, angles + twist * z, z) for z in (-half_height, half_height))
    web_half_height, has_hub = half_height * rng.uniform(0.3, 1), rng.random() < 0.5
    tubes = [
        make_tube(0.55, 0.62, -half_height, half_height, order),
        make_tube(bore, 0.6, -web_half_height, web_half_height, order),
        make_tube(bore, bore + 0.12, -half_height, half_height + has_hub * rng.uniform(0.1, 0.4), order),
    ]
    return SymmetricPart([make_grid_mesh(np.array([bottom, *flanks, top]))], order, not has_hub, tubes)


def generate_flange(rng: Generator) -> SymmetricPart:
    order, half_height, bore = int(rng.choice([3, 4, 5, 6, 8, 10, 12])), rng.uniform(0.05, 0.13), rng.uniform(0.15, 0.4)
    # A sector of the disc is a surface between its outline and the bolt hole, on both faces.
    arc, spoke = np.linspace(-np.pi / order, np.pi / order, 25), np.linspace(0.55, 1, 7)
    radii = np.r_[np.ones(25), spoke[::-1], np.full(25, 0.55), spoke]
    outline = convert_cylindrical(radii, np.r_[arc, np.full(7, arc[-1]), arc[::-1], np.full(7, arc[0])], 0.0)
    hole_center = np.array([rng.uniform(0.76, 0.82), 0, 0])
    hole = hole_center + rng.uniform(0.06, 0.12) * normalize_directions(outline - hole_center)
    up = np.array([0, 0, half_height])
    sector = make_grid_mesh(np.array([hole - up, hole + up, outline + up, outline - up, hole - up]))
    has_neck = rng.random() < 0.75
    tubes = [make_tube(bore, 0.58, -half_height, half_height, order)]
    tubes += [make_tube(bore, bore + rng.uniform(0.06, 0.2), 0, rng.uniform(0.25, 0.7), order)] * has_neck
    return SymmetricPart([sector], order, not has_neck, tubes)


def generate_box(rng: Generator) -> SymmetricPart:
    width, depth, height = rng.uniform([1.3, 0.8, 0.3], [1.7, 1.15, 0.7])
    is_square, has_feet = rng.random() < 0.3, rng.random() < 0.4
    width = depth if is_square else width
    parts = [make_box(width, depth, height).translate(z=-height / 2)]
    if has_feet:
        foot = make_box(*rng.uniform(0.1, 0.25, 3))
        parts += [foot.translate(0.35 * width, side * 0.35 * depth, height / 2) for side in (-1, 1)]
    return SymmetricPart(parts, 4 if is_square else 2, not has_feet)


def generate_prism(rng: Generator) -> SymmetricPart:
    order, half_height, radius = int(rng.integers(3, 9)), rng.uniform(0.2, 0.8), rng.uniform(0.6, 0.9)
    bore, chamfer = radius * rng.choice([0, rng.uniform(0.3, 0.7)]), rng.choice([0, rng.uniform(0.03, 0.1)])
    radii = np.array([bore, radius - chamfer, radius, radius, radius - chamfer, bore, bore])
    heights = half_height * np.array([-1, -1, -1, 1, 1, 1, -1]) + chamfer * np.array([0, 0, 1, -1, 0, 0, 0])
    sector = convert_cylindrical(radii[:, None], np.array([-np.pi, np.pi]) / order, heights[:, None])
    return SymmetricPart([make_grid_mesh(sector)], order, has_flip_symmetry=True)


def generate_impeller(rng: Generator) -> SymmetricPart:
    order, height, sweep, lean = int(rng.integers(4, 14)), *rng.uniform([0.35, -1.4, -0.5], [0.9, 1.4, 0.5])
    span = np.linspace(0, 1, 14)  # from the eye to the rim
    radii, hub_heights = 0.2 + 0.8 * span, height * ((1 - span) ** rng.uniform(1.5, 3) - 0.4)
    tip_heights, angles = hub_heights + np.interp(span, [0, 0.4, 1], [0.02, rng.uniform(0.2, 0.4), 0.15]), sweep * span
    half_thickness = rng.uniform(0.008, 0.025) / radii
    root, tip = (
        [convert_cylindrical(radii, angles + side * half_thickness + offset, heights) for side in (-1, 1)]
        for offset, heights in ((0, hub_heights - 0.02), (0.3 * lean, tip_heights))
    )
    blade = np.array([root[0], tip[0], tip[1], root[1]])
    blade = np.concatenate([blade, blade[::-1, -1:]], axis=1)  # closes the trailing edge
    base = hub_heights[-1] - 0.06
    hub = make_surface_of_revolution(
        np.r_[0, radii, 1, 0], np.r_[hub_heights[0], hub_heights, base, base], order * (96 // order + 1)
    )
    return SymmetricPart([make_grid_mesh(blade)], order, axisymmetric_parts=[hub])


PART_GENERATORS: dict[str, Callable[[Generator], SymmetricPart]] = {
    "gear": generate_gear,
    "flange": generate_flange,
    "box": generate_box,
    "prism": generate_prism,
    "impeller": generate_impeller,
}


def sample_view_directions(count: int, rng: Generator) -> Floats:
    """Sample oblique unit directions from above, each 20 to 80 degrees in azimuth from the previous one."""
    azimuths = rng.uniform(0, 2 * np.pi) + rng.choice([-1, 1]) * np.cumsum(np.radians(rng.uniform(20, 80, count)))
    elevations = np.radians(rng.uniform(25, 65, count))
    return convert_cylindrical(np.cos(elevations), azimuths, np.sin(elevations))


def build_part_setup(name: str, is_all_round: bool, rng: Generator) -> ScanSetup:
    """Scan a part twice with a range camera: one view per scan, or eight views from all sides."""
    part = PART_GENERATORS[name](rng)
    rotations = convert_rotation_vector(np.outer(2 * np.pi / part.order * np.arange(part.order), [0, 0, 1]))
    sector = concatenate_meshes(part.sector)
    mesh = concatenate_meshes([*part.axisymmetric_parts, *map(sector.rotate, rotations)])
    radius = float(np.exp(rng.uniform(*np.log(RADIUS_RANGE))))
    mesh = mesh.scale(radius / np.linalg.norm(mesh.vertices, axis=1).max())
    noise_sigma = radius * 10 ** rng.uniform(-3.5, -2.6)

    def make_camera(direction: Floats, resolution: int) -> Sensor:
        position = radius * rng.uniform(4, 9) * direction
        return make_range_camera(position, np.zeros(3), 1.1 * radius, resolution, noise_sigma, rng)

    if is_all_round:
        views = [normalize_directions(CUBE_CORNERS) @ sample_random_rotation(rng) for _ in range(2)]
        sensors = [[make_camera(direction, 120) for direction in directions] for directions in views]
    else:
        sensors = [
            [make_camera(direction, int(rng.integers(200, 280)))] for direction in sample_view_directions(2, rng)
        ]
    if part.has_flip_symmetry:
        rotations = np.concatenate([rotations, rotations @ np.diag([1.0, -1.0, -1.0])])
    return ScanSetup(mesh, sensors, make_transform(rotations[1:], np.zeros(3)))
