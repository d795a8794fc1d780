"""Paths of the bundled weights, and the header that identifies a checkpoint."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pcreg.errors import InputError

CHECKPOINT_VERSION = 1
NETWORK_DISPLAY_NAMES = {"graphite": "Graphite", "rpmnet": "RPM-Net"}
_PACKAGE_DIRECTORY = Path(__file__).parent.parent


def get_bundled_weights_path(name: str) -> Path:
    """Return the path of `weights/<name>`: inside the package in a wheel, next to it in a checkout."""
    packaged = _PACKAGE_DIRECTORY / "weights"
    return (packaged if packaged.is_dir() else _PACKAGE_DIRECTORY.parent / "weights") / name


def make_header(network: str, config: Any) -> dict[str, str]:
    """Build the checkpoint metadata: network name, format version and architecture config as JSON."""
    return {"network": network, "format_version": str(CHECKPOINT_VERSION), "config": json.dumps(asdict(config))}


def validate_header(path: Path, header: Mapping[str, object]) -> None:
    if header.get("network") not in tuple(NETWORK_DISPLAY_NAMES):
        raise InputError(f"{path}: not a Graphite or RPM-Net checkpoint")
    if (version := header.get("format_version")) != str(CHECKPOINT_VERSION):
        raise InputError(f"{path}: has format_version {version}; expected {CHECKPOINT_VERSION}")
