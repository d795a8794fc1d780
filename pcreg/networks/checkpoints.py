"""Loading pcreg's and third-party torch checkpoints without executing code from the file."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch

from pcreg.errors import InputError, OptionError
from pcreg.networks.bundled import NETWORK_DISPLAY_NAMES, make_header, validate_header
from pcreg.networks.configs import RPMNET_PRESETS, GraphiteConfig, RpmNetConfig
from pcreg.networks.graphite import Graphite
from pcreg.networks.legacy_checkpoints import read_legacy_tensors
from pcreg.networks.rpmnet import RpmNet
from pcreg.options import Device

type Model = Graphite | RpmNet

# The original RPM-Net code and learning3d use three module indices per layer: convolution, norm, ReLU.
EXTERNAL_KEY_PATTERN = re.compile(
    r"(?:module\.)?(feat_extractor|feature_model|weights_net)\.(prepool|postpool)\.(\d+)\.(\w+)"
)
# Training scripts store their best score as a NumPy scalar, which is safe to unpickle.
_SCALAR = np.float64(0).__reduce__()[0]
NUMPY_SCALAR_GLOBALS: list[Any] = [_SCALAR, (_SCALAR, "numpy.core.multiarray.scalar"), np.dtype]
NUMPY_SCALAR_GLOBALS += [np.dtypes.Float32DType, np.dtypes.Float64DType, np.dtypes.Int64DType]


def load_model(path: Path) -> Model:
    header, tensors = read_checkpoint(path)
    if "network" not in header and any(EXTERNAL_KEY_PATTERN.fullmatch(name) for name in tensors):
        header = make_header("rpmnet", RPMNET_PRESETS["published"])
        tensors = {
            convert_external_key(name): tensor.flatten(1) if tensor.ndim > 2 else tensor
            for name, tensor in tensors.items()
        }
    validate_header(path, header)
    try:
        config, is_graphite = json.loads(header["config"]), header["network"] == "graphite"
        model = Graphite(GraphiteConfig(**config)) if is_graphite else RpmNet(RpmNetConfig(**config))
        model.load_state_dict(tensors)
    except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
        display_name = NETWORK_DISPLAY_NAMES[header["network"]]
        raise InputError(f"{path}: its tensors do not match the {display_name} architecture") from error
    return model.eval()


def load_typed_model[ModelType: Model](path: Path, model_type: type[ModelType]) -> ModelType:
    model = load_model(path)
    if not isinstance(model, model_type):
        display_name = NETWORK_DISPLAY_NAMES[model.make_header()["network"]]
        raise InputError(f"{path}: is a checkpoint of the other network, {display_name}")
    return model


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """Return the metadata and the tensors: the `state_dict` entry if present, otherwise the top-level mapping."""
    try:
        if path.suffix.lower() == ".safetensors":
            with safetensors.safe_open(path, "pt") as file:
                return file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if not zipfile.is_zipfile(path):
            return {}, read_legacy_tensors(path.read_bytes())
        with torch.serialization.safe_globals(NUMPY_SCALAR_GLOBALS):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        return checkpoint, {
            str(name): torch.as_tensor(tensor) for name, tensor in checkpoint.get("state_dict", checkpoint).items()
        }
    except Exception as error:  # unpickling raises almost anything
        raise InputError(f"{path}: not a readable checkpoint of plain tensors") from error


def convert_external_key(name: str) -> str:
    if not (match := EXTERNAL_KEY_PATTERN.fullmatch(name)):
        return name
    module, stage, module_index, parameter = match.groups()
    network = "annealing" if module == "weights_net" else "features"
    layer, sublayer_index = divmod(int(module_index), 3)
    if (stage, module_index) == ("postpool", "6"):
        return f"{network}.last.{parameter}"
    return f"{network}.{stage}.{layer}.{('linear', 'norm', 'relu')[sublayer_index]}.{parameter}"


def select_device(device: Device) -> str:
    """Return the torch name of an available device. `auto` prefers a GPU."""
    availability = {
        Device.CUDA: torch.cuda.is_available(),
        Device.MPS: torch.backends.mps.is_available(),
        Device.CPU: True,
    }
    if device is Device.AUTO:
        return next(name.value for name, is_available in availability.items() if is_available)
    if not availability[device]:
        raise OptionError(f"device {device}: torch finds no such device on this machine")
    return device.value
