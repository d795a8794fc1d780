"""pcreg compared with Open3D and KISS-Matcher, in one run: pairs from Python, and whole commands.

python benchmarks/peers.py SCANS [--limit 60] [--kiss PYTHON] [--only pairs|commands]

SCANS is the directory of the suites. PYTHON has kiss-matcher and small_gicp installed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pcreg.arrays import Floats
from pcreg.evaluation.suites import ListedPair, read_suite
from pcreg.geometry.transforms import (
    compute_rotation_degrees,
    invert_transform,
    make_transform,
    sample_random_rotation,
    transform_points,
)

SCRIPT_DIRECTORY = Path(__file__).parent
# Meters, for Open3D and KISS-Matcher: the fastest of the voxel sizes with the best recall.
VOXEL_SIZES = {"objects": (0.003, 0.002), "objects_noisy": (0.05, 0.03), "rooms": (0.05, 0.05)}
VOXEL_SIZES |= {"survey": (0.5, 0.5), "lidar": (0.8, 0.5)}
COMMANDS = [
    ("align", 0.003, ["stanford/bun045.ply", "stanford/bun000.ply"]),
    ("align", 0.05, ["large/kitchen_5.ply", "large/kitchen_0.ply"]),
    ("keypoints", 0.003, ["stanford/bun000.ply"]),
    ("keypoints", 0.05, ["large/kitchen_0.ply"]),
]
RUN_COUNT = 9


def is_correct(estimate: Floats, ground_truth: Floats, centroid: Floats, pair: ListedPair) -> bool:
    degrees = compute_rotation_degrees(estimate @ invert_transform(ground_truth))
    distance = np.linalg.norm(transform_points(estimate, centroid) - transform_points(ground_truth, centroid))
    return bool(degrees < (pair.max_degrees or np.inf) and distance < (pair.max_distance or np.inf))


def compare_pairs(scans_directory: Path, directory: Path, limit: int, kiss_python: str | None) -> None:
    """Each source is shuffled and given a random rigid transform."""
    rng, speedups = np.random.default_rng(0), []
    for suite, (open3d_voxel_size, kiss_voxel_size) in VOXEL_SIZES.items():
        clouds, cases = [], []
        for source, reference, reference_from_source, pair in read_suite(scans_directory / f"{suite}.csv", limit):
            rotation, translation = sample_random_rotation(rng), np.ptp(source, axis=0) * rng.normal(size=3)
            perturbed_from_source = make_transform(rotation, translation)
            perturbed = transform_points(perturbed_from_source, rng.permutation(source))
            reference_from_perturbed = reference_from_source @ invert_transform(perturbed_from_source)
            clouds += [perturbed, reference]
            cases.append((reference_from_perturbed, perturbed.mean(0, keepdims=True), pair))
        np.savez(directory / "pairs.npz", *clouds)
        tools = {"pcreg": (sys.executable, 0.0), "open3d": (sys.executable, open3d_voxel_size)}
        tools |= {"kiss": (kiss_python, kiss_voxel_size)} if kiss_python else {}
        seconds, cells = [], []
        for tool, (python, voxel_size) in tools.items():
            command = [python, str(SCRIPT_DIRECTORY / "time_pairs.py"), tool, f"{directory}/pairs.npz", str(voxel_size)]
            estimates, times = zip(*json.loads(subprocess.check_output(command).splitlines()[-1]), strict=True)
            recall = np.mean(
                [is_correct(estimate, *case) for estimate, case in zip(np.array(estimates), cases, strict=True)]
            )
            seconds.append(statistics.mean(times))
            cells.append(f"{tool} {seconds[-1]:.3f} s, {recall:.0%}")
        speedups.append((seconds[1] / seconds[0], min(seconds[1:]) / seconds[0]))
        print(f"| {suite} | {' | '.join(cells)} | {speedups[-1][1]:.2f}x |", flush=True)
    open3d_speedup, faster_peer_speedup = np.exp(np.log(speedups).mean(0))
    print(f"geometric mean: {faster_peer_speedup:.2f}x the faster peer, {open3d_speedup:.2f}x Open3D")


def compare_commands(scans_directory: Path, directory: Path) -> None:
    for name, voxel_size, file_names in COMMANDS:
        files, output_path = [str(scans_directory / file) for file in file_names], str(directory / "out.ply")
        commands = [
            [str(Path(sys.executable).with_name("pcreg")), name, *files, "-o", output_path, "--force"],
            [sys.executable, str(SCRIPT_DIRECTORY / "open3d_commands.py"), str(voxel_size), output_path, *files],
        ]
        runs = [[time_command(command) for command in commands] for _ in range(RUN_COUNT + 1)]
        pcreg_seconds, open3d_seconds = np.median(runs[1:], axis=0)  # the first run warms the caches
        cells = f"pcreg {pcreg_seconds:.3f} s | open3d {open3d_seconds:.3f} s | {open3d_seconds / pcreg_seconds:.2f}x"
        print(f"| {name} {file_names[0]} | {cells} |", flush=True)


def time_command(command: list[str]) -> float:
    start_time = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start_time


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("scans", type=Path)
parser.add_argument("--limit", type=int, default=60)
parser.add_argument("--kiss")
parser.add_argument("--only", choices=["pairs", "commands"])
options = parser.parse_args()
with tempfile.TemporaryDirectory() as temporary_directory:
    if options.only != "commands":
        compare_pairs(options.scans, Path(temporary_directory), options.limit, options.kiss)
    if options.only != "pairs":
        compare_commands(options.scans, Path(temporary_directory))
