"""Training records, and their storage in `.npz` shards."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.atomic_files import replace_file


class PatchRecord(NamedTuple):
    """Corresponding patches from the scans of one scene, for Graphite."""

    nodes: Floats  # (n, 7) node table rows in the world frame
    node_indices: Indices  # (matches, 2, patch size) rows of `nodes` in each patch
    corners: Floats  # (matches, 3) ground-truth keypoints for pretraining; otherwise empty


class CloudRecord(NamedTuple):
    """Two clouds in one frame, or one whole shape to be cropped twice, for RPM-Net."""

    clouds: Floats  # (2 or 1, n, 6) points and normals, scaled to the unit sphere


def save_shard(path: Path, records: Sequence[NamedTuple]) -> None:
    arrays = {
        f"{field}{index}": array for index, record in enumerate(records) for field, array in record._asdict().items()
    }
    with replace_file(path) as stream:
        np.savez(stream, **arrays)


def load_shard[Record: NamedTuple](path: Path, record_type: type[Record]) -> list[Record]:
    with np.load(path) as arrays:
        record_count = len(arrays) // len(record_type._fields)
        return [
            record_type._make(arrays[f"{field}{index}"] for field in record_type._fields)
            for index in range(record_count)
        ]
