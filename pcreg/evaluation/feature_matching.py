"""Descriptor matching between two fragments, without a solver, for feature-match recall."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats
from pcreg.evaluation.choices import OPEN3D_BASELINES, BenchmarkMethod
from pcreg.evaluation.methods import BenchmarkConfig
from pcreg.evaluation.metrics import compute_inlier_ratio
from pcreg.features.matching import find_nearest_descriptors
from pcreg.formats import read_scan
from pcreg.geometry.pyramid import build_pyramid
from pcreg.geometry.sampling import sample_random_points
from pcreg.inputs.sampling import sample_usable_points
from pcreg.networks.runtime import GraphiteRunner, load_graphite

MAX_KEYPOINT_COUNT = 5000  # per fragment, as in the published tables
DESCRIPTOR_NAMES = {BenchmarkMethod.GRAPHITE: "graphite", BenchmarkMethod.AUTO: "graphite"}
DESCRIPTOR_NAMES |= dict.fromkeys(OPEN3D_BASELINES, "fpfh")


class FragmentFeatures(NamedTuple):
    points: Floats  # (n, 3) in the file's coordinates
    descriptors: Floats  # (n, d) of unit length


type FeatureExtractor = Callable[[Path], FragmentFeatures]


def make_feature_extractor(descriptor_name: str, config: BenchmarkConfig, voxel_size: float) -> FeatureExtractor:
    """`descriptor_name` is a value of DESCRIPTOR_NAMES. All fragments share `voxel_size`."""
    if descriptor_name == "fpfh":
        return partial(extract_fpfh_features, voxel_size, config.seed)
    return partial(extract_graphite_features, load_graphite(config.weights, config.device), voxel_size, config.seed)


def extract_graphite_features(graphite: GraphiteRunner, voxel_size: float, seed: int, path: Path) -> FragmentFeatures:
    points = sample_usable_points(read_scan(path), seed)
    # Each fragment gets its own grid, as in `align`. A shared grid would make the points of a pair with a
    # near-identity transform coincide.
    rng, centroid = np.random.default_rng([seed, len(points)]), points.mean(0)
    pyramid = build_pyramid((points - centroid).astype(np.float32), voxel_size, MAX_KEYPOINT_COUNT, rng)
    indices = sample_random_points(np.arange(len(pyramid.base.points), dtype=float), MAX_KEYPOINT_COUNT, rng).astype(
        int
    )
    return FragmentFeatures(pyramid.base.points[indices] + centroid, graphite.compute_descriptors(pyramid, indices))


def extract_fpfh_features(voxel_size: float, seed: int, path: Path) -> FragmentFeatures:
    from pcreg.evaluation.open3d_baselines import compute_fpfh, downsample_with_normals, make_open3d_cloud

    cloud = downsample_with_normals(make_open3d_cloud(sample_usable_points(read_scan(path), seed)), voxel_size)
    table = np.column_stack([cloud.points, compute_fpfh(cloud, voxel_size).data.T])
    points, histograms = np.hsplit(sample_random_points(table, MAX_KEYPOINT_COUNT, np.random.default_rng(seed)), [3])
    norms = np.maximum(np.linalg.norm(histograms, axis=1, keepdims=True), 1e-9)
    return FragmentFeatures(points, (histograms / norms).astype(np.float32))


def compute_mutual_inlier_ratio(
    source: FragmentFeatures, reference: FragmentFeatures, true_reference_from_source: Floats
) -> float:
    """Return the inlier ratio of the mutual nearest neighbors in descriptor space."""
    forward_indices, _ = find_nearest_descriptors(source.descriptors, reference.descriptors)
    matched_indices, inverse = np.unique(forward_indices, return_inverse=True)  # only these can be mutual
    backward_indices, _ = find_nearest_descriptors(reference.descriptors[matched_indices], source.descriptors)
    is_mutual = backward_indices[inverse] == np.arange(len(forward_indices))
    reference_points = reference.points[forward_indices[is_mutual]]
    return compute_inlier_ratio(true_reference_from_source, source.points[is_mutual], reference_points)
