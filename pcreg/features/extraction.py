"""Downsampled clouds with a Graphite descriptor at each point."""

import math
from dataclasses import dataclass

import numpy as np

from pcreg.arrays import Floats
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.normals import LocalPlanes
from pcreg.geometry.pyramid import build_pyramid
from pcreg.geometry.voxel_size import select_voxel_size
from pcreg.networks.runtime import GraphiteRunner
from pcreg.options import Sampling
from pcreg.parallel import Executor
from pcreg.preprocessing.normalization import NormalizedPair
from pcreg.preprocessing.prepared_cloud import NormalizedCloud

VOXEL_SIZES_PER_OCTAVE = 4  # a coarse grid of sizes, so that cached features match most partners


@dataclass(frozen=True)
class FeatureCloud:
    tree: KdTree
    planes: LocalPlanes
    descriptors: Floats  # (n, 32) unit length
    voxel_size: float

    @property
    def points(self) -> Floats:
        return self.tree.points

    @property
    def normals(self) -> Floats:
        return self.planes.normals

    def scale(self, factor: float) -> FeatureCloud:
        if factor == 1:
            return self
        planes = self.planes._replace(
            centers=self.planes.centers * factor, residual_std=self.planes.residual_std * factor
        )
        return FeatureCloud(KdTree(self.points * factor), planes, self.descriptors, self.voxel_size * factor)


type FeaturePair = tuple[FeatureCloud, FeatureCloud]


def extract_pair_features(
    pair: NormalizedPair, graphite: GraphiteRunner, point_count: int, sampling: str, seed: int, executor: Executor
) -> FeaturePair:
    """The features of both clouds, at one voxel size that gives each about `point_count` points."""
    clouds = [pair.source.points, pair.reference.points]
    point_count = min(point_count, max(map(len, clouds)))
    ideal_size = select_voxel_size(clouds, point_count, np.random.default_rng(seed))
    octave, step = divmod(round(VOXEL_SIZES_PER_OCTAVE * math.log2(ideal_size)), VOXEL_SIZES_PER_OCTAVE)
    voxel_size = math.ldexp(2 ** (step / VOXEL_SIZES_PER_OCTAVE), octave)
    # The grid orientation is seeded by the cloud, not by its role. Two copies of one cloud still get different grids:
    # identical samples would favor the identity over its symmetric equivalents.
    source_fingerprint, reference_fingerprint = pair.prepared_source.fingerprint, pair.prepared_reference.fingerprint
    source_fingerprint += source_fingerprint == reference_fingerprint
    source, reference = executor.map(
        lambda cloud, grid_seed: extract_features(cloud, graphite, voxel_size, point_count, sampling, grid_seed),
        pair.clouds,
        [(seed, source_fingerprint), (seed, reference_fingerprint)],
    )
    return source, reference


def extract_features(
    cloud: NormalizedCloud,
    graphite: GraphiteRunner,
    voxel_size: float,
    point_count: int,
    sampling: str,
    grid_seed: tuple[int, ...],
) -> FeatureCloud:
    """Cached by the voxel size in the cloud's own unit, so that any partner and either role can reuse the result."""
    is_strided = sampling == Sampling.STRIDE

    def compute_features() -> tuple[FeatureCloud, float]:
        rng = np.random.default_rng(grid_seed)
        pyramid = build_pyramid(cloud.points, voxel_size, point_count, rng, stride=is_strided)
        base = cloud.apply_stored_normals(pyramid.base)
        descriptors = graphite.compute_descriptors(pyramid.with_base(base))
        return FeatureCloud(base.tree, base.planes, descriptors, voxel_size), cloud.length_unit

    # `point_count` affects the pyramid only through the stride of a base level that is not voxel-downsampled.
    count_ratio = len(cloud.points) / point_count
    stride = max(1, round(count_ratio)) if is_strided or count_ratio <= 1 else None
    key = (voxel_size * cloud.length_unit, stride, grid_seed, graphite)
    features, length_unit = cloud.prepared.feature_cache.get(key, compute_features)
    return features.scale(length_unit / cloud.length_unit)  # a power of two, so the scaling is exact
