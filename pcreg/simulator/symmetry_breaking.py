"""Adding one small feature to a symmetric scene, such as a pin on a flange or a bin in a corridor."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from pcreg.arrays import Floats
from pcreg.geometry.transforms import project_to_rotation
from pcreg.simulator.scan_setup import ScanSetup
from pcreg.simulator.sensor_models import Capture, capture_scan
from pcreg.simulator.sensors import Scanner
from pcreg.simulator.shapes import Mesh, generate_rounded_box, make_box, make_cylinder

PROBE_STRIDE = 23  # every 23rd ray finds candidate positions
CANDIDATE_COUNT = 200
PART_FEATURE_SIZES = (0.08, 0.16)  # relative to the part's radius
SCENE_FEATURE_SIZES = (0.25, 0.55)  # in meters
MIN_SENSOR_CLEARANCE = 1.3  # in meters, for scenes


def add_part_feature(setup: ScanSetup, rng: Generator) -> ScanSetup:
    radius = float(np.linalg.norm(setup.mesh.vertices, axis=1).max())
    return add_feature(setup, radius * rng.uniform(*PART_FEATURE_SIZES), 0, rng)


def add_scene_feature(setup: ScanSetup, rng: Generator) -> ScanSetup:
    return add_feature(setup, rng.uniform(*SCENE_FEATURE_SIZES), MIN_SENSOR_CLEARANCE, rng)


def add_feature(setup: ScanSetup, size: float, sensor_clearance: float, rng: Generator) -> ScanSetup:
    """Attach a feature of width `size` to a surface of the first scan, preferably where the second scan sees it."""
    scanner = Scanner(setup.mesh, rng)
    sensors = [sensor._replace(directions=sensor.directions[::PROBE_STRIDE]) for sensor in setup.sensors[0]]
    positions, normals = sample_surface_positions(capture_scan(scanner, sensors), rng)
    centers = positions + size * normals
    is_visible = np.any([scanner.compute_visibility(sensor.position, centers) for sensor in setup.sensors[1]], axis=0)
    sensor_positions = np.array([sensor.position for sensors in setup.sensors for sensor in sensors])
    distances = np.linalg.norm(centers[:, None] - sensor_positions, axis=2)
    is_near = distances.max(1) <= np.quantile(distances.max(1), 0.6)
    index = np.argmax(4 * (distances.min(1) > sensor_clearance) + 2 * is_visible + is_near)
    # The columns of this rotation are two random tangents and the normal.
    tangent = np.cross(normals[index], rng.normal(size=3))
    rotation = project_to_rotation(np.column_stack([tangent, np.cross(normals[index], tangent), normals[index]]))
    feature = generate_feature(size, rng).rotate(rotation).translate(*positions[index])
    return replace(setup, extra_meshes=[[feature]] * len(setup.sensors))


def sample_surface_positions(capture: Capture, rng: Generator) -> tuple[Floats, Floats]:
    """Sample scanned points, with their normals oriented toward the sensor."""
    indices = rng.integers(len(capture.points), size=CANDIDATE_COUNT)
    points, normals = capture.points[indices], capture.normals[indices]
    sensor_positions = np.array([sensor.position for sensor in capture.sensors])[capture.sensor_indices[indices]]
    return points, normals * np.sign(np.vecdot(normals, sensor_positions - points))[:, None]


def generate_feature(size: float, rng: Generator) -> Mesh:
    depth, height = rng.uniform([0.7, 1], [1.3, 2])
    shapes = [make_cylinder(0.5, height), make_box(1, depth, height), generate_rounded_box(1, depth, height, rng)]
    return shapes[rng.integers(len(shapes))].translate(z=-0.1).scale(size)
