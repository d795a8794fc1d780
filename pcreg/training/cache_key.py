"""Cache keys of training data: a digest of everything that determines the records."""

import hashlib
from pathlib import Path

import numpy as np

from pcreg.simulator import SIMULATOR_VERSION

KEY_LENGTH = 16


def get_cache_directory(data_directory: Path, record_type: type[tuple[object, ...]], *inputs: object) -> Path:
    """Return the subdirectory of `data_directory` for `record_type` records that were generated from `inputs`."""
    layout = [(name, str(annotation)) for name, annotation in record_type.__annotations__.items()]
    return data_directory / compute_digest([SIMULATOR_VERSION, layout, inputs]).hex()[:KEY_LENGTH]


def compute_digest(value: object) -> bytes:
    """Hash nested lists and tuples: files and arrays by their content, other values by `repr`."""
    match value:
        case Path():
            content = value.read_bytes()
        case np.ndarray():
            content = f"{value.dtype}{value.shape}".encode() + value.tobytes()
        case list() | tuple():
            content = b"".join(map(compute_digest, value))
        case _:
            content = repr(value).encode()
    return hashlib.sha256(content).digest()
