"""Sensor models, ray-cast with Embree. Scans are (n, 3) points in the world frame."""

from typing import NamedTuple

import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore_scene import EmbreeScene
from numpy.random import Generator

from pcreg.arrays import Floats, Indices, Mask
from pcreg.geometry.transforms import convert_rotation_vector
from pcreg.simulator.shapes import Mesh, sample_smooth_noise

DEPTH_EDGE_THRESHOLD = 0.15  # range difference in meters between adjacent pixels at a depth discontinuity
SMEAR_LAYER_COUNT = 3


class RayHits(NamedTuple):
    ranges: Floats  # (n,) inf for a ray without a return, whose other fields are undefined
    normals: Floats  # (n, 3) not normalized
    triangle_indices: Indices


def normalize_directions(directions: Floats) -> Floats:
    return np.asarray(directions / np.linalg.norm(directions, axis=1, keepdims=True))


def make_spherical_directions(azimuths: Floats, elevations: Floats) -> Floats:
    """Return the unit directions of all combinations of `azimuths` and `elevations`, which are in degrees."""
    azimuth, elevation = np.meshgrid(np.radians(azimuths), np.radians(elevations))
    return normalize_directions(np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)], axis=-1).reshape(-1, 3))


def compute_hit_points(sensor_position: Floats, directions: Floats, ranges: Floats) -> Floats:
    hit = np.isfinite(ranges)
    return sensor_position + directions[hit] * ranges[hit, None]


