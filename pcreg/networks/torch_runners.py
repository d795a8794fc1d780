"""Inference of both networks with torch, on any device."""

from pathlib import Path

import torch

from pcreg.arrays import Floats, Indices
from pcreg.networks.checkpoints import load_model, select_device
from pcreg.networks.graphite_runner import CPU_BATCH_SIZE, GPU_BATCH_SIZE, GraphiteRunner
from pcreg.networks.rpmnet import RpmNet
from pcreg.networks.rpmnet_runner import RpmNetRunner
from pcreg.options import Device


def load_torch_runner(path: Path, device: Device) -> GraphiteRunner | RpmNetRunner:
    device_name = select_device(device)
    model = load_model(path).to(device_name).requires_grad_(False)

    def to_device(array: Floats | Indices) -> torch.Tensor:
        return torch.from_numpy(array).to(device_name)

    def to_numpy(tensor: torch.Tensor) -> Floats:
        return tensor.cpu().numpy()

    if isinstance(model, RpmNet):
        return RpmNetRunner(path, torch, model, to_device, to_numpy)
    batch_size = CPU_BATCH_SIZE if device is Device.CPU else GPU_BATCH_SIZE
    return GraphiteRunner(
        path, lambda *inputs: list(map(to_numpy, model(*map(to_device, inputs)))), tuple(model.config.rings), batch_size
    )
