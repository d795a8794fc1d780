"""Scan setups of scenes without symmetry: vegetation, terrain, yards, roads, floor plans and cross-sensor pairs."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from pcreg.arrays import Floats
from pcreg.geometry.sampling import downsample_voxels
from pcreg.geometry.transforms import sample_random_rotation
from pcreg.simulator.environments import generate_room, generate_street
from pcreg.simulator.furniture import MeshCollection
from pcreg.simulator.outdoor_scenes import (
    generate_forest,
    generate_land_cover,
    generate_open_road,
    generate_terrain,
    generate_yard,
    project_to_ground,
    scatter_objects,
)
from pcreg.simulator.scan_setup import ScanSetup
from pcreg.simulator.scenes import SCENE_GENERATORS, SceneGenerators, generate_object
from pcreg.simulator.sensor_models import (
    Sensor,
    make_planar_lidar,
    make_range_camera,
    make_sensor_pose,
    make_spinning_lidar,
    make_tripod_scanner,
)
from pcreg.simulator.shapes import Mesh, concatenate_meshes, make_box, make_cylinder
from pcreg.simulator.symmetric_parts import sample_view_directions

TRAINING_SCAN_COUNT = 4
TRAINING_VOXELS_PER_RADIUS = 70  # evens out the density before a training scan is subsampled

type SetupBuilder = Callable[[Generator, MeshCollection, int], ScanSetup]  # the last argument is the scan count


def sample_tripod_positions(ground: Mesh, scan_count: int, rng: Generator) -> Floats:
    positions = project_to_ground(ground, rng.uniform(-1, 1, (scan_count, 2)) * rng.uniform(2, 5.5), rng)
    positions[:, 2] += rng.uniform(1.3, 1.9, scan_count)
    return positions


def make_tripod_scanners(positions: Floats, max_range: float, rng: Generator) -> list[list[Sensor]]:
    return [[make_tripod_scanner(position, max_range, rng, min_step_degrees=0.35)] for position in positions]


def build_vegetation_setup(rng: Generator, meshes: MeshCollection, scan_count: int) -> ScanSetup:
    ground = generate_terrain(70, rng.uniform(0.02, 0.25), 90, rng)
    positions = sample_tripod_positions(ground, scan_count, rng)
    mesh = concatenate_meshes([ground, *generate_forest(ground, positions, rng)])
    return ScanSetup(mesh, make_tripod_scanners(positions, rng.uniform(14, 30), rng))


def build_yard_setup(rng: Generator, meshes: MeshCollection, scan_count: int) -> ScanSetup:
    ground = generate_terrain(70, rng.uniform(0, 0.03), 30, rng)
    positions = sample_tripod_positions(ground, scan_count, rng)
    mesh = concatenate_meshes([ground, *generate_yard(ground, positions, rng, meshes)])
    return ScanSetup(mesh, make_tripod_scanners(positions, rng.uniform(14, 30), rng))


def build_terrain_setup(
    rng: Generator, meshes: MeshCollection, scan_count: int, is_cross_sensor: bool = False
) -> ScanSetup:
    """Survey terrain from the air. If `is_cross_sensor`, every other scan is photogrammetric and smaller."""
    size = float(np.exp(rng.uniform(np.log(150), np.log(700))))
    ground = generate_terrain(size, 10 ** rng.uniform(-1.4, -0.3), 130, rng)
    sensors = []
    for index in range(scan_count):
        is_photogrammetric = is_cross_sensor and index % 2 == 0
        target = np.r_[rng.uniform(-0.09, 0.09, 2), 0] * size
        position = target + size * rng.uniform(1, 2) * np.r_[rng.normal(0, 0.12, 2), 1]
        half_width = size * rng.uniform(0.2, 0.28) * (rng.uniform(0.55, 1) if is_photogrammetric else 1)
        camera = make_range_camera(
            position, target, half_width, int(rng.integers(130, 220)), rng.uniform(0.02, 0.12), rng
        )
        sensors.append([camera._replace(is_photogrammetric=is_photogrammetric)])
    return ScanSetup(concatenate_meshes([ground, *generate_land_cover(ground, rng)]), sensors)


def build_cross_sensor_setup(rng: Generator, meshes: MeshCollection, scan_count: int) -> ScanSetup:
    """Observe terrain, a yard, a room or an object alternately with two sensor types."""
    builders: list[SetupBuilder] = [
        partial(build_terrain_setup, is_cross_sensor=True),
        build_mixed_yard_setup,
        build_mixed_room_setup,
        build_mixed_object_setup,
    ]
    return builders[rng.integers(len(builders))](rng, meshes, scan_count)


def build_mixed_yard_setup(rng: Generator, meshes: MeshCollection, scan_count: int) -> ScanSetup:
    """Alternate a spinning LiDAR or drone photogrammetry with a tripod scanner."""
    setup, uses_drone = build_yard_setup(rng, meshes, scan_count), rng.random() < 0.5
    sensors = list(setup.sensors)
    for index in range(0, scan_count, 2):
        tripod = sensors[index][0]
        if uses_drone:
            positions = tripod.position + rng.uniform(30, 50) * sample_view_directions(3, rng)
            cameras = [make_range_camera(position, tripod.position, 11, 130, 0.02, rng) for position in positions]
            sensors[index] = [camera._replace(is_photogrammetric=True, max_range=70) for camera in cameras]
        else:
            lidar = make_spinning_lidar(tripod.world_from_sensor, int(rng.choice([16, 32, 64])), rng)
            sensors[index] = [lidar._replace(max_range=tripod.max_range)]
    return ScanSetup(setup.mesh, sensors)


def build_mixed_room_setup(rng: Generator, meshes: MeshCollection, scan_count: int) -> ScanSetup:
    """Alternate a photogrammetric view with a tripod scan or a depth image."""
    width, depth = rng.uniform(3.5, 7, 2)
    heading, uses_tripod = rng.uniform(0, 2 * np.pi), rng.random() < 0.5
    sensors = []
    for index in range(scan_count):
        position = rng.uniform([-0.2 * width, -0.2 * depth, 1.5], [0.2 * width, 0.2 * depth, 2])
        yaw = heading + rng.normal(0, 0.25)
        target = position + np.array([np.cos(yaw), np.sin(yaw), rng.uniform(-0.6, -0.2)])
        camera = make_range_camera(position, target, rng.uniform(0.7, 1.1), 200, rng.uniform(0.002, 0.01), rng)
        camera = camera._replace(is_photogrammetric=index % 2 == 0)
        sensors.append([make_tripod_scanner(position, 15, rng) if index % 2 and uses_tripod else camera])
    return ScanSetup(generate_room(width, depth, rng, meshes), sensors)


def build_mixed_object_setup(rng: Generator, meshes: MeshCollection, scan_count: int) -> ScanSetup:
    """Alternate a coarse photogrammetric view with a fine structured-light scan."""
    sensors = []
    for index, direction in enumerate(sample_view_directions(scan_count, rng)):
        resolution, noise_sigma = (
            (260, 0.0003) if index % 2 else (int(rng.integers(110, 200)), rng.uniform(0.001, 0.004))
        )
        camera = make_range_camera(rng.uniform(2, 5) * direction, np.zeros(3), 0.6, resolution, noise_sigma, rng)
        sensors.append([camera._replace(is_photogrammetric=index % 2 == 0)])
    return ScanSetup(generate_object(rng, meshes).rotate(sample_random_rotation(rng)), sensors)


def build_drive_setup(is_urban: bool, rng: Generator) -> ScanSetup:
    """Take two sweeps of one 8- to 32-beam LiDAR at a fixed mounting height, 0.5 to 10 m apart along a road."""
    mesh = generate_street(rng) if is_urban else generate_open_road(rng)
    ground = Mesh(mesh.vertices, mesh.triangles[(mesh.vertices[mesh.triangles, 2] < 1).all(1)])
    travel = rng.choice([-1, 1]) * np.exp(rng.uniform(np.log(0.5), np.log(10)))
    start = rng.uniform([-10, -1.5], [10, 1.5])
    positions = project_to_ground(ground, np.array([start, start + travel * np.array([1, rng.normal(0, 0.04)])]), rng)
    positions[:, 2] += rng.uniform(1.5, 2.2)
    poses = [make_sensor_pose(position, *rng.normal(0, [0.06, 0.004, 0.004])) for position in positions]
    lidar = make_spinning_lidar(poses[0], int(rng.choice([8, 16, 16, 16, 32])), rng)
    return ScanSetup(mesh, [[lidar._replace(world_from_sensor=pose)] for pose in poses], uses_sensor_frames=True)


def build_planar_setup(rng: Generator) -> ScanSetup:
    """Take two horizontal scans of a floor plan with one 2D LiDAR."""
    size, yaw = rng.uniform(6, 22, 2), rng.uniform(0, 2 * np.pi)
    positions = np.column_stack([size * rng.uniform(-0.2, 0.2, 2) + rng.uniform(-1.2, 1.2, (2, 2)), np.full(2, 0.5)])

    def generate_obstacle() -> Mesh:
        shapes = [
            make_box(rng.uniform(1.5, 7), 0.15, 1),
            make_box(rng.uniform(0.3, 2), rng.uniform(0.3, 2), 1),
            make_cylinder(rng.uniform(0.05, 0.5), 1),
        ]
        return shapes[rng.integers(len(shapes))]

    obstacle_count = int(6 + size.prod() * rng.uniform(0.02, 0.1))
    obstacle_positions = rng.uniform(-0.5, 0.5, (obstacle_count, 3)) * np.r_[size, 0]
    obstacles = scatter_objects(generate_obstacle, obstacle_positions, positions, rng, rng.choice([0, 0.5]))
    poses = [make_sensor_pose(position, yaw + rng.normal(0, 0.6)) for position in positions]
    lidar = make_planar_lidar(poses[0], rng)
    sensors = [[lidar._replace(world_from_sensor=pose)] for pose in poses]
    mesh = concatenate_meshes([make_box(size[0], size[1], 1), *obstacles])
    return ScanSetup(mesh, sensors, uses_sensor_frames=True, is_planar=True)


DISTINCTIVE_SETUP_BUILDERS: dict[str, SetupBuilder] = {
    "vegetation": build_vegetation_setup,
    "terrain": build_terrain_setup,
    "yard": build_yard_setup,
    "cross_sensor": build_cross_sensor_setup,
}


def simulate_training_scans(kind: str, rng: Generator, meshes: MeshCollection) -> list[Floats]:
    setup = DISTINCTIVE_SETUP_BUILDERS[kind](rng, meshes, TRAINING_SCAN_COUNT)
    scans = [capture.points for capture in setup.capture_scans(setup.build_scanners(rng)) if len(capture.points) > 1]
    return [downsample_voxels(scan, float(np.linalg.norm(scan.std(0))) / TRAINING_VOXELS_PER_RADIUS) for scan in scans]


EXTENDED_SCENE_GENERATORS: SceneGenerators = (
    *SCENE_GENERATORS,
    *(partial(simulate_training_scans, kind) for kind in DISTINCTIVE_SETUP_BUILDERS for _ in range(2)),
)
