"""Time RPM-Net on 1,024 points and five iterations, after warm-up: plain torch against pcreg, for both presets.

python benchmarks/rpmnet_speed.py
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import torch
from plain_rpmnet import PlainRpmNet

import pcreg
from pcreg.evaluation.meshes import generate_synthetic_split
from pcreg.geometry.transforms import convert_rotation_vector, make_transform, transform_cloud
from pcreg.networks.bundled import get_bundled_weights_path
from pcreg.networks.checkpoints import load_model
from pcreg.networks.rpmnet_runner import RpmNetRunner
from pcreg.networks.runtime import load_runner
from pcreg.options import Device
from pcreg.parallel import limit_native_threads
from pcreg.training.export import export_model

RUN_COUNT = 7


def measure_median_seconds(function: Callable[[], object]) -> float:
    durations = []
    for _ in range(RUN_COUNT + 1):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations[1:])


source, reference = np.split(np.random.default_rng(0).permutation(generate_synthetic_split().cloud(0)), 2)
source = transform_cloud(
    make_transform(convert_rotation_vector(np.array([0.3, 0.2, -0.3])), np.zeros(3)), source
).astype(np.float32)
plain = PlainRpmNet().requires_grad_(False)
tensors = torch.from_numpy(source), torch.from_numpy(reference)
uncached_seconds, cached_seconds = (
    measure_median_seconds(partial(plain, *tensors, cache=cache)) for cache in (False, True)
)
print(f"| plain torch | {uncached_seconds:.3f} s | with the reference's features cached {cached_seconds:.3f} s |")
with tempfile.TemporaryDirectory() as directory:
    torch.save(plain.state_dict(), published_checkpoint := Path(directory, "authors.pth"))
    for path in (
        published_checkpoint,
        export_model(load_model(published_checkpoint), Path(directory))[1],
        get_bundled_weights_path("rpmnet_modelnet.onnx"),
    ):
        runner = load_runner(path, Device.CPU)
        assert isinstance(runner, RpmNetRunner)
        with limit_native_threads() if path.suffix == ".onnx" else nullcontext():  # as in `align`
            network_seconds = measure_median_seconds(partial(runner.run, source, reference, [np.eye(3, 4)], 5))
        align_seconds = measure_median_seconds(
            partial(pcreg.align, source, reference, method="rpmnet", weights=path, icp=False, preprocess=False)
        )
        speedups = " | ".join(f"{seconds / network_seconds:.1f}x" for seconds in (uncached_seconds, cached_seconds))
        print(f"| {path.name} | {network_seconds:.3f} s | {speedups} | align {align_seconds:.3f} s |")
