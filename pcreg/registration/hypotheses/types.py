"""Hypotheses, and the inputs of their generators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.features.extraction import FeatureCloud
from pcreg.features.matching import Correspondences
from pcreg.geometry.transforms import compute_pose_rmse
from pcreg.options import Method
from pcreg.registration.levels import SearchLevel
from pcreg.registration.problem import RegistrationProblem
from pcreg.registration.result import Inliers

CLUSTER_RADIUS = 2.5  # in voxels: hypotheses within this RMS point distance count as the same pose


class HypothesisOrigin(NamedTuple):
    method: Method
    rpmnet_history: Inliers | None = None


@dataclass(frozen=True)
class HypothesisSet:
    """k hypotheses in normalized coordinates, identified by index."""

    reference_from_source: Floats  # (k, 4, 4) after coarse ICP
    unrefined_reference_from_source: Floats  # (k, 4, 4) as generated
    origins: tuple[HypothesisOrigin, ...]

    def __len__(self) -> int:
        return len(self.origins)

    def select(self, indices: Indices) -> HypothesisSet:
        origins = tuple(self.origins[index] for index in indices)
        return HypothesisSet(
            self.reference_from_source[indices], self.unrefined_reference_from_source[indices], origins
        )


def make_hypotheses(reference_from_source: Floats, method: Method) -> HypothesisSet:
    origins = (HypothesisOrigin(method),) * len(reference_from_source)
    return HypothesisSet(reference_from_source, reference_from_source, origins)


def concatenate_hypotheses(sets: Sequence[HypothesisSet]) -> HypothesisSet:
    return HypothesisSet(
        np.concatenate([hypotheses.reference_from_source for hypotheses in sets]),
        np.concatenate([hypotheses.unrefined_reference_from_source for hypotheses in sets]),
        tuple(origin for hypotheses in sets for origin in hypotheses.origins),
    )


NO_HYPOTHESES = make_hypotheses(np.empty((0, 4, 4)), Method.ICP)


class HypothesisInputs(NamedTuple):
    problem: RegistrationProblem
    level: SearchLevel
    source: FeatureCloud
    reference: FeatureCloud
    correspondences: Correspondences


type HypothesisGenerator = Callable[[HypothesisInputs], HypothesisSet]


def suppress_duplicate_poses(transforms: Floats, points: Floats, min_distance: float, max_count: int) -> Indices:
    """The indices of the first `max_count` transforms whose RMS distance to every earlier one exceeds the minimum."""
    kept_indices: list[int] = []
    remaining = np.arange(len(transforms))
    while len(remaining) and len(kept_indices) < max_count:
        kept_indices.append(int(remaining[0]))
        remaining = remaining[compute_pose_rmse(transforms[remaining], transforms[remaining[0]], points) > min_distance]
    return np.array(kept_indices)
