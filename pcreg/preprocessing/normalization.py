"""Normalization of a pair: each cloud is centered, and both are scaled by one factor into the unit sphere."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pcreg.arrays import Floats
from pcreg.geometry.transforms import make_transform, transform_points
from pcreg.options import Unit
from pcreg.preprocessing.filters import SurfaceSamples
from pcreg.preprocessing.prepared_cloud import NormalizedCloud, PreparedCloud

REFERENCE_RADIUS_MARGIN = 2  # sources up to this many times a reference's radius share its cached k-d tree


@dataclass(frozen=True, eq=False)
class NormalizedPair:
    prepared_source: PreparedCloud  # in the reference's unit
    prepared_reference: PreparedCloud
    # The rigid initial `reference_from_source`, before normalization.
    input_initial_transform: Floats = field(default_factory=lambda: np.eye(4))
    has_explicit_initial_transform: bool = False
    has_explicit_units: bool = False
    # The (horizontal, vertical) units that the source and the reference declare. Deferred, since parsing a CRS is slow.
    get_declared_units: Callable[[], Sequence[tuple[Unit | None, Unit | None]]] = lambda: [(None, None)] * 2
    # (n, 6) points and normals in input coordinates, if RPM-Net is to run without preprocessing.
    unprocessed_clouds: list[Floats] | None = None

    @cached_property
    def length_unit(self) -> float:
        """One normalized unit in the reference's unit. A power of two, so that normalization is exact."""
        radius = max(self.prepared_source.max_radius, REFERENCE_RADIUS_MARGIN * self.prepared_reference.max_radius)
        return 2.0 ** math.ceil(math.log2(radius))

    @property
    def source(self) -> NormalizedCloud:
        return NormalizedCloud(self.prepared_source, self.length_unit)

    @property
    def reference(self) -> NormalizedCloud:
        return NormalizedCloud(self.prepared_reference, self.length_unit)

    @property
    def clouds(self) -> tuple[NormalizedCloud, NormalizedCloud]:
        return self.source, self.reference

    @property
    def is_sparse(self) -> bool:
        return self.prepared_source.is_sparse and self.prepared_reference.is_sparse

    @property
    def initial_transform(self) -> Floats:
        """The initial `reference_from_source` in normalized coordinates."""
        source_center = transform_points(self.input_initial_transform, self.prepared_source.center[None])[0]
        return make_transform(self.input_initial_transform[:3, :3], self.reference.normalize_points(source_center))

    def scale_source(self, factor: float) -> NormalizedPair:
        """The pair with a scaled source whose center has the same initial position."""
        rotation, translation = self.input_initial_transform[:3, :3], self.input_initial_transform[:3, 3]
        initial = make_transform(rotation, translation + (1 - factor) * rotation @ self.prepared_source.center)
        return replace(self, prepared_source=self.prepared_source.scale(factor), input_initial_transform=initial)

    def normalize_transform(self, reference_from_source: Floats) -> Floats:
        """Convert a transform from input coordinates to normalized coordinates."""
        rotation = reference_from_source[:3, :3] / self.prepared_source.scale_factor
        source_center = reference_from_source[:3, 3] + rotation @ self.prepared_source.center
        return make_transform(rotation, self.reference.normalize_points(source_center))

    def denormalize_transform(self, reference_from_source: Floats) -> Floats:
        """Convert a transform from normalized coordinates to input coordinates. The result is read-only."""
        # Computed relative to the initial transform, which is then reproduced exactly even far from the origin.
        initial, rotation = self.input_initial_transform, reference_from_source[:3, :3]
        translation = initial[:3, 3] + self.length_unit * (reference_from_source - self.initial_transform)[:3, 3]
        translation += (initial[:3, :3] - rotation) @ self.prepared_source.center
        denormalized = make_transform(rotation * self.prepared_source.scale_factor, translation)
        denormalized.flags.writeable = False
        return denormalized


def make_normalized_pair(source_points: Floats, reference_points: Floats) -> NormalizedPair:
    """A pair from (n, 3) clouds that need no filtering."""
    return NormalizedPair(PreparedCloud(SurfaceSamples(source_points)), PreparedCloud(SurfaceSamples(reference_points)))


def normalize_clouds(*clouds: Floats) -> tuple[list[Floats], list[Floats], float]:
    """The clouds centered and scaled by one factor into the unit sphere, their centers, and the divisor."""
    centers = [np.ascontiguousarray(cloud.T).mean(1) for cloud in clouds]
    centered = [cloud - center for cloud, center in zip(clouds, centers, strict=True)]
    length_unit = float(np.sqrt(max(np.einsum("ij,ij->i", cloud, cloud).max() for cloud in centered)))
    return [(cloud / length_unit).astype(np.float32) for cloud in centered], centers, length_unit
