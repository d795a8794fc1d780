"""The configuration of a benchmark, and running one of its methods on one pair."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from pcreg.api import align_scans
from pcreg.arrays import Floats
from pcreg.errors import OptionError
from pcreg.evaluation.baselines import run_open3d_baseline, run_plain_icp
from pcreg.evaluation.choices import BASELINES, OPEN3D_BASELINES, BenchmarkMethod
from pcreg.extras import require_extra
from pcreg.formats import Scan
from pcreg.inputs.sampling import sample_usable_points
from pcreg.inputs.scans import load_scan
from pcreg.networks.runtime import get_bundled_checkpoint_path
from pcreg.options import Device
from pcreg.preprocessing.normalization import make_normalized_pair

RPMNET_ITERATIONS = 5  # as in the paper's evaluation
NETWORK_NAMES = {BenchmarkMethod.RPMNET: ["rpmnet"], BenchmarkMethod.AUTO: ["graphite", "rpmnet"]}


class MethodResult(NamedTuple):
    reference_from_source: Floats
    verdict: str | None  # None for baselines
    seconds: float


@dataclass(frozen=True)
class BenchmarkConfig:
    """The methods that run on every pair, and their options."""

    methods: Sequence[BenchmarkMethod]
    use_icp: bool
    device: Device
    weights: Sequence[Path]  # replace the bundled checkpoints
    voxel_size: float | None  # for Open3D, in the dataset's unit
    seed: int


def make_benchmark_config(
    methods: Sequence[BenchmarkMethod],
    add_baselines: bool,
    use_icp: bool,
    device: Device,
    weights: Sequence[Path] | None,
    voxel_size: float | None,
    seed: int,
) -> BenchmarkConfig:
    """Validate the options, resolve the device, and raise an error for a missing extra before any pair runs."""
    if voxel_size is not None and not 0 < voxel_size < float("inf"):
        raise OptionError(f"voxel is {voxel_size}, and must be a length above 0")
    unique_methods = tuple(dict.fromkeys([*methods, *(BASELINES if add_baselines else ())]))
    for method in unique_methods:
        if method in OPEN3D_BASELINES:
            require_extra("open3d", f"the {method} baseline")
    return BenchmarkConfig(unique_methods, use_icp, resolve_device(device), weights or (), voxel_size, seed)


def resolve_device(device: Device) -> Device:
    """In a benchmark, `auto` resolves to a GPU if torch finds one."""
    if device is Device.CPU or (device is Device.AUTO and not (find_spec("torch") and find_spec("safetensors"))):
        return Device.CPU
    if device is not Device.AUTO:
        require_extra("torch", f"running on the {device}")
    from pcreg.networks.checkpoints import select_device

    return Device(select_device(device))


def run_method(
    method: BenchmarkMethod, config: BenchmarkConfig, source: Scan | Floats, reference: Scan | Floats
) -> MethodResult:
    """An (n, 6) array holds ModelNet's points and exact normals. Baselines estimate their own normals."""
    if method in OPEN3D_BASELINES:
        require_extra("open3d", method)  # imports it in a worker process before the timer starts
    start_time = time.perf_counter()
    if method not in BASELINES:
        has_normals = not isinstance(source, Scan) and source.shape[1] == 6
        result = align_scans(source, reference, **make_align_options(method, config, has_normals))
        return MethodResult(result.transform, result.verdict.value, time.perf_counter() - start_time)
    pair = make_normalized_pair(
        *(sample_usable_points(load_scan(scan, "a cloud"), config.seed) for scan in (source, reference))
    )
    if method is BenchmarkMethod.PLAIN_ICP:
        reference_from_source = run_plain_icp(pair, config.seed)
    else:
        reference_from_source = run_open3d_baseline(method, pair, config.voxel_size, config.use_icp, config.seed)
    return MethodResult(reference_from_source, None, time.perf_counter() - start_time)


def make_align_options(method: BenchmarkMethod, config: BenchmarkConfig, has_normals: bool) -> dict[str, Any]:
    options = {"method": method.value, "icp": config.use_icp, "device": config.device, "seed": config.seed}
    if method is BenchmarkMethod.RPMNET and has_normals:
        weights = config.weights or [get_bundled_checkpoint_path("rpmnet_modelnet", config.device)]
        return options | {"weights": weights, "preprocess": False, "iterations": RPMNET_ITERATIONS}
    return options | {"weights": config.weights}


def describe_method(method: BenchmarkMethod, config: BenchmarkConfig, has_normals: bool = False) -> dict[str, Any]:
    """Return the `checkpoints`, `normals` and `icp` entries of the method's summary."""
    if method is BenchmarkMethod.PLAIN_ICP:
        return {"checkpoints": [], "normals": "none", "icp": True}
    if method in OPEN3D_BASELINES:
        return {"checkpoints": [], "normals": "estimated", "icp": config.use_icp}
    paths = make_align_options(method, config, has_normals)["weights"] or [
        get_bundled_checkpoint_path(name, config.device) for name in NETWORK_NAMES.get(method, ["graphite"])
    ]
    names = [str(path) if config.weights else path.name for path in paths]
    return {"checkpoints": names, "normals": "the data's" if has_normals else "estimated", "icp": config.use_icp}