class Scanner:
    """Simulates sensors at arbitrary positions in one scene."""

    def __init__(self, mesh: Mesh, rng: Generator) -> None:
        self.rng = rng
        self.scene = EmbreeScene()
        TriangleMesh(self.scene, mesh.vertices.astype(np.float32), mesh.triangles.astype(np.int32))

    def cast_rays(self, origins: Floats, directions: Floats) -> RayHits:
        """Return the exact first hits along (n, 3) unit `directions`, from one origin or from n."""
        origins = np.broadcast_to(origins, directions.shape).astype(np.float32, order="C")
        hits = self.scene.run(origins, directions.astype(np.float32), output=True)
        return RayHits(np.where(hits["primID"] >= 0, hits["tfar"], np.inf), hits["Ng"], hits["primID"])

    def compute_visibility(self, sensor_position: Floats, points: Floats) -> Mask:
        """Return whether no surface lies between `sensor_position` and each of the (n, 3) `points`."""
        offsets = points - sensor_position
        return self.cast_rays(sensor_position, normalize_directions(offsets)).ranges > np.linalg.norm(offsets, axis=1)

    def measure_rays(
        self,
        sensor_position: Floats,
        directions: Floats,
        max_range: float,
        noise_sigma: float,
        min_incidence_cosine: float = 0.0,
    ) -> RayHits:
        """Return hits with noisy ranges along unit `directions`: inf beyond `max_range` or at grazing incidence."""
        hits = self.cast_rays(sensor_position, directions)
        hit = np.flatnonzero(hits.ranges < max_range)
        normals, ranges = hits.normals[hit], np.full(len(directions), np.inf)
        thresholds = min_incidence_cosine * self.rng.uniform(0.7, 1.3, len(hit)) * np.linalg.norm(normals, axis=1)
        valid = hit[np.abs(np.vecdot(normals, directions[hit])) >= thresholds]
        ranges[valid] = hits.ranges[valid] + self.rng.normal(0, noise_sigma, len(valid))
        return hits._replace(ranges=ranges)

    def capture_depth_image(
        self,
        sensor_position: Floats,
        view_direction: Floats,
        half_width: float,
        resolution: int,
        max_range: float,
        noise_sigma: float,
        smear_depth: float = 0,
    ) -> Floats:
        """Render one depth image. `half_width` is tan(fov / 2); depth edges are smeared backward by `smear_depth`."""
        forward = view_direction / np.linalg.norm(view_direction)
        right = np.cross(forward, self.rng.normal([0, 0, 1], 0.08))
        right /= np.linalg.norm(right)
        x, y = np.meshgrid(np.linspace(-1, 1, resolution), np.linspace(-0.78, 0.78, int(0.78 * resolution)))
        directions = forward + half_width * (x.reshape(-1, 1) * right + y.reshape(-1, 1) * np.cross(forward, right))
        directions = normalize_directions(directions)
        ranges = self.measure_rays(
            sensor_position, directions, max_range, noise_sigma, min_incidence_cosine=self.rng.uniform(0.08, 0.3)
        ).ranges
        layers = self.smear_depth_edges(ranges.reshape(x.shape), smear_depth) if smear_depth else [ranges]
        return np.concatenate([compute_hit_points(sensor_position, directions, layer.ravel()) for layer in layers])

    def smear_depth_edges(self, image: Floats, depth: float) -> list[Floats]:
        """Return range layers with fusion artifacts: dilated depth edges, and flying points behind them."""
        padded = np.pad(image, 1, mode="edge")
        neighbors = np.array([padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]])
        is_dilated = (neighbors.min(0) + DEPTH_EDGE_THRESHOLD < image) & (self.rng.random(image.shape) < 0.5)
        is_edge = is_dilated | (neighbors.max(0) > image + DEPTH_EDGE_THRESHOLD)
        image = np.where(is_dilated, neighbors.min(0), image)
        return [image, *np.where(is_edge, image + depth * self.rng.random((SMEAR_LAYER_COUNT, *image.shape)), np.inf)]

    def capture_fused_fragment(self, sensor_position: Floats, view_direction: Floats, noise_level: float) -> Floats:
        """Fuse three frames of a moving handheld depth camera, with warping and dropouts.

        A `noise_level` near 1 models a low-cost sensor: smeared edges, bumpy surfaces and misregistered frames.
        """
        rng = self.rng
        rotation_vector, translation = rng.normal(0, [0.1, 0.1, 0.3]), rng.normal(0, 0.2, 3)
        max_range = rng.uniform(3, 5)
        frames = []
        for step in (-0.5, 0, 0.5):
            heading = convert_rotation_vector(step * rotation_vector) @ view_direction
            frame = self.capture_depth_image(
                sensor_position + step * translation, heading, 0.55, 140, max_range, 0.003, 0.1 * noise_level
            )
            frames.append((frame - sensor_position) @ convert_rotation_vector(rng.normal(0, 0.003 * noise_level, 3)))
        rays = np.concatenate(frames)
        ranges = np.linalg.norm(rays, axis=1, keepdims=True)
        ripples = rng.uniform(0.0004, 0.002) * ranges * sample_smooth_noise(rays, rng.uniform(0.1, 0.4), rng)
        warping = rng.uniform(0.002, 0.012) * sample_smooth_noise(rays, 3, rng) + rng.normal(0, 0.004)
        bumps = 0.001 * noise_level * ranges * sample_smooth_noise(rays, 0.12, rng)
        bumps *= np.exp(sample_smooth_noise(rays, 1.2, rng)).clip(max=4)
        distortion = 0.012 * noise_level * sample_smooth_noise(rays, 2.5, rng, 3)
        return self.apply_dropout(
            sensor_position + rays * (1 + ripples + warping + bumps) + distortion, rng.uniform(0.4, 1.5)
        )

    def capture_lidar_sweep(
        self, sensor_position: Floats, elevations: Floats, azimuth_count: int, max_range: float
    ) -> Floats:
        """Simulate one revolution of a LiDAR with beams at `elevations`, in degrees."""
        directions = make_spherical_directions(np.linspace(0, 360, azimuth_count, endpoint=False), elevations)
        tilt = convert_rotation_vector(self.rng.normal(0, 0.015, 3))
        directions = normalize_directions(directions @ tilt)
        ranges = self.measure_rays(sensor_position, directions, max_range, self.rng.uniform(0.003, 0.03)).ranges
        return compute_hit_points(sensor_position, directions, ranges)

    def apply_dropout(self, points: Floats, wavelength: float) -> Floats:
        """Remove blobs of points, as dark or specular surfaces do."""
        return points[sample_smooth_noise(points, wavelength, self.rng)[:, 0] < self.rng.uniform(0.9, 3)]
