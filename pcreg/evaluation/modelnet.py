"""The ModelNet40 reader, for a directory or zip of HDF5 files, or a directory of OFF meshes."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources.abc import Traversable
from pathlib import Path, PureWindowsPath
from typing import Literal, NamedTuple

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.errors import InputError
from pcreg.evaluation.splits import CLASS_COUNT, Split

type SplitName = Literal["train", "test"]

SEEN_CLASS_COUNT = 20  # the papers train on the labels below this, and test on the others
MIN_POINT_COUNT = 1024  # per shape: the number that the protocols sample


class Shapes(NamedTuple):
    """m shapes of n points, each in the unit sphere."""

    points: Floats  # (m, n, 3) float32
    normals: Floats | None  # (m, n, 3) float32, if the dataset has normals
    labels: Indices  # (m,) class indices, in alphabetical order of the class names


def load_split(data_path: Path, split_name: SplitName) -> Shapes:
    """Load all shapes of a split, in the order of its file list. Raises InputError for invalid data."""
    split = open_split(data_path, split_name)
    clouds = np.stack([split.cloud(index) for index in range(len(split.labels))])
    return Shapes(clouds[..., :3], clouds[..., 3:] if split.has_normals else None, split.labels)


def open_split(data_path: Path, split_name: SplitName) -> Split:
    list_name = f"{split_name}_files.txt"
    with wrap_read_errors(data_path):
        if not data_path.exists():
            raise InputError(f"{data_path}: no such directory or zip")
        if not data_path.is_dir():
            with zipfile.ZipFile(data_path) as archive:
                if directory := find_list_directory(zipfile.Path(archive), list_name):
                    return read_hdf5_split(directory, split_name, data_path)
            raise InputError(f"{data_path}: contains no {list_name}; extract it first if it is a zip of meshes")
        if directory := find_list_directory(data_path, list_name):
            return read_hdf5_split(directory, split_name, data_path)
        pattern = f"*/{split_name}/[!.]*.off"
        mesh_paths = sorted(data_path.glob(pattern)) or sorted(data_path.glob(f"*/{pattern}"))
    if not mesh_paths:
        raise InputError(f"{data_path}: not ModelNet40: contains neither {list_name} nor CLASS/{split_name}/*.off")
    from pcreg.evaluation.meshes import open_mesh_split  # imports trimesh

    return open_mesh_split(mesh_paths, data_path)


def find_list_directory(root: Traversable, list_name: str) -> Traversable | None:
    """Return the directory that contains `list_name`: `root` or, as in the zip, exactly one of its children."""
    if (root / list_name).is_file():
        return root
    candidates = [child for child in root.iterdir() if (child / list_name).is_file()]
    if len(candidates) > 1:
        names = ", ".join(sorted(candidate.name for candidate in candidates))
        raise InputError(f"{root}: contains several datasets; specify one of {names}")
    return candidates[0] if candidates else None


def read_hdf5_split(directory: Traversable, split_name: SplitName, data_path: Path) -> Split:
    list_path = directory / f"{split_name}_files.txt"
    with wrap_read_errors(list_path):
        lines = list_path.read_text(encoding="utf-8-sig").splitlines()
    # The listed paths have a directory prefix that need not exist. PureWindowsPath splits at both kinds of slash.
    shards = [read_hdf5_file(directory / PureWindowsPath(line.strip()).name) for line in lines if line.strip()]
    if not shards:
        raise InputError(f"{list_path}: lists no files")
    if len({clouds.shape[1:] for clouds, _ in shards}) > 1:
        raise InputError(f"{list_path}: its files differ in their point count, or in whether they have normals")
    clouds, labels = map(np.concatenate, zip(*shards, strict=True))
    description = f"{data_path}: {len(labels):,} {split_name} shapes of {clouds.shape[1]:,} points"
    return Split(labels, clouds.__getitem__, clouds.shape[2] == 6, description)


def read_hdf5_file(path: Traversable) -> tuple[Floats, Indices]:
    """Return the (m, n, 3) or (m, n, 6) clouds and their (m,) labels."""
    import h5py

    if not path.is_file():
        raise InputError(f"{path}: is listed, but missing")
    # Read into memory: h5py's random access is slow in a zip, and only a complete read verifies the zip's CRC.
    with wrap_read_errors(path), h5py.File(io.BytesIO(path.read_bytes())) as file:
        if missing_names := [name for name in ("data", "label") if name not in file]:
            raise InputError(f"{path}: has no `{missing_names[0]}` array")
        arrays = [np.asarray(file[name], np.float32) for name in ("data", "normal") if name in file]
        labels = np.asarray(file["label"], np.int64).ravel()
    shape = arrays[0].shape
    if len(shape) != 3 or shape[2] != 3 or shape[1] < MIN_POINT_COUNT or arrays[-1].shape != shape:
        raise InputError(f"{path}: `data` or `normal` does not have the shape (m, n, 3) with n >= {MIN_POINT_COUNT}")
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError(f"{path}: contains non-finite values")
    if not len(labels) or len(labels) != shape[0] or labels.min() < 0 or labels.max() >= CLASS_COUNT:
        raise InputError(f"{path}: `label` does not have one value from 0 to {CLASS_COUNT - 1} for each shape")
    return np.concatenate(arrays, axis=2), labels


@contextmanager
def wrap_read_errors(path: object) -> Iterator[None]:
    """Convert the errors of the OS, zipfile and h5py to an InputError that names `path`."""
    try:
        yield
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: cannot be read ({getattr(error, 'strerror', None) or error})") from error
