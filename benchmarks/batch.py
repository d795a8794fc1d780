"""The throughput of the whole `pcreg batch` command on one core and on two, in alternating runs. Needs Linux.

python benchmarks/batch.py PAIRS.csv [--count 200] [--runs 3]

The table's pairs are repeated until there are enough. Every scan is a separate copy, so that the feature cache
has no hits.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import pcreg

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table")
parser.add_argument("--count", type=int, default=200)
parser.add_argument("--runs", type=int, default=3)
table_path, pair_count, run_count = vars(parser.parse_args()).values()
cores = sorted(os.sched_getaffinity(0))[:2]
if len(cores) < 2:
    sys.exit("this needs two cores")

with tempfile.TemporaryDirectory() as temporary_directory:
    directory, rows = Path(temporary_directory), ["source,reference"]
    for index, job in enumerate(islice(cycle(pcreg.read_pairs(table_path)), pair_count)):
        copies = [
            shutil.copy(path, directory / f"{index}{role}{Path(path).suffix}")
            for role, path in (("s", job.source), ("r", job.reference))
        ]
        rows.append(",".join(Path(copy).name for copy in copies))
    (directory / "pairs.csv").write_text("\n".join(rows))

    seconds_by_core_count: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(run_count):
        for core_count, times in seconds_by_core_count.items():
            shutil.rmtree(directory / "aligned", ignore_errors=True)
            command = [str(Path(sys.executable).with_name("pcreg")), "batch", "pairs.csv", "--json"]
            start_time = time.perf_counter()
            set_affinity = partial(os.sched_setaffinity, 0, cores[:core_count])
            process = subprocess.run(command, cwd=directory, preexec_fn=set_affinity, capture_output=True, text=True)
            times.append(time.perf_counter() - start_time)
            verdicts = Counter(json.loads(line)["verdict"] for line in process.stdout.splitlines())
            if verdicts.total() != pair_count or verdicts["error"]:
                sys.exit(process.stderr)
            print(f"{core_count} of 2 cores: {times[-1]:.1f} s, {dict(verdicts)}", flush=True)

one_core_rate, two_core_rate = (pair_count / statistics.median(times) for times in seconds_by_core_count.values())
print(
    f"{pair_count} pairs: {one_core_rate:.2f} per second on one core, {two_core_rate:.2f} on two: "
    f"{two_core_rate / one_core_rate:.2f}x (median of {run_count})"
)
