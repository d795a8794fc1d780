"""Simulate the example scans and render the README's figure. Requires the torch extra."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from plyfile import PlyData, PlyElement

import pcreg
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.normals import fit_local_planes
from pcreg.geometry.sampling import downsample_voxels
from pcreg.geometry.transforms import convert_rotation_vector, invert_transform, make_transform, transform_points
from pcreg.simulator.furniture import generate_cabinet, generate_chair, generate_sofa, generate_table
from pcreg.simulator.sensors import Scanner
from pcreg.simulator.shapes import concatenate_meshes, make_box

COLORS = np.array([[0.95, 0.6, 0.15], [0.2, 0.5, 0.85]])  # source, reference

examples_directory, rng = Path(__file__).parent, np.random.default_rng(5)
room_meshes = [
    make_box(8, 8, 3).translate(-1.6, -2.2),
    generate_sofa(rng, ()).translate(0, 1.15),
    generate_table(rng, ()).scale(0.8).translate(0.1, -0.2),
    generate_cabinet(rng, ()).rotate_about(z=-np.pi / 2).translate(2.05, 0.3),
    generate_chair(rng, ()).rotate_about(z=1).translate(-1.4, 0.4),
]
scanner = Scanner(concatenate_meshes(room_meshes), rng)
sensor_positions, targets = np.array([[-1.5, -1.9, 2], [-0.2, -2.2, 2]]), np.array([[0.9, 0.5, 0.3], [-0.2, 0.7, 0.3]])
source, reference = (
    downsample_voxels(scanner.capture_depth_image(sensor_position, target - sensor_position, 0.5, 320, 6, 0.002), 0.03)
    for sensor_position, target in zip(sensor_positions, targets, strict=True)
)
reference_from_source = make_transform(convert_rotation_vector(np.array([0.3, -0.2, 1.1])), np.array([0.8, -0.4, -0.5]))
source = transform_points(invert_transform(reference_from_source), source)
for name, cloud in (("source", source), ("reference", reference)):
    vertices = np.rec.fromarrays(list(cloud.T.astype(np.float32)), names="x,y,z")
    PlyData([PlyElement.describe(vertices, "vertex")]).write(examples_directory / f"{name}.ply")
np.savetxt(examples_directory / "true_pose.txt", reference_from_source)

estimated_reference_from_source = pcreg.align(
    examples_directory / "source.ply", examples_directory / "reference.ply"
).transform
camera_from_reference = convert_rotation_vector(np.array([-1.0, 0, 0])) @ convert_rotation_vector(np.array([0, 0, 0.4]))
figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained", sharex=True, sharey=True)
for panel, title, transform in zip(
    panels, ("before", "after"), (np.eye(4), estimated_reference_from_source), strict=True
):
    clouds = [transform_points(transform, source) @ camera_from_reference.T, reference @ camera_from_reference.T]
    shading = [
        0.45 + 0.55 * np.abs(fit_local_planes(KdTree(cloud), cloud, 12).normals @ [0.3, 0.8, 0.5]) for cloud in clouds
    ]
    points = np.concatenate(clouds)
    colors = np.concatenate([np.outer(shade, color) for shade, color in zip(shading, COLORS, strict=True)])
    back_to_front = points[:, 2].argsort()
    panel.scatter(*points[back_to_front, :2].T, cloud=colors[back_to_front], s=3, linewidths=0)
    panel.set(title=title, aspect="equal")
    panel.axis("off")
figure.savefig(examples_directory.parent / "docs" / "before_after.png", dpi=100)
