"""RPM-Net's training task and losses."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from pcreg.networks.rpmnet import RpmNet
from pcreg.networks.rpmnet_iteration import (
    RpmNetIteration,
    compute_cloud_features,
    compute_neighborhood_features,
    run_iterations,
)
from pcreg.training.dataset import CloudRecord
from pcreg.training.rpmnet_batches import Batch, sample_crop_batch, sample_scan_batch
from pcreg.training.trainer import OptimizerConfig

# Batch size, iterations per pair, and learning rates.
CPU_CONFIG = (2, 2, OptimizerConfig(0.003, 0.001))
GPU_CONFIG = (32, 3, OptimizerConfig(0.006, 0.002))
PUBLISHED_CONFIG = (8, 2, OptimizerConfig(None, 1e-4))
MAX_VALIDATION_BATCH_COUNT = 16
VALIDATION_ITERATIONS = 5
INLIER_WEIGHT = 0.01  # of the paper's penalty on classifying all points as outliers
MATCH_WEIGHT = 0.03  # of the match matrix loss, which speeds up feature learning and decays with the learning rate
MAX_CORRESPONDENCE_DISTANCE = 0.05  # to the nearest reference point, for a ground-truth correspondence


class RpmNetTask:
    metric_names = ("mean_degrees", "median_degrees")  # rotation error

    def __init__(
        self,
        model: RpmNet,
        training_records: Sequence[CloudRecord],
        validation_records: Sequence[CloudRecord],
        device: str = "cpu",
        learning_rate_factor: float = 1,
    ) -> None:
        self.model, self.published = model.to(device), model.config.published
        self.batch_size, self.iteration_count, (matrix_rate, vector_rate) = (
            PUBLISHED_CONFIG if self.published else CPU_CONFIG if device == "cpu" else GPU_CONFIG
        )
        self.optimizer_config = OptimizerConfig(
            matrix_rate and learning_rate_factor * matrix_rate, learning_rate_factor * vector_rate
        )
        self.training_clouds, validation_clouds = (
            torch.from_numpy(np.concatenate(records)).to(device) for records in (training_records, validation_records)
        )
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.validation = [
                self._make_batch(clouds, augment=False)
                for clouds in validation_clouds.split(self.batch_size)[:MAX_VALIDATION_BATCH_COUNT]
            ]

    def select_pretraining_loss(self, step: int, elapsed_fraction: float) -> None:
        return None

    def compute_loss(self, learning_rate_factor: Tensor) -> Tensor:
        indices = torch.randint(len(self.training_clouds), (self.batch_size,), device=self.training_clouds.device)
        batch = self._make_batch(self.training_clouds[indices], augment=not self.published)
        features = compute_cloud_features(torch, self.model, batch.reference)
        expected_points = transform_points(batch.reference_from_source, batch.source)
        distances, match_indices = query_nearest(expected_points, batch.reference[..., :3])
        match_features = features.take_along_dim(match_indices[..., None], 1)
        has_match = distances < MAX_CORRESPONDENCE_DISTANCE
        total = torch.zeros_like(learning_rate_factor)
        for iteration in self._run_iterations(batch, features, self.iteration_count):
            loss = (transform_points(iteration.reference_from_source, batch.source) - expected_points).abs().mean()
            loss = loss + INLIER_WEIGHT * (2 - iteration.source_weights.mean() - iteration.reference_weights.mean())
            if not self.published:
                match_loss = -compute_log_match_probabilities(iteration, match_indices, match_features)
                loss = loss + MATCH_WEIGHT * learning_rate_factor * (match_loss * has_match).mean()
            total = total / 2 + loss
        return total

    def validate(self) -> tuple[float, float]:
        errors = []
        for batch in self.validation:
            *_, last = self._run_iterations(
                batch, compute_cloud_features(torch, self.model, batch.reference), VALIDATION_ITERATIONS
            )
            traces = (last.reference_from_source[..., :3] * batch.reference_from_source[..., :3]).sum((1, 2))
            errors.append(((traces - 1) / 2).clamp(-1, 1).acos().rad2deg())
        return float(torch.cat(errors).mean()), float(torch.cat(errors).median())

    def compute_selection_metric(self, mean_degrees: float, median_degrees: float) -> float:
        return -mean_degrees * median_degrees  # the mean alone is dominated by a few symmetric shapes

    def _make_batch(self, clouds: Tensor, augment: bool) -> Batch:
        return (
            sample_scan_batch(clouds.float())
            if clouds.shape[1] == 2
            else sample_crop_batch(clouds[:, 0].float(), augment)
        )

    def _run_iterations(self, batch: Batch, features: Tensor, iteration_count: int) -> Iterator[RpmNetIteration]:
        initial_transform = torch.eye(3, 4, device=features.device).expand_as(batch.reference_from_source)
        neighborhoods = compute_neighborhood_features(torch, batch.source, self.model.config)
        return run_iterations(self.model, neighborhoods, batch.reference, features, initial_transform, iteration_count)


def transform_points(transform: Tensor, cloud: Tensor) -> Tensor:
    return cloud[..., :3] @ transform[..., :3].mT + transform[:, None, :, 3]


def query_nearest(points: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    scores, indices = torch.baddbmm(-targets.square().sum(2)[:, None], 2 * points, targets.mT).max(2)
    return (points.square().sum(2) - scores).abs().sqrt(), indices


def compute_log_match_probabilities(
    iteration: RpmNetIteration, match_indices: Tensor, match_features: Tensor
) -> Tensor:
    """Return the log of the match matrix entry of each ground-truth correspondence."""
    logits = iteration.beta[:, None] * (
        iteration.alpha[:, None] - (iteration.features - match_features).square().sum(2)
    )
    return logits + iteration.log_row_scales + (1 - iteration.reference_weights + 1e-7).log().gather(1, match_indices)
