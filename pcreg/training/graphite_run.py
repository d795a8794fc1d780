"""A complete Graphite training run: simulate, train and export. Each stage resumes from its saved results."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from pcreg.networks.checkpoints import load_typed_model, select_device
from pcreg.networks.configs import GRAPHITE_PRESETS
from pcreg.networks.graphite import Graphite
from pcreg.options import Device, Preset
from pcreg.progress import ProgressEvent
from pcreg.simulator.distinctive_scenes import EXTENDED_SCENE_GENERATORS
from pcreg.simulator.scenes import SCENE_GENERATORS, simulate_scene
from pcreg.training.dataset import PatchRecord, load_shard, save_shard
from pcreg.training.graphite_records import build_corner_record, build_scene_records
from pcreg.training.graphite_task import GraphiteTask
from pcreg.training.run import run_training, select_initial_checkpoint
from pcreg.training.scene_cache import ShardCache, load_meshes

MAX_CORNER_RECORD_COUNT = 24


def train_graphite(
    output_directory: Path,
    *,
    minutes: float,
    scene_count: int,
    mesh_directory: Path | None,
    preset: Preset,
    use_extended_scenes: bool,
    pretrain: bool,
    initial_checkpoint: Path | None,
    device: Device,
    seed: int,
) -> Iterator[ProgressEvent]:
    """Train and export the weights with the best validation metrics, yielding progress events."""
    torch.manual_seed(seed)
    checkpoint, device_name = select_initial_checkpoint(output_directory, initial_checkpoint), select_device(device)
    model = load_typed_model(checkpoint, Graphite) if checkpoint else Graphite(GRAPHITE_PRESETS[preset])
    ring_sizes, meshes = model.config.rings, load_meshes(mesh_directory)

    generators = EXTENDED_SCENE_GENERATORS if use_extended_scenes else SCENE_GENERATORS
    cache_inputs = [meshes, ring_sizes, use_extended_scenes]
    cache = ShardCache(output_directory / "data", scene_count, PatchRecord, seed, cache_inputs)
    yield from cache.generate_missing_shards(
        lambda index, rng: build_scene_records(simulate_scene(index, rng, meshes, generators), ring_sizes, rng)
    )
    corner_records = []
    if pretrain and not initial_checkpoint:
        record_count = min(MAX_CORNER_RECORD_COUNT, scene_count)
        if not (path := cache.directory / f"corners-{record_count}.npz").exists():
            rng = np.random.default_rng(seed)
            save_shard(path, [build_corner_record(ring_sizes, rng) for _ in range(record_count)])
        corner_records = load_shard(path, PatchRecord)

    task = GraphiteTask(model, corner_records, *cache.load_splits(), device_name)
    yield from run_training(task, output_directory, minutes, seed, cache.validation_key)
