"""RPM-Net inference on NumPy arrays, independent of the backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np

from pcreg.arrays import Floats
from pcreg.errors import InputError
from pcreg.networks.configs import RPMNET_FEATURE_SIZE, RpmNetConfig
from pcreg.networks.rpmnet_iteration import (
    Array,
    RpmNetIteration,
    RpmNetLayers,
    compute_neighborhood_features,
    run_iterations,
)
from pcreg.parallel import SERIAL_EXECUTOR, Executor


@dataclass(frozen=True)
class RpmNetRunner:
    path: Path
    xp: ModuleType
    layers: RpmNetLayers
    to_device: Callable[[Floats], Array] = np.asarray
    to_numpy: Callable[[Array], Floats] = np.asarray

    def run(
        self,
        source: Floats,
        reference: Floats,
        initial_transforms: Sequence[Floats],
        iteration_count: int,
        executor: Executor = SERIAL_EXECUTOR,
    ) -> list[RpmNetIteration]:
        """Return one history per (3, 4) initial transform, with iterations as the first axis of every field.

        The clouds are (n, 6). The torch backend also accepts batches of clouds and of initial transforms.
        """
        source, reference, *transforms = (
            self.to_device(array.astype(np.float32)) for array in (source, reference, *initial_transforms)
        )
        source_neighborhoods, reference_neighborhoods = executor.map(
            lambda cloud: compute_neighborhood_features(self.xp, cloud, self.layers.config), (source, reference)
        )
        features, histories = self.layers.compute_features(reference_neighborhoods), []
        for reference_from_source in transforms:
            iterations = run_iterations(
                self.layers, source_neighborhoods, reference, features, reference_from_source, iteration_count
            )
            histories.append(
                RpmNetIteration._make(self.to_numpy(self.xp.stack(field)) for field in zip(*iterations, strict=True))
            )
            if not np.isfinite(histories[-1].reference_from_source).all():
                raise InputError(f"{self.path}: RPM-Net returned a non-finite transform")
        return histories


@dataclass(frozen=True)
class OnnxLayers:
    """Adapts an ONNX graph, which computes one iteration, to `RpmNetLayers`."""

    config: RpmNetConfig
    run_graph: Callable[..., Sequence[Floats]]

    def __call__(
        self,
        neighborhoods: Floats,
        reference_from_source: Floats,
        reference: Floats,
        reference_features: Floats,
    ) -> RpmNetIteration:
        return RpmNetIteration._make(
            self.run_graph(neighborhoods, reference_from_source, reference, reference_features)
        )

    def compute_features(self, neighborhoods: Floats) -> Floats:
        """Extract a cloud's features by running one iteration with the identity and a dummy reference."""
        dummy_reference = np.zeros((2, 3), np.float32), np.zeros((2, RPMNET_FEATURE_SIZE), np.float32)
        return self(neighborhoods, np.eye(3, 4, dtype=np.float32), *dummy_reference).features
