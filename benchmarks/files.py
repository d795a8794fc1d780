"""Time and memory on large files, and the speed of reading text compared with Open3D.

python benchmarks/files.py [--points 20000000] [--text-points 1000000] [--only align|apply|text]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import pcreg
from pcreg.arrays import Floats
from pcreg.geometry.transforms import (
    compute_pose_rmse,
    convert_rotation_vector,
    invert_transform,
    make_transform,
    transform_points,
)

REFERENCE_FROM_SOURCE = make_transform(convert_rotation_vector(np.array([0.3, -0.2, 1.1])), np.array([4.0, -2.0, 1.0]))
HILLS = np.random.default_rng(0).uniform([-10, -10, 0.6, -1.5], [10, 10, 2.0, 1.5], (60, 4))  # x, y, width, height
POINTS_PER_BLOCK = 100_000  # a child process starts with its parent's peak RSS, so that must stay small
REPEAT_COUNT = 3
VERDICT_EXIT_CODES = (0, 3, 4)  # of a command that completed


def evaluate_terrain(xy: Floats) -> Floats:
    height = sum(
        peak_height * np.exp(-((xy[:, 0] - x) ** 2 + (xy[:, 1] - y) ** 2) / width**2)
        for x, y, width, peak_height in HILLS
    )
    return np.column_stack([xy, height])


def sample_terrain(point_count: int, seed: int) -> Iterator[Floats]:
    rng = np.random.default_rng(seed)
    for start in range(0, point_count, POINTS_PER_BLOCK):
        yield evaluate_terrain(rng.uniform(-10, 10, (min(POINTS_PER_BLOCK, point_count - start), 2)))


def format_ply_header(encoding: str, point_count: int, face_count: int = 0) -> str:
    vertex = f"element vertex {point_count}\n" + "".join(f"property float {axis}\n" for axis in "xyz")
    face = f"element face {face_count}\nproperty list uchar int vertex_indices\n" if face_count else ""
    return f"ply\nformat {encoding} 1.0\n{vertex}{face}end_header\n"


def write_terrain_ply(path: Path, point_count: int, seed: int, transform: Floats) -> None:
    """12 bytes per point: the smallest common layout, so the worst case for memory relative to file size."""
    with path.open("wb") as stream:
        stream.write(format_ply_header("binary_little_endian", point_count).encode())
        stream.writelines(
            transform_points(transform, block).astype("<f4").tobytes() for block in sample_terrain(point_count, seed)
        )


def run_command(directory: Path, *arguments: str) -> tuple[float, int]:
    """Return the seconds and peak RSS in bytes of a whole pcreg command."""
    start_time = time.perf_counter()
    command = [str(Path(sys.executable).with_name("pcreg")), *arguments, *["--force"] * (arguments[0] != "info")]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in VERDICT_EXIT_CODES:
        sys.exit(f"pcreg {arguments[0]} ended with code {os.waitstatus_to_exitcode(status)}")
    return time.perf_counter() - start_time, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure_binary(directory: Path, max_point_count: int, commands: list[str]) -> None:
    print("| command | points in each file | seconds | peak MB | peak / input size | pose error |\n" + "|---" * 6 + "|")
    np.savetxt(directory / "pose.txt", REFERENCE_FROM_SOURCE)
    for point_count in (max_point_count // 4, max_point_count):
        write_terrain_ply(directory / "source.ply", point_count, 1, invert_transform(REFERENCE_FROM_SOURCE))
        file_bytes = (directory / "source.ply").stat().st_size
        for command in commands:
            if command == "align":
                write_terrain_ply(directory / "reference.ply", point_count, 2, np.eye(4))
                seconds, peak_bytes = run_command(
                    directory, "align", "source.ply", "reference.ply", "--transform", "estimate.txt"
                )
                sample = transform_points(invert_transform(REFERENCE_FROM_SOURCE), next(sample_terrain(1_000, 3)))
                rmse = compute_pose_rmse(np.loadtxt(directory / "estimate.txt"), REFERENCE_FROM_SOURCE, sample)
                ratio, error = peak_bytes / file_bytes / 2, f"{rmse:.1e}"
            else:
                seconds, peak_bytes = run_command(directory, "apply", "pose.txt", "source.ply")
                ratio, error = peak_bytes / file_bytes, ""
            print(f"| {command} | {point_count:,} | {seconds:.2f} | {peak_bytes / 1e6:.0f} | {ratio:.2f} | {error} |")


def measure_min_seconds(read_file: Callable[[Path], object], path: Path) -> float:
    times = []
    for _ in range(REPEAT_COUNT):
        start_time = time.perf_counter()
        read_file(path)
        times.append(time.perf_counter() - start_time)
    return min(times)


def read_geometry(path: Path) -> object:
    scan = pcreg.read(path)
    return scan.points, scan.triangles


def measure_text(directory: Path, point_count: int) -> None:
    import open3d

    grid_size = round(point_count**0.5)
    points = evaluate_terrain(np.mgrid[:grid_size, :grid_size].reshape(2, -1).T * 20 / grid_size - 10)
    corner_indices = np.arange(grid_size * grid_size).reshape(grid_size, grid_size)[:-1, :-1].reshape(-1, 1)
    triangles = np.add(corner_indices, [0, 1, grid_size, 1, grid_size + 1, grid_size]).reshape(-1, 3)
    files = {
        "cloud.ply": (format_ply_header("ascii", len(points)), "", "", triangles[:0]),
        "mesh.ply": (format_ply_header("ascii", len(points), len(triangles)), "", "3 ", triangles),
        "mesh.obj": ("", "v ", "f ", triangles + 1),
    }
    print(f"| ASCII, {len(points):,} points | pcreg seconds | Open3D seconds | ratio |\n" + "|---" * 4 + "|")
    for name, (header, vertex_prefix, face_prefix, faces) in files.items():
        with (directory / name).open("w") as stream:
            stream.write(header)
            np.savetxt(stream, points, vertex_prefix + "%.6f %.6f %.6f")
            np.savetxt(stream, faces, face_prefix + "%d %d %d")
        pcreg_seconds = measure_min_seconds(read_geometry, directory / name)
        open3d_seconds = measure_min_seconds(
            open3d.io.read_triangle_mesh if len(faces) else open3d.io.read_point_cloud, directory / name
        )
        print(f"| {name} | {pcreg_seconds:.2f} | {open3d_seconds:.2f} | {open3d_seconds / pcreg_seconds:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=20_000_000, help="in each binary file")
    parser.add_argument("--text-points", type=int, default=1_000_000)
    parser.add_argument("--only", choices=["align", "apply", "text"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if options.only != "text":
            measure_binary(Path(directory), options.points, [options.only] if options.only else ["align", "apply"])
            print()
        if options.only in (None, "text"):
            measure_text(Path(directory), options.text_points)


if __name__ == "__main__":
    main()
