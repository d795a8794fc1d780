"""Reader for the checkpoint format before PyTorch 1.6, in which RPM-Net's original weights are published.

A file has five pickles (three headers, the object, the storage keys), then each storage's element count and bytes.
Torch can load these checkpoints only with unrestricted unpickling.
"""

import io
import pickle
from collections import OrderedDict
from typing import Any, NamedTuple

import torch

HEADER_PICKLE_COUNT = 3
DTYPES = {"FloatStorage": torch.float32, "DoubleStorage": torch.float64, "HalfStorage": torch.float16}
DTYPES |= {"LongStorage": torch.int64, "IntStorage": torch.int32, "ByteStorage": torch.uint8}


class UnpicklingStub:
    """Replaces every other class and function that a pickle references, so that none is imported or called."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


class TensorDescriptor(NamedTuple):
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, dtypes: dict[str, torch.dtype]) -> None:
        super().__init__(stream, encoding="latin1")
        self.dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        if name == "_rebuild_tensor_v2":
            return lambda key, offset, shape, strides, *_: TensorDescriptor(key, offset, shape, strides)
        return OrderedDict if name == "OrderedDict" else DTYPES.get(name, UnpicklingStub)

    def persistent_load(self, saved: Any) -> str:
        _, dtype, key, *_ = saved
        self.dtypes[key] = dtype
        return key


def read_legacy_tensors(content: bytes) -> dict[str, torch.Tensor]:
    """Return the tensors of the `state_dict` entry if present, otherwise of the top-level mapping."""
    stream, storages = io.BytesIO(content), {}
    dtypes: dict[str, torch.dtype] = {}
    *_, saved, keys = (RestrictedUnpickler(stream, dtypes).load() for _ in range(HEADER_PICKLE_COUNT + 2))
    for key in keys:
        byte_count = int.from_bytes(stream.read(8), "little") * dtypes[key].itemsize
        storages[key] = torch.frombuffer(bytearray(stream.read(byte_count)), dtype=dtypes[key])
    descriptors: dict[str, TensorDescriptor] = saved.get("state_dict", saved)
    return {
        name: storages[descriptor.key].as_strided(descriptor.shape, descriptor.strides, descriptor.offset)
        for name, descriptor in descriptors.items()
    }
