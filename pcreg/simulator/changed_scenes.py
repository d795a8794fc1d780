"""Scenes in which a connected group of parts is moved, added or removed between the reference and the source."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.random import Generator

from pcreg.arrays import Mask
from pcreg.simulator.distinctive_scenes import make_tripod_scanners, sample_tripod_positions
from pcreg.simulator.furniture import generate_furniture
from pcreg.simulator.outdoor_scenes import generate_terrain, generate_yard, scatter_objects
from pcreg.simulator.repetitive_scenes import generate_facade_bay
from pcreg.simulator.scan_setup import ScanSetup
from pcreg.simulator.sensor_models import Sensor, capture_scan, make_range_camera
from pcreg.simulator.sensors import Scanner, normalize_directions
from pcreg.simulator.shapes import Mesh, concatenate_meshes, generate_blob, generate_machined_part, make_box
from pcreg.simulator.symmetric_parts import sample_view_directions

PROBE_STRIDE = 11  # every 11th ray estimates each part's fraction of the scan
CHANGED_FRACTIONS = (0.05, 0.3)  # of the scan's points
MAX_MOVABLE_FRACTION = 0.45  # of the points on movable parts, so that the unchanged parts remain the majority
DISPLACEMENTS = (0.005, 0.08)  # relative to the scan's RMS radius; sampled log-uniformly

type Change = Literal["moved", "added", "removed"]
type Layout = tuple[Mesh, list[Mesh], list[list[Sensor]]]  # static base, movable parts, sensors per scan


def generate_yard_layout(rng: Generator) -> Layout:
    ground = generate_terrain(70, rng.uniform(0, 0.03), 30, rng)
    positions = sample_tripod_positions(ground, 2, rng)
    return ground, generate_yard(ground, positions, rng, ()), make_tripod_scanners(positions, rng.uniform(15, 30), rng)


def generate_room_layout(rng: Generator) -> Layout:
    width, depth, height = rng.uniform([5, 4, 2.5], [9, 7, 3.2])
    positions = rng.uniform([-1.2, -1, 1.3], [1.2, 1, 1.9], (2, 3))
    item_positions = rng.uniform(-0.45, 0.45, (rng.integers(12, 24), 3)) * [width, depth, 0]
    furniture = scatter_objects(lambda: generate_furniture(rng, ()), item_positions, positions, rng, 0.2)
    return make_box(width, depth, height), furniture, make_tripod_scanners(positions, 15, rng)


def generate_facade_layout(rng: Generator) -> Layout:
    """Generate a row of bays that all differ, seen by two wide-angle scanners."""
    widths = rng.uniform(2, 4.5, rng.integers(7, 12))
    bays = [
        concatenate_meshes(generate_facade_bay(width, rng.uniform(2.7, 3.8), int(rng.integers(2, 5)), rng)).translate(
            x, rng.uniform(0, 1.2)
        )
        for width, x in zip(widths, widths.cumsum() - (widths + widths.sum()) / 2, strict=True)
    ]
    positions, target = rng.uniform([-5, -22, 1.5], [5, -14, 2], (2, 3)), np.array([0.0, 0.0, 6.0])
    sensors = [[make_range_camera(position, target, 0.55 * widths.sum(), 300, 0.002, rng)] for position in positions]
    return make_box(widths.sum(), 6, 0.2).translate(z=-0.2), bays, sensors


def generate_object_layout(rng: Generator) -> Layout:
    """Generate a body about 0.25 m across that is covered with organic or machined attachments."""
    is_organic, attachments = rng.random() < 0.5, []
    for direction in normalize_directions(rng.normal(size=(rng.integers(14, 24), 3))):
        mesh = (
            generate_blob(rng).scale(rng.uniform(0.02, 0.05, 3))
            if is_organic
            else generate_machined_part(rng).scale(0.1)
        )
        attachments.append(mesh.translate(*(0.08 * direction)))
    noise_sigma = 10 ** rng.uniform(-4.7, -3.7)
    sensors = [
        [make_range_camera(0.7 * direction, np.zeros(3), 0.15, 240, noise_sigma, rng)]
        for direction in sample_view_directions(2, rng)
    ]
    return generate_blob(rng, 32).scale(0.08), attachments, sensors


LAYOUT_GENERATORS = (generate_yard_layout, generate_room_layout, generate_facade_layout, generate_object_layout)


def build_changed_setup(change: Change, rng: Generator) -> ScanSetup:
    base, parts, sensors = LAYOUT_GENERATORS[rng.integers(len(LAYOUT_GENERATORS))](rng)
    is_changed, scan_radius = select_changed_parts(base, parts, sensors[0], rng)
    changed = [parts[index] for index in np.flatnonzero(is_changed)]
    distance = scan_radius * np.exp(rng.uniform(*np.log(DISPLACEMENTS)))
    translation = distance * normalize_directions(rng.normal(size=(1, 3)) * [1, 1, 0.3])[0]
    extra_meshes = {
        "moved": [[part.translate(*translation) for part in changed], changed],
        "added": [changed, []],
        "removed": [[], changed],
    }
    mesh = concatenate_meshes([base, *(parts[index] for index in np.flatnonzero(~is_changed))])
    return ScanSetup(mesh, sensors, extra_meshes=extra_meshes[change])


def select_changed_parts(
    base: Mesh, parts: list[Mesh], sensors: Sequence[Sensor], rng: Generator
) -> tuple[Mask, float]:
    """Select neighboring parts that make up about CHANGED_FRACTIONS of the hits. Also return the scan's RMS radius."""
    probes = [sensor._replace(directions=sensor.directions[::PROBE_STRIDE]) for sensor in sensors]
    capture = capture_scan(Scanner(concatenate_meshes([*parts, base]), rng), probes)
    triangle_ends = np.cumsum([len(part.triangles) for part in parts])
    part_indices = np.searchsorted(triangle_ends, capture.triangle_indices, side="right")
    hit_counts = np.bincount(part_indices, minlength=len(parts) + 1)[:-1]
    fractions = hit_counts / hit_counts.sum()
    # The group starts at a visible part that is not most of the scene by itself.
    weights = np.where(fractions < MAX_MOVABLE_FRACTION, fractions, 1e-9)
    centers = np.array([part.vertices.mean(0) for part in parts])
    order = np.linalg.norm(centers - rng.choice(centers, p=weights / weights.sum()), axis=1).argsort()
    max_fraction = min(rng.uniform(*CHANGED_FRACTIONS) * len(part_indices) / hit_counts.sum(), MAX_MOVABLE_FRACTION)
    count = max(1, np.searchsorted(fractions[order].cumsum(), max_fraction))
    return np.isin(np.arange(len(parts)), order[:count]), float(np.linalg.norm(capture.points.std(0)))
