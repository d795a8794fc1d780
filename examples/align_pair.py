"""Align the example scans from Python, and compare the result with the ground-truth transform."""

from pathlib import Path

import numpy as np

import pcreg

examples_directory = Path(__file__).parent
result = pcreg.align(examples_directory / "source.ply", examples_directory / "reference.ply")
print(f"{result.verdict}: {result.reason}")

points = pcreg.read(examples_directory / "source.ply").points
difference = result.transform - np.loadtxt(examples_directory / "true_pose.txt")
errors = np.linalg.norm(points @ difference[:3, :3].T + difference[:3, 3], axis=1)
print(f"mean error {1000 * errors.mean():.1f} mm, overlap {result.overlap:.0%}")
