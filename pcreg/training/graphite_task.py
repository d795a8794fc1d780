"""Graphite's training task: batches of corresponding patches, sampled on the device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pcreg.networks.graphite import Graphite, GraphiteOutput
from pcreg.training import graphite_losses as losses
from pcreg.training.dataset import PatchRecord
from pcreg.training.trainer import LossFunction, OptimizerConfig

MATCHES_PER_BATCH = 256  # per scene: the hard negatives come from the same scene
GPU_SCENES_PER_BATCH = 12  # a CPU batch has one scene
CPU_CHUNK_SIZE = 128  # patches per forward pass: chunks that fit in the cache are faster
MAX_CORRECT_DISTANCE = 1.5  # in voxels: validation counts a nearest descriptor within this distance as correct
MAX_PRETRAINING_FRACTION, MAX_PRETRAINING_STEPS = 0.1, 300  # pretraining ends at whichever limit comes first
MAX_SCALE_JITTER = 0.07


class PatchDataset:
    """Patch records, concatenated on a device."""

    def __init__(self, records: Sequence[PatchRecord], device: str) -> None:
        def concatenate(arrays: list[np.ndarray]) -> Tensor:
            return torch.cat([torch.from_numpy(array).to(device) for array in arrays])

        self.nodes = concatenate([record.nodes for record in records])
        self.node_indices = concatenate([record.node_indices.astype(np.int32) for record in records])
        self.corners = concatenate([record.corners.astype(np.float32) for record in records])
        sizes = torch.tensor([(len(record.nodes), len(record.node_indices)) for record in records], device=device)
        self.node_offsets, self.match_offsets = (sizes.cumsum(0) - sizes).T
        self.match_counts, self.match_range = sizes[:, 1], torch.arange(int(sizes[:, 1].max()), device=device)

    def get_patches(self, scene_indices: Tensor, match_indices: Tensor) -> Tensor:
        """Return (scenes, matches, 2, nodes, 7) patches for scene indices and per-scene match indices."""
        node_indices = self.node_indices[self.match_offsets[scene_indices, None] + match_indices]
        return self.nodes[self.node_offsets[scene_indices, None, None, None] + node_indices].float()

    def sample_batch(self, scene_count: int) -> tuple[Tensor, Tensor | None]:
        """Sample randomly scaled and mirrored patches, and their ground-truth corners if the records have them."""
        device = self.nodes.device
        scene_indices = torch.randint(len(self.match_counts), (scene_count,), device=device)
        is_padding = self.match_range >= self.match_counts[scene_indices, None]
        keys = torch.rand(scene_count, len(self.match_range), device=device) + is_padding
        match_indices = keys.argsort(1)[:, :MATCHES_PER_BATCH]
        mirror = 2.0 * torch.randint(2, (scene_count, 3), device=device) - 1  # reflection as augmentation
        scale = mirror * (1 + MAX_SCALE_JITTER * (2 * torch.rand(scene_count, 1, device=device) - 1))
        factors = torch.cat([scale, mirror, torch.ones_like(mirror[:, :1])], dim=1)
        patches = self.get_patches(scene_indices, match_indices) * factors[:, None, None, None]
        if not len(self.corners):
            return patches, None
        return patches, self.corners[self.match_offsets[scene_indices, None] + match_indices] * scale[:, None]


class GraphiteTask:
    """Pretraining is skipped if `corner_records` is empty."""

    metric_names = ("accuracy", "agreement")  # nearest-descriptor accuracy, and keypoint agreement
    optimizer_config = OptimizerConfig(0.008, 0.002)

    def __init__(
        self,
        model: Graphite,
        corner_records: Sequence[PatchRecord],
        training_records: Sequence[PatchRecord],
        validation_records: Sequence[PatchRecord],
        device: str = "cpu",
    ) -> None:
        self.model, self.is_on_cpu = model.to(device), device == "cpu"
        self.pretraining = PatchDataset(corner_records, device) if corner_records else None
        self.training = PatchDataset(training_records, device)
        self.validation = PatchDataset(validation_records, device)

    def select_pretraining_loss(self, step: int, elapsed_fraction: float) -> LossFunction | None:
        is_pretraining = elapsed_fraction < MAX_PRETRAINING_FRACTION and step < MAX_PRETRAINING_STEPS
        return self._compute_corner_loss if self.pretraining and is_pretraining else None

    def _compute_corner_loss(self, learning_rate_factor: Tensor) -> Tensor:
        assert self.pretraining
        patches, corners = self.pretraining.sample_batch(1)
        assert corners is not None
        return losses.compute_corner_loss(self._run_model(patches), patches, corners)

    def compute_loss(self, learning_rate_factor: Tensor) -> Tensor:
        patches, _ = self.training.sample_batch(1 if self.is_on_cpu else GPU_SCENES_PER_BATCH)
        return losses.compute_matching_loss(self._run_model(patches), patches, self.model.config.published)

    def validate(self) -> tuple[float, float]:
        dataset, metrics = self.validation, []
        for scene_index in torch.arange(len(dataset.match_counts), device=dataset.nodes.device)[:, None]:
            patches = dataset.get_patches(scene_index, dataset.match_range[:MATCHES_PER_BATCH])
            output = self._run_model(patches)
            nearest_indices = losses.compute_similarities(output).argmax(2, keepdim=True)
            errors = losses.compute_center_distances(patches).gather(2, nearest_indices)
            agreement, _ = losses.compute_keypoint_agreement(output, patches)
            metrics.append(torch.stack([(errors < MAX_CORRECT_DISTANCE).float().mean(), agreement]))
        accuracy, mean_agreement = torch.stack(metrics).mean(0).tolist()
        return accuracy, mean_agreement

    def compute_selection_metric(self, accuracy: float, agreement: float) -> float:
        return accuracy + agreement

    def _run_model(self, patches: Tensor) -> GraphiteOutput:
        flat = patches.flatten(0, 2)
        outputs = map(self.model, flat.split(CPU_CHUNK_SIZE if self.is_on_cpu else len(flat)))
        return GraphiteOutput(
            *(torch.cat(parts).unflatten(0, patches.shape[:3]) for parts in zip(*outputs, strict=True))
        )
