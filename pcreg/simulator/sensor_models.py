"""Posed sensors with explicit ray patterns. A sensor's frame has x forward and z up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from pcreg.arrays import Floats, Indices
from pcreg.geometry.transforms import convert_rotation_vector, make_transform, rotate_vectors
from pcreg.simulator.sensors import Scanner, make_spherical_directions, normalize_directions
from pcreg.simulator.shapes import sample_smooth_noise

MIN_INCIDENCE_COSINE = 0.05
OUTLIER_FRACTION = 0.01  # of a photogrammetric scan


class Sensor(NamedTuple):
    world_from_sensor: Floats
    directions: Floats  # (n, 3) unit rays in the sensor frame
    angular_step: float  # radians between adjacent rays, along the coarser axis
    max_range: float
    noise_sigma: float
    is_photogrammetric: bool = False  # adds correlated depth errors, textureless holes and outliers

    @property
    def position(self) -> Floats:
        return self.world_from_sensor[:3, 3]


class Capture(NamedTuple):
    """The merged returns of one or more sensors, in the world frame."""

    sensors: Sequence[Sensor]
    points: Floats
    normals: Floats  # of the triangles that were hit, with arbitrary sign
    triangle_indices: Indices
    sensor_indices: Indices


def make_sensor_pose(position: ArrayLike, yaw: float, pitch: float = 0, roll: float = 0) -> Floats:
    """Return world_from_sensor. A positive `pitch` points the x axis upward."""
    about_z, about_y, about_x = convert_rotation_vector(np.array([[0, 0, yaw], [0, -pitch, 0], [roll, 0, 0]], float))
    return make_transform(about_z @ about_y @ about_x, np.asarray(position, float))


def make_tripod_scanner(position: ArrayLike, max_range: float, rng: Generator, min_step_degrees: float = 0.7) -> Sensor:
    """Make a leveled terrestrial laser scanner with a blind spot below it."""
    step = rng.uniform(min_step_degrees, 1.0)
    elevations = np.arange(rng.uniform(-60, -40), rng.uniform(50, 80), step)
    directions = make_spherical_directions(np.arange(0, 360, step), elevations)
    world_from_sensor = make_sensor_pose(position, rng.uniform(0, 2 * np.pi), *rng.normal(0, 0.002, 2))
    return Sensor(world_from_sensor, directions, np.radians(step), max_range, rng.uniform(0.0005, 0.004))


def make_spinning_lidar(world_from_sensor: Floats, beam_count: int, rng: Generator) -> Sensor:
    lowest, highest = (-15, 15) if rng.random() < 0.6 else (-rng.uniform(20, 30), rng.uniform(2, 12))
    azimuths = np.linspace(0, 360, rng.choice([900, 1024, 1800]), endpoint=False)
    directions = make_spherical_directions(azimuths, np.linspace(lowest, highest, beam_count))
    step = np.radians((highest - lowest) / (beam_count - 1))
    return Sensor(world_from_sensor, directions, step, rng.uniform(50, 90), rng.uniform(0.005, 0.03))


def make_planar_lidar(world_from_sensor: Floats, rng: Generator) -> Sensor:
    half_angle, step = rng.choice([135, 180]), rng.choice([0.25, 1 / 3, 0.5])
    directions = make_spherical_directions(np.arange(-half_angle, half_angle, step), np.zeros(1))
    return Sensor(world_from_sensor, directions, np.radians(step), 30, rng.uniform(0.002, 0.015))


def make_range_camera(
    position: Floats, target: Floats, half_width: float, resolution: int, noise_sigma: float, rng: Generator
) -> Sensor:
    """Make a square pinhole camera whose image extends `half_width` to each side of `target`."""
    x, y, z = target - position
    tangent = half_width / float(np.linalg.norm([x, y, z]))
    world_from_sensor = make_sensor_pose(position, np.arctan2(y, x), np.arctan2(z, np.hypot(x, y)), rng.normal(0, 0.2))
    left, up = np.meshgrid(*[np.linspace(-tangent, tangent, resolution)] * 2)
    directions = normalize_directions(np.column_stack([np.ones(left.size), left.ravel(), up.ravel()]))
    return Sensor(world_from_sensor, directions, 2 * tangent / resolution, np.inf, noise_sigma)


def capture_scan(scanner: Scanner, sensors: Sequence[Sensor]) -> Capture:
    returns = [capture_returns(scanner, sensor) for sensor in sensors]
    points, normals, triangle_indices = map(np.concatenate, zip(*returns, strict=True))
    sensor_indices = np.repeat(np.arange(len(sensors)), [len(sensor_points) for sensor_points, *_ in returns])
    return Capture(sensors, points, normals, triangle_indices, sensor_indices)


def capture_returns(scanner: Scanner, sensor: Sensor) -> tuple[Floats, Floats, Indices]:
    directions = rotate_vectors(sensor.world_from_sensor, sensor.directions)
    hits = scanner.measure_rays(sensor.position, directions, sensor.max_range, sensor.noise_sigma, MIN_INCIDENCE_COSINE)
    valid = np.flatnonzero(np.isfinite(hits.ranges))
    ranges = hits.ranges[valid]
    if sensor.is_photogrammetric and len(valid):
        ranges = add_photogrammetry_errors(directions[valid] * ranges[:, None], sensor, scanner.rng)
        valid, ranges = valid[np.isfinite(ranges)], ranges[np.isfinite(ranges)]
    points = sensor.position + directions[valid] * ranges[:, None]
    return points, normalize_directions(hits.normals[valid]), hits.triangle_indices[valid]


def add_photogrammetry_errors(rays: Floats, sensor: Sensor, rng: Generator) -> Floats:
    """Return the perturbed lengths of `rays`, with inf where the simulated texture is too weak for a match."""
    ranges = np.linalg.norm(rays, axis=1)
    footprint = sensor.angular_step * float(np.median(ranges))
    for wavelength, max_amplitude in ((12, 0.4), (200, 0.8)):  # in pixel footprints
        field = sample_smooth_noise(rays, wavelength * footprint, rng)[:, 0]
        ranges += rng.uniform(0, max_amplitude) * footprint * field
    ranges += (rng.random(len(rays)) < OUTLIER_FRACTION) * rng.normal(0, 8 * footprint, len(rays))
    texture = sample_smooth_noise(rays, rng.uniform(20, 80) * footprint, rng)[:, 0]
    return np.where(texture + rng.normal(0, 0.6, len(rays)) > rng.uniform(-1.5, 0), ranges, np.inf)
