"""Graphite inference on voxel pyramids, independent of the backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.errors import InputError
from pcreg.geometry.pyramid import Pyramid

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 48, 4096  # patches per call; the CPU batch fits in the cache


class GraphiteFeatures(NamedTuple):
    """Graphite's outputs for n patches."""

    descriptors: Floats  # (n, 32) unit length
    keypoints: Floats  # (n, 3) one per patch
    scores: Floats  # (n,) predicted repeatability of the keypoint


@dataclass(frozen=True)
class GraphiteRunner:
    path: Path
    run_batch: Callable[[Floats, Indices], Sequence[Floats]]
    ring_sizes: tuple[int, ...]
    batch_size: int

    def compute_descriptors(self, pyramid: Pyramid, center_indices: Indices | None = None) -> Floats:
        """Return (n, 32) descriptors of the patches at `center_indices` of the base level (default: all points)."""
        center_indices = np.arange(len(pyramid.base.points)) if center_indices is None else center_indices
        return self._run_batches(pyramid, pyramid.get_patch_indices(center_indices, self.ring_sizes), keypoint_count=1)[
            0
        ]

    def compute_features(self, pyramid: Pyramid, center_indices: Indices) -> GraphiteFeatures:
        node_indices = pyramid.get_patch_indices(center_indices, self.ring_sizes)
        descriptors, saliency, scores = self._run_batches(pyramid, node_indices, keypoint_count=self.batch_size)
        candidates = pyramid.base.points.take(node_indices[:, : self.ring_sizes[0]], axis=0)
        return GraphiteFeatures(descriptors, np.vecmat(saliency, candidates), scores.clip(0, 1))

    def _run_batches(self, pyramid: Pyramid, node_indices: Indices, keypoint_count: int) -> list[Floats]:
        """Run the keypoint heads on the first `keypoint_count` patches of each batch. ONNX requires at least 1."""
        nodes = pyramid.build_node_table()
        batches = (
            node_indices[start : start + self.batch_size] for start in range(0, len(node_indices), self.batch_size)
        )
        outputs = [
            self.run_batch(nodes.take(batch, axis=0), np.arange(min(keypoint_count, len(batch)))) for batch in batches
        ]
        results = [np.concatenate(parts) for parts in zip(*outputs, strict=True)]
        if not np.isfinite(results[0]).all():
            raise InputError(f"{self.path}: Graphite returned non-finite descriptors")
        return results
