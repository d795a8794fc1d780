"""Simulating training scenes into a cache on disk, so that an interrupted run resumes."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcreg.errors import InputError
from pcreg.formats import Scan, read_scan
from pcreg.parallel import map_in_threads
from pcreg.progress import ProgressEvent
from pcreg.simulator.furniture import MeshCollection
from pcreg.simulator.shapes import Mesh
from pcreg.training.cache_key import get_cache_directory
from pcreg.training.dataset import load_shard, save_shard

SCENES_PER_SHARD = 48  # a multiple of the length of each tuple of scene generators
SHAPE_SUFFIXES = (".ply", ".obj", ".stl", ".off", ".glb", ".pcd", ".xyz", ".las", ".laz", ".e57")


def read_shapes(directory: Path | None) -> list[Scan]:
    """Read the meshes and point clouds in `directory` and its subdirectories."""
    if directory is None:
        return []
    shapes = [read_scan(path) for path in sorted(directory.rglob("*")) if path.suffix.lower() in SHAPE_SUFFIXES]
    if not shapes:
        raise InputError(f"{directory}: contains no meshes or point clouds")
    return shapes


def select_meshes(shapes: Sequence[Scan]) -> MeshCollection:
    return [Mesh(shape.points, shape.triangles).normalize() for shape in shapes if len(shape.triangles)]


def load_meshes(directory: Path | None) -> MeshCollection:
    meshes = select_meshes(read_shapes(directory))
    if directory and not meshes:
        raise InputError(f"{directory}: contains no meshes")
    return meshes


def load_cached_scenes[Record: NamedTuple](
    data_directory: Path,
    scene_count: int,
    record_type: type[Record],
    build_records: Callable[[int], list[Record]],
    *,
    inputs: Sequence[object],
) -> Iterator[list[Record]]:
    """Yield `build_records(scene_index)` for each scene, cached in one file per scene.

    `inputs` must list everything else that the records depend on: the seed, the meshes and the checkpoint paths.
    """
    directory = get_cache_directory(data_directory, record_type, *inputs)
    directory.mkdir(parents=True, exist_ok=True)

    def load_records(scene_index: int) -> list[Record]:
        if not (path := directory / f"{scene_index:05}.npz").exists():
            save_shard(path, build_records(scene_index))
        return load_shard(path, record_type)

    return map_in_threads(load_records, range(scene_count))


class ShardCache[Record: NamedTuple]:
    """The records of a run's scenes, cached in shards. The first shard is the validation set."""

    def __init__(
        self, data_directory: Path, scene_count: int, record_type: type[Record], seed: int, inputs: Sequence[object]
    ) -> None:
        """`inputs` must list everything other than `seed` that the records depend on."""
        self.directory = get_cache_directory(data_directory, record_type, seed, *inputs)
        self.record_type, self.seed = record_type, seed
        shard_size = min(SCENES_PER_SHARD, scene_count // 2)
        ranges = (range(scene_count)[start : start + shard_size] for start in range(0, scene_count, shard_size))
        self.scene_indices = {self.directory / f"{indices[0]:05}-{indices[-1]:05}.npz": indices for indices in ranges}
        self.validation_key = f"{self.directory.name}/{shard_size}"

    def generate_missing_shards(
        self, build_records: Callable[[int, np.random.Generator], Sequence[Record]]
    ) -> Iterator[ProgressEvent]:
        self.directory.mkdir(parents=True, exist_ok=True)
        missing_paths = [path for path in self.scene_indices if not path.exists()]
        for completed_count, path in enumerate(missing_paths):
            yield ProgressEvent("simulating", completed_count / len(missing_paths))
            scenes = map_in_threads(
                lambda index: build_records(index, np.random.default_rng([self.seed, index])), self.scene_indices[path]
            )
            save_shard(path, [record for records in scenes for record in records])

    def load_splits(self) -> tuple[list[Record], list[Record]]:
        """Return the training records and the validation records."""
        validation, *training_shards = (load_shard(path, self.record_type) for path in self.scene_indices)
        training = [record for shard in training_shards for record in shard]
        if not (training and validation):
            raise InputError(f"{self.directory}: too few usable scenes to train on; increase --scenes")
        return training, validation
