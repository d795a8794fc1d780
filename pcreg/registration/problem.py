"""The inputs that every stage of registration reads."""

from dataclasses import dataclass, replace

from pcreg.config import RegistrationConfig
from pcreg.features.extraction import FeaturePair, extract_pair_features
from pcreg.networks.runtime import ModelRegistry
from pcreg.parallel import Executor
from pcreg.preprocessing.normalization import NormalizedPair
from pcreg.registration.constraints import MotionConstraint


@dataclass(frozen=True, eq=False)
class RegistrationProblem:
    pair: NormalizedPair
    config: RegistrationConfig
    models: ModelRegistry
    executor: Executor

    @property
    def constraint(self) -> MotionConstraint:
        """The constraint on rigid fits. Fits that estimate a scale add `allow_scale`."""
        return MotionConstraint(self.config.lock, self.pair.input_initial_transform[:3, :3])

    def scale_source(self, factor: float) -> RegistrationProblem:
        return replace(self, pair=self.pair.scale_source(factor))

    def extract_features(self, point_count: int) -> FeaturePair:
        sampling, seed = self.config.sampling, self.config.seed
        return extract_pair_features(self.pair, self.models.graphite, point_count, sampling, seed, self.executor)
