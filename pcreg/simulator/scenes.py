"""Training scenes, each scanned several times. All scans of a scene are in the world frame."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from pcreg.arrays import Floats
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.pyramid import Pyramid, build_pyramid
from pcreg.geometry.sampling import downsample_voxels, sample_faces, sample_random_points, sample_surface
from pcreg.geometry.transforms import sample_random_rotation
from pcreg.geometry.voxel_size import select_voxel_size
from pcreg.simulator.environments import generate_room, generate_street
from pcreg.simulator.furniture import MeshCollection, generate_furniture
from pcreg.simulator.sensors import Scanner
from pcreg.simulator.shapes import (
    Mesh,
    concatenate_meshes,
    generate_figure,
    generate_machined_part,
    generate_vase,
    make_box,
    sample_smooth_noise,
    warp_mesh,
)

SCAN_COUNT = 6
MAX_POINT_COUNT = 30_000
DOWNSAMPLE_PROBABILITY = 0.08  # per scan, of keeping only a few thousand points, so that densities differ
NORMALS_PROBABILITY = 0.4  # per sparse scene, of appending the true normals as three more columns
MIN_POINT_COUNT = 400  # a scan with fewer points is mostly occluded


def simulate_depth_fragments(rng: Generator, meshes: MeshCollection) -> list[Floats]:
    """Scan a room with a handheld depth camera."""
    size = rng.uniform(3.2, 7, 2)
    scanner, heading = Scanner(generate_room(size[0], size[1], rng, meshes), rng), rng.uniform(0, 2 * np.pi)
    scans, noise_level = [], max(rng.uniform(-0.4, 2.2), 0)
    for _ in range(SCAN_COUNT):
        sensor_position = np.r_[size * rng.uniform(-0.27, 0.27, 2), rng.uniform(1.1, 1.8)]
        angle = heading + rng.normal(0, 0.65)
        scan = scanner.capture_fused_fragment(
            sensor_position, np.array([np.cos(angle), np.sin(angle), rng.uniform(-0.8, 0.05)]), noise_level
        )
        # Skip scans that show only one nearby surface.
        if len(scan) > MIN_POINT_COUNT and len(scan := downsample_voxels(scan, 0.025)) > 4000:
            scans.append(scan)
    return scans


def generate_object(rng: Generator, meshes: MeshCollection) -> Mesh:
    """Generate a statue, machined part, furniture item or pile of meshes, with a maximum extent of 1."""
    kind = rng.random()
    if kind < 0.4 and meshes:
        selected = [meshes[index] for index in rng.integers(len(meshes), size=rng.integers(1, 4))]
        pile = concatenate_meshes(
            mesh.rotate(sample_random_rotation(rng)).translate(*rng.normal(0, 0.15, 3)) for mesh in selected
        )
        return warp_mesh(pile.scale(rng.uniform(0.7, 1.3, 3)), 0.8, 0.03, rng).normalize()
    if kind < 0.7:
        return generate_figure(rng)
    return generate_machined_part(rng) if kind < 0.85 else generate_furniture(rng, meshes).normalize()


def generate_plain_object(rng: Generator, meshes: MeshCollection) -> Mesh:
    """Generate a CAD-like object with few features and often a symmetry, with a maximum extent of 1."""
    kind = rng.random()
    if kind < 0.55:
        shape = generate_furniture(rng, meshes)
    elif kind < 0.7:
        shape = generate_vase(rng).scale([1, rng.choice([1, rng.uniform(0.5, 1)]), rng.uniform(0.3, 2)])
    else:
        slabs = [
            make_box(*rng.uniform(0.15, 1, 3) ** 2).translate(*rng.uniform(-0.3, 0.3, 3))
            for _ in range(rng.integers(1, 6))
        ]
        shape = concatenate_meshes([*slabs, *(slab.scale([-1, 1, 1]) for slab in slabs)])
    return shape.scale(rng.uniform(0.7, 1.3, 3)).normalize()


def simulate_range_scans(rng: Generator, meshes: MeshCollection) -> list[Floats]:
    """Scan an object from single viewpoints around it."""
    return scan_object(generate_object(rng, meshes).rotate(sample_random_rotation(rng)), rng, SCAN_COUNT)


def simulate_detailed_scans(rng: Generator, meshes: MeshCollection) -> list[Floats]:
    """Scan an object at high resolution, and displace the points by detail that is finer than its mesh."""
    scans = scan_object(
        generate_object(rng, meshes).rotate(sample_random_rotation(rng)), rng, SCAN_COUNT, (280, 420), -2.9
    )
    points = np.concatenate(scans)
    for wavelength in rng.uniform([0.03, 0.06, 0.12], [0.06, 0.12, 0.25]):
        displacement = sample_smooth_noise(points, wavelength, rng, 3)
        amplitude = np.exp(0.5 * sample_smooth_noise(points, 0.6, rng)).clip(max=2)
        amplitude = wavelength * rng.uniform(0, 0.05) * amplitude
        points += amplitude * (np.abs(displacement) if rng.random() < 0.4 else displacement)
    return np.split(points, np.cumsum([len(scan) for scan in scans[:-1]]))


def scan_object(
    mesh: Mesh,
    rng: Generator,
    scan_count: int,
    resolution_range: tuple[int, int] = (170, 280),
    max_log_noise: float = -2.2,
) -> list[Floats]:
    scanner = Scanner(mesh, rng)
    noise_sigma, direction_bias = 10 ** rng.uniform(-3.5, max_log_noise), rng.normal(0, 0.5, 3)
    scans = []
    for direction in rng.normal(size=(scan_count, 3)) + direction_bias:
        distance = rng.uniform(2, 6)
        sensor_position = distance * direction / np.linalg.norm(direction)
        scan = scanner.capture_depth_image(
            sensor_position,
            -sensor_position,
            0.65 / distance,
            int(rng.integers(*resolution_range)),
            np.inf,
            noise_sigma,
        )
        scans.append(scanner.apply_dropout(scan, 0.3))
    return scans


def simulate_sparse_samples(rng: Generator, meshes: MeshCollection) -> list[Floats]:
    """Sample an object's whole surface sparsely, with noise, and crop each sample by a plane."""
    mesh = (generate_plain_object if rng.random() < 0.65 else generate_object)(rng, meshes)
    noise_sigma, mean_point_count = max(rng.uniform(-0.002, 0.01), 0), 2 ** (9.9 + 3 * rng.random() ** 2.5)
    column_count = 6 if mean_point_count < 2500 and rng.random() < NORMALS_PROBABILITY else 3
    # With a small pool, the crops share points, as subsets of one cloud do. Independent scans do not.
    points, normals, _ = sample_faces(*mesh, int(mean_point_count * rng.choice([1, 2, 30, 30, 30, 30])), rng)
    assert normals is not None
    pool, scans = np.c_[points, normals][:, :column_count], []
    for direction in rng.normal(size=(SCAN_COUNT // 2, 3)):
        scan = sample_random_points(pool, int(mean_point_count * rng.uniform(0.85, 1.15)), rng)
        heights = scan[:, :3] @ direction
        scan = scan[heights >= np.quantile(heights, max(rng.uniform(-0.1, 0.4), 0))]
        scan[:, :3] += rng.normal(0, noise_sigma, (len(scan), 3))
        scans.append(scan)
    return scans


def simulate_model_and_scans(rng: Generator, meshes: MeshCollection) -> list[Floats]:
    """Return a sample of a CAD model, hidden faces included, and scans of a slightly deformed copy."""
    mesh = generate_machined_part(rng) if rng.random() < 0.5 else generate_object(rng, meshes)
    deformed_mesh = warp_mesh(mesh, 1, rng.uniform(0, 0.002), rng)
    return [sample_surface(*mesh, MAX_POINT_COUNT, rng), *scan_object(deformed_mesh, rng, SCAN_COUNT // 2)]


def simulate_street_scans(rng: Generator, meshes: MeshCollection) -> list[Floats]:
    """Scan a street with a vehicle's spinning LiDAR or a terrestrial laser scanner."""
    scanner, max_range = Scanner(generate_street(rng), rng), rng.uniform(25, 80)
    if rng.random() < 0.5:
        elevations, azimuth_count = np.linspace(-25, rng.uniform(2, 15), rng.choice([16, 32, 64, 64])), 900
    else:
        elevations, azimuth_count = np.linspace(-30, 60, 160), 540
    sensor_positions = rng.uniform([-13, -3, 1.5], [13, 3, 2], (SCAN_COUNT - 2, 3))
    return [
        downsample_voxels(scanner.capture_lidar_sweep(sensor_position, elevations, azimuth_count, max_range), 0.15)
        for sensor_position in sensor_positions
    ]


type SceneGenerators = tuple[Callable[[Generator, MeshCollection], list[Floats]], ...]
SCENE_GENERATORS: SceneGenerators = (
    *[simulate_depth_fragments] * 6,
    *[simulate_range_scans] * 4,
    *[simulate_sparse_samples] * 4,
    simulate_model_and_scans,
    simulate_street_scans,
)
OBJECT_SCENE_GENERATORS: SceneGenerators = (
    *[simulate_range_scans] * 5,
    *[simulate_sparse_samples] * 9,
    simulate_model_and_scans,
    simulate_depth_fragments,
)


def simulate_scene(
    scene_index: int, rng: Generator, meshes: MeshCollection, generators: SceneGenerators = SCENE_GENERATORS
) -> list[Floats]:
    """Return the scans of one new scene. `scene_index` selects the generator."""
    scans = generators[scene_index % len(generators)](rng, meshes)
    max_point_counts = np.where(
        rng.random(len(scans)) < DOWNSAMPLE_PROBABILITY, rng.integers(1000, 4000), MAX_POINT_COUNT
    )
    downsampled = [
        sample_random_points(scan, max_point_count, rng)
        for scan, max_point_count in zip(scans, max_point_counts, strict=True)
    ]
    return [scan.astype(np.float32) for scan in downsampled if len(scan) > MIN_POINT_COUNT]


def build_scan_pyramids(
    scans: list[Floats], target_point_count: int, rng: Generator, origin: Floats, unit: float = 1.0
) -> list[Pyramid]:
    """Build the pyramids that `align` would build, after subtracting `origin` and dividing by `unit`."""
    clouds = [(scan[:, :3] - origin) / unit for scan in scans]
    voxel_size = select_voxel_size(clouds, target_point_count, rng)
    pyramids = [build_pyramid(cloud, voxel_size, target_point_count, rng) for cloud in clouds]
    return [
        pyramid.with_base(pyramid.base.with_normals(KdTree(cloud), scan[:, 3:])) if scan.shape[1] == 6 else pyramid
        for pyramid, cloud, scan in zip(pyramids, clouds, scans, strict=True)
    ]
