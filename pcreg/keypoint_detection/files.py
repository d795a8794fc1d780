"""Writers for keypoints and saliency maps."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.atomic_files import FileTransaction
from pcreg.errors import OutputError
from pcreg.formats import Scan
from pcreg.formats.fields import COLOR, XYZ, Fields, make_named_fields
from pcreg.formats.ply import write_fields
from pcreg.geometry.kdtree import KdTree
from pcreg.keypoint_detection.detector import Keypoints, Saliency


def get_file_rows(scan: Scan, keypoints: Keypoints) -> Indices:
    """Return each keypoint's zero-based row in the scan's file. Unlike `indices`, this counts non-finite rows."""
    return np.flatnonzero(scan.finite)[keypoints.indices]


def get_keypoint_arrays(keypoints: Keypoints) -> dict[str, Floats | Indices]:
    """Return the arrays of the NPZ and JSON outputs."""
    return {name: getattr(keypoints, name) for name in ("indices", "points", "scores", "descriptors")}


def make_keypoint_fields(keypoints: Keypoints, rows: Indices) -> Fields:
    descriptor_names = [f"descriptor_{index}" for index in range(keypoints.descriptors.shape[1])]
    return (
        make_named_fields(XYZ, keypoints.points)
        | {"row": rows.astype(np.uint32), "score": keypoints.scores}
        | make_named_fields(descriptor_names, keypoints.descriptors)
    )


def write_ply(keypoints: Keypoints, rows: Indices, stream: BinaryIO) -> None:
    write_fields(make_keypoint_fields(keypoints, rows), stream)


def write_csv(keypoints: Keypoints, rows: Indices, stream: BinaryIO) -> None:
    fields = make_keypoint_fields(keypoints, rows)
    lines = [fields, *zip(*fields.values(), strict=True)]
    stream.writelines(",".join(map(str, line)).encode() + b"\n" for line in lines)


def write_npz(keypoints: Keypoints, rows: Indices, stream: BinaryIO) -> None:
    np.savez(stream, allow_pickle=False, rows=rows, **get_keypoint_arrays(keypoints))


WRITERS: dict[str, Callable[[Keypoints, Indices, BinaryIO], None]]
WRITERS = {".ply": write_ply, ".csv": write_csv, ".npz": write_npz}


def check_suffixes(keypoints_path: Path, saliency_path: Path | None) -> None:
    for path, suffixes in ((keypoints_path, list(WRITERS)), (saliency_path, [".ply"])):
        if path and path.suffix.lower() not in suffixes:
            raise OutputError(f"{path}: its name must end in {' or '.join(suffixes)}")


def stage_keypoints(
    transaction: FileTransaction, scan: Scan, keypoints: Keypoints, keypoints_path: Path, saliency_path: Path | None
) -> None:
    """Add the keypoint file and, if `saliency_path` is set, the saliency map to `transaction`."""
    with transaction.open(keypoints_path) as stream:
        WRITERS[keypoints_path.suffix.lower()](keypoints, get_file_rows(scan, keypoints), stream)
    if saliency_path:
        with transaction.open(saliency_path) as stream:
            write_fields(make_saliency_fields(scan.points, keypoints.saliency), stream, scan.triangles)


def make_saliency_fields(points: Floats, saliency: Saliency) -> Fields:
    """Give each point the score of the nearest downsampled point, and a color from the PCA of its descriptor."""
    nearest_indices = KdTree(saliency.points).query_nearest_index(points)
    centered = saliency.descriptors - saliency.descriptors.mean(0)
    components = centered @ np.linalg.eigh(centered.T @ centered).eigenvectors[:, -3:]
    colors = (127.5 + 60 * components / (components.std(0) + 1e-9)).clip(0, 255).astype(np.uint8)
    return (
        make_named_fields(XYZ, points)
        | make_named_fields(COLOR, colors[nearest_indices])
        | {"saliency": saliency.scores[nearest_indices]}
    )
