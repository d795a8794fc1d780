"""Seconds and peak memory of every command, method, format and costly option, on terrain of three sizes.

python benchmarks/sizes.py [--points 1000 100000 10000000] [--only WORD]

Each cell has the whole command, the same job in a warm Python process, and the command's peak memory.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from files import REFERENCE_FROM_SOURCE, run_command, write_terrain_ply

from pcreg.geometry.transforms import invert_transform

ALIGN_CALL = "pcreg.align('a.ply', 'b.ply'{})"
REPORT_CALL = "pcreg.report('r.{}', 'a.ply', 'b.ply', pcreg.align('a.ply', 'b.ply', inliers=True), force=True)"
APPLY_CALL = "write_transformed_scan(pcreg.read('a.{0}'), np.loadtxt('pose.txt'), Path('out.{0}'), force=True)"
FORMATS = ("ply", "pcd", "las", "laz", "csv", "obj")
# The arguments of each command, and its counterpart in Python.
JOBS = {
    "align a.ply b.ply": ALIGN_CALL.format(""),
    **{
        f"align a.ply b.ply --method {method}": ALIGN_CALL.format(f", method='{method}'")
        for method in ("graphite", "rpmnet", "icp")
    },
    "align a.ply b.ply --no-icp": ALIGN_CALL.format(", icp=False"),
    "align a.ply b.ply --points 8000": ALIGN_CALL.format(", points=8000"),
    "align a.ply b.ply --estimate-scale": ALIGN_CALL.format(", estimate_scale=True"),
    "align a.ply b.ply --region -8 -8 -20 8 8 20": ALIGN_CALL.format(", region=[-8, -8, -20, 8, 8, 20]"),
    "align a.ply b.ply --inliers w.ply": ALIGN_CALL.format(", inliers=True"),
    "align a.ply b.ply --deviation d.ply": f"pcreg.deviation('a.ply', 'b.ply', {ALIGN_CALL.format('')})",
    **{f"align a.ply b.ply --report r.{suffix}": REPORT_CALL.format(suffix) for suffix in ("html", "png")},
    "keypoints a.ply": "pcreg.keypoints('a.ply')",
    "keypoints a.ply --count 5000": "pcreg.keypoints('a.ply', 5000)",
    "keypoints a.ply --saliency s.ply": "",
    "info a.ply": "",
    **{f"apply pose.txt a.{suffix} -o out.{suffix}": APPLY_CALL.format(suffix) for suffix in FORMATS},
}
WARM_SCRIPT = """
import time, numpy as np, pcreg
from pathlib import Path
from pcreg.formats import write_transformed_scan
for _ in range({run_count}):
    start_time = time.perf_counter()
    {job}
print(time.perf_counter() - start_time)
"""
MIN_LARGE_POINT_COUNT = 1_000_000  # from this count, a job gets no warm-up run


def measure_jobs(directory: Path, point_count: int, jobs: dict[str, str]) -> list[str]:
    write_terrain_ply(directory / "a.ply", point_count, 1, invert_transform(REFERENCE_FROM_SOURCE))
    write_terrain_ply(directory / "b.ply", point_count, 2, np.eye(4))
    np.savetxt(directory / "pose.txt", REFERENCE_FROM_SOURCE)
    np.savetxt(directory / "identity.txt", np.eye(4))
    for suffix in FORMATS[1:]:
        if any(f"a.{suffix}" in job for job in jobs):
            run_command(directory, "apply", "identity.txt", "a.ply", "-o", f"a.{suffix}")
    cells = []
    for arguments, call in jobs.items():
        seconds, peak_bytes = run_command(directory, *arguments.split())
        script = WARM_SCRIPT.format(job=call, run_count=1 + (point_count < MIN_LARGE_POINT_COUNT))
        warm_seconds = (
            f"{float(subprocess.check_output([sys.executable, '-c', script], cwd=directory)):.2f}" if call else "-"
        )
        cells.append(f"{seconds:.2f} / {warm_seconds} / {peak_bytes / 1e6:.0f}")
        print(point_count, arguments, cells[-1], file=sys.stderr)
    return cells


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--points", type=int, nargs="+", default=[1000, 100_000, 10_000_000])
parser.add_argument("--only", default="")
options = parser.parse_args()
selected_jobs = {arguments: call for arguments, call in JOBS.items() if options.only in arguments}
with tempfile.TemporaryDirectory() as temporary_directory:
    columns = [measure_jobs(Path(temporary_directory), point_count, selected_jobs) for point_count in options.points]
for job, *row in zip(selected_jobs, *columns, strict=True):
    print(f"| `{job}` | {' | '.join(row)} |")
