"""Loading inference runners: ONNX Runtime for `.onnx` files on the CPU, torch for other checkpoints and GPUs."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from pcreg.errors import InputError, OptionError
from pcreg.extras import require_extra
from pcreg.networks.bundled import NETWORK_DISPLAY_NAMES, get_bundled_weights_path
from pcreg.networks.graphite_runner import GraphiteFeatures, GraphiteRunner
from pcreg.networks.rpmnet_runner import RpmNetRunner
from pcreg.options import Device

__all__ = ["GraphiteFeatures", "GraphiteRunner", "ModelRegistry", "load_graphite"]


class ModelRegistry:
    """The user's checkpoints, with lazily loaded bundled weights for any network that they do not cover."""

    def __init__(self, weights: Sequence[Path], device: Device, required_network: str | None = None) -> None:
        """Device `auto` is the CPU, because GPU startup outweighs the inference time.

        Non-empty `weights` must include a checkpoint of `required_network`, if that names a network.
        """
        self.device = Device.CPU if device is Device.AUTO else device
        self.checkpoint_paths: dict[str, Path] = {}
        for path in weights:
            name = "graphite" if isinstance(load_runner(path, self.device), GraphiteRunner) else "rpmnet"
            if self.checkpoint_paths.setdefault(name, path) is not path:
                raise OptionError(f"{self.checkpoint_paths[name]} and {path}: give one checkpoint for each network")
        if weights and required_network in NETWORK_DISPLAY_NAMES and required_network not in self.checkpoint_paths:
            actual, expected = NETWORK_DISPLAY_NAMES[name], NETWORK_DISPLAY_NAMES[required_network]
            raise InputError(f"{weights[0]}: contains {actual} weights; expected a checkpoint of {expected}")

    @property
    def graphite(self) -> GraphiteRunner:
        runner = self._load_runner("graphite")
        assert isinstance(runner, GraphiteRunner)
        return runner

    @property
    def rpmnet(self) -> RpmNetRunner:
        runner = self._load_runner("rpmnet")
        assert isinstance(runner, RpmNetRunner)
        return runner

    def _load_runner(self, name: str) -> GraphiteRunner | RpmNetRunner:
        return load_runner(
            self.checkpoint_paths.get(name) or get_bundled_checkpoint_path(name, self.device), self.device
        )


def load_graphite(weights: Sequence[Path], device: Device) -> GraphiteRunner:
    return ModelRegistry(weights, device, "graphite").graphite


def get_bundled_checkpoint_path(name: str, device: Device) -> Path:
    return get_bundled_weights_path(name + (".onnx" if device in (Device.AUTO, Device.CPU) else ".safetensors"))


def load_runner(path: Path, device: Device) -> GraphiteRunner | RpmNetRunner:
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    return _load_cached_runner(path, device, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=6)
def _load_cached_runner(path: Path, device: Device, _version: tuple[int, ...]) -> GraphiteRunner | RpmNetRunner:
    if path.suffix.lower() != ".onnx":
        require_extra("torch", f"running {path.name} on the {device}")
        from pcreg.networks.torch_runners import load_torch_runner

        return load_torch_runner(path, device)
    if device is not Device.CPU:
        raise OptionError(f"{path}: ONNX files run on the CPU; give the .safetensors file to use {device}")
    from pcreg.networks.onnx_runners import load_onnx_runner

    return load_onnx_runner(path)
