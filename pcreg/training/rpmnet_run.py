"""A complete RPM-Net training run: prepare data, train and export. Each stage resumes from its saved results."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from pcreg.arrays import Floats
from pcreg.errors import InputError
from pcreg.evaluation.modelnet import SEEN_CLASS_COUNT, load_split
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.normals import fit_local_planes
from pcreg.geometry.pyramid import NORMAL_NEIGHBOR_COUNT
from pcreg.inputs.sampling import sample_usable_points
from pcreg.networks.checkpoints import load_typed_model, select_device
from pcreg.networks.configs import RPMNET_PRESETS
from pcreg.networks.rpmnet import RpmNet
from pcreg.options import Device, Preset
from pcreg.progress import ProgressEvent
from pcreg.simulator.furniture import MeshCollection
from pcreg.simulator.scenes import OBJECT_SCENE_GENERATORS, simulate_scene
from pcreg.training.cache_key import get_cache_directory
from pcreg.training.dataset import CloudRecord, load_shard, save_shard
from pcreg.training.rpmnet_records import build_cloud_records, sample_cropped_views
from pcreg.training.rpmnet_task import RpmNetTask
from pcreg.training.run import run_training, select_initial_checkpoint
from pcreg.training.scene_cache import ShardCache, read_shapes, select_meshes

MIN_VALIDATION_STRIDE = 16  # at most every 16th ModelNet training shape is held out
VALIDATION_SHAPE_COUNT, CROPS_PER_VALIDATION_SHAPE = 64, 8

type Splits = tuple[list[CloudRecord], list[CloudRecord]]  # training, validation


def train_rpmnet(
    output_directory: Path,
    *,
    minutes: float,
    scene_count: int,
    data_path: Path | None,
    preset: Preset,
    initial_checkpoint: Path | None,
    learning_rate_factor: float,
    device: Device,
    seed: int,
) -> Iterator[ProgressEvent]:
    """Train and export, yielding progress events. `data_path` is ModelNet40 or a directory of meshes and clouds."""
    torch.manual_seed(seed)
    checkpoint, device_name = select_initial_checkpoint(output_directory, initial_checkpoint), select_device(device)
    model = load_typed_model(checkpoint, RpmNet) if checkpoint else RpmNet(RPMNET_PRESETS[preset])
    if data_path and is_modelnet(data_path):
        cache_directory = get_cache_directory(output_directory / "data", CloudRecord, list_file_versions(data_path))
        splits, has_normals = load_modelnet_shapes(data_path, cache_directory)
        model.config = replace(model.config, signed_normals=has_normals or model.config.published)
        validation_key = cache_directory.name
    else:
        shapes = read_shapes(data_path)
        meshes = select_meshes(shapes)
        clouds = [sample_usable_points(shape, seed) for shape in shapes if not len(shape.triangles)]
        cache = ShardCache(output_directory / "data", scene_count, CloudRecord, seed, [meshes, clouds])
        yield from cache.generate_missing_shards(partial(simulate_records, meshes, clouds))
        splits, validation_key = cache.load_splits(), cache.validation_key
    task = RpmNetTask(model, *splits, device_name, learning_rate_factor)
    yield from run_training(task, output_directory, minutes, seed, validation_key)


def is_modelnet(data_path: Path) -> bool:
    patterns = ("train_files.txt", "*/train_files.txt", "airplane/train", "*/airplane/train")
    return data_path.is_file() or any(any(data_path.glob(pattern)) for pattern in patterns)


def list_file_versions(data_path: Path) -> list[tuple[str, int, int]]:
    """Identify a dataset that is too large to hash by the name, size and modification time of each file."""
    paths = (path for path in (data_path, *sorted(data_path.rglob("*"))) if path.is_file())
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]


def load_modelnet_shapes(data_path: Path, cache_directory: Path) -> tuple[Splits, bool]:
    """Split the training shapes of the first 20 classes, and return whether the dataset provides their normals."""
    cache_directory.mkdir(parents=True, exist_ok=True)
    provided_path, estimated_path = cache_directory / "modelnet.npz", cache_directory / "modelnet_estimated.npz"
    if not (provided_path.exists() or estimated_path.exists()):
        points, normals, labels = load_split(data_path, "train")
        path = estimated_path if normals is None else provided_path
        if normals is None:
            normals = np.array(
                [fit_local_planes(KdTree(cloud), cloud, NORMAL_NEIGHBOR_COUNT).normals for cloud in points]
            )
        clouds = np.concatenate([points, normals], axis=2, dtype=np.float16)[labels < SEEN_CLASS_COUNT]
        if len(clouds) < 2:
            raise InputError(f"{data_path}: has fewer than 2 training shapes in the first {SEEN_CLASS_COUNT} classes")
        save_shard(path, [CloudRecord(cloud[None]) for cloud in clouds])
    has_normals = provided_path.exists()
    shapes = load_shard(provided_path if has_normals else estimated_path, CloudRecord)
    validation_indices = range(0, len(shapes), max(MIN_VALIDATION_STRIDE, len(shapes) // VALIDATION_SHAPE_COUNT))
    training = [shape for index, shape in enumerate(shapes) if index not in validation_indices]
    return (training, CROPS_PER_VALIDATION_SHAPE * [shapes[index] for index in validation_indices]), has_normals


def simulate_records(
    meshes: MeshCollection, clouds: list[Floats], scene_index: int, rng: np.random.Generator
) -> list[CloudRecord]:
    if clouds and rng.random() < len(clouds) / (len(clouds) + len(meshes)) / 2:
        cloud = clouds[int(rng.integers(len(clouds)))]
        return build_cloud_records(sample_cropped_views(cloud - cloud.mean(0), rng), rng)
    return build_cloud_records(simulate_scene(scene_index, rng, meshes, OBJECT_SCENE_GENERATORS), rng)
