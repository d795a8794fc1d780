"""Descriptor matching."""

from dataclasses import dataclass

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.features.extraction import FeatureCloud
from pcreg.parallel import Executor

TEMPERATURE = 0.07  # of the softmax over descriptor similarities
BLOCK_ENTRY_COUNT = 100_000  # of the similarity matrix; a block fits the CPU cache, and memory use is constant


@dataclass(frozen=True)
class Correspondences:
    """Putative correspondences, in descending order of dual-softmax probability."""

    source_indices: Indices
    reference_indices: Indices
    # For every point, the log of its softmax denominator: high if many descriptors of the other cloud are similar.
    source_log_partition: Floats
    reference_log_partition: Floats

    def __len__(self) -> int:
        return len(self.source_indices)

    def get_points(self, source: FeatureCloud, reference: FeatureCloud) -> tuple[Floats, Floats]:
        return source.points[self.source_indices], reference.points[self.reference_indices]


def match_descriptors(
    source: FeatureCloud, reference: FeatureCloud, max_count: int, executor: Executor
) -> Correspondences:
    """Find each point's nearest descriptor in the other cloud, and keep the `max_count` best by dual softmax."""
    descriptors = source.descriptors, reference.descriptors
    (forward, source_log_partition), (backward, reference_log_partition) = executor.map(
        find_nearest_descriptors, descriptors, descriptors[::-1]
    )
    non_mutual = np.flatnonzero(forward[backward] != np.arange(len(backward)))
    rows, columns = np.r_[np.arange(len(forward)), backward[non_mutual]], np.r_[forward, non_mutual]
    similarities = np.vecdot(source.descriptors[rows], reference.descriptors[columns])
    log_probabilities = 2 * similarities / TEMPERATURE - source_log_partition[rows] - reference_log_partition[columns]
    best = np.argsort(-log_probabilities, kind="stable")[:max_count]
    return Correspondences(rows[best], columns[best], source_log_partition, reference_log_partition)


def find_nearest_descriptors(query_descriptors: Floats, target_descriptors: Floats) -> tuple[Indices, Floats]:
    """For each query, the index of the most similar target, and the log partition over all targets."""
    scaled_targets = np.ascontiguousarray(target_descriptors.T / TEMPERATURE)
    nearest_indices, partitions = [], []
    block_row_count = max(BLOCK_ENTRY_COUNT // len(target_descriptors), 16)
    for start in range(0, len(query_descriptors), block_row_count):
        logits = query_descriptors[start : start + block_row_count] @ scaled_targets
        nearest_indices.append(logits.argmax(1))
        partitions.append(np.exp(logits, out=logits).sum(1))
    return np.concatenate(nearest_indices), np.log(np.concatenate(partitions))
