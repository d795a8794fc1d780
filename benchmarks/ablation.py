"""Compare descriptors with the same points, matching and consensus solver, and no verifier or ICP.

For each checkpoint, and for FPFH: the inlier ratio of the correspondences, and the fraction of pairs for which the
best supported hypothesis is within the suite's tolerances.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import open3d

from pcreg.config import RegistrationConfig
from pcreg.evaluation.suites import read_suite
from pcreg.features.extraction import FeatureCloud
from pcreg.features.matching import match_descriptors
from pcreg.geometry.transforms import compute_rotation_degrees, invert_transform, transform_points
from pcreg.networks.runtime import ModelRegistry
from pcreg.options import DEFAULT_POINT_COUNT, Device
from pcreg.parallel import SERIAL_EXECUTOR
from pcreg.preprocessing.normalization import make_normalized_pair
from pcreg.registration.hypotheses.consensus import INLIER_DISTANCE, generate_consensus_hypotheses
from pcreg.registration.hypotheses.types import HypothesisInputs
from pcreg.registration.levels import BASE_LEVEL
from pcreg.registration.problem import RegistrationProblem


def replace_with_fpfh(features: FeatureCloud) -> FeatureCloud:
    """FPFH with the radius of Open3D's tutorial, five voxels, and normals oriented toward the centroid."""
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(features.points.astype(float)))
    cloud.normals = open3d.utility.Vector3dVector(features.normals.astype(float))
    cloud.orient_normals_towards_camera_location(cloud.get_center())
    search = open3d.geometry.KDTreeSearchParamHybrid(5 * features.voxel_size, 100)
    histograms = np.asarray(open3d.pipelines.registration.compute_fpfh_feature(cloud, search).data, np.float32).T
    return replace(features, descriptors=histograms / (np.linalg.norm(histograms, axis=1, keepdims=True) + 1e-9))


def evaluate_descriptor(name: str, table: Path, limit: int) -> str:
    models = ModelRegistry([] if name in ("bundled", "fpfh") else [Path(name)], Device.CPU, "graphite")
    inlier_ratios, successes = [], []
    for source_points, reference_points, true_transform, row in read_suite(table, limit):
        pair = make_normalized_pair(source_points, reference_points)
        problem = RegistrationProblem(pair, RegistrationConfig(), models, SERIAL_EXECUTOR)
        source, reference = problem.extract_features(DEFAULT_POINT_COUNT)
        if name == "fpfh":
            source, reference = replace_with_fpfh(source), replace_with_fpfh(reference)
        correspondences = match_descriptors(source, reference, BASE_LEVEL.correspondence_count, SERIAL_EXECUTOR)
        matched_source, matched_reference = correspondences.get_points(source, reference)
        offsets = transform_points(pair.normalize_transform(true_transform), matched_source) - matched_reference
        inlier_ratios.append(np.mean(np.linalg.norm(offsets, axis=1) < INLIER_DISTANCE * source.voxel_size))
        inputs = HypothesisInputs(problem, BASE_LEVEL, source, reference, correspondences)
        estimate = pair.denormalize_transform(generate_consensus_hypotheses(inputs).reference_from_source[0])
        distance = np.linalg.norm((estimate - true_transform) @ np.r_[pair.prepared_source.center, 1])
        degrees = compute_rotation_degrees(estimate @ invert_transform(true_transform))
        successes.append(degrees < (row.max_degrees or 0) and distance < (row.max_distance or 0))
    return f"{100 * np.mean(inlier_ratios):.1f} / {100 * np.mean(successes):.0f}"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--suites", type=Path, nargs="+", required=True)
parser.add_argument("--descriptors", nargs="+", required=True, help="checkpoints, or: bundled, fpfh")
parser.add_argument("--limit", type=int, default=150)
options = parser.parse_args()
for descriptor in options.descriptors:
    cells = [evaluate_descriptor(descriptor, suite, options.limit) for suite in options.suites]
    print(f"| {descriptor} | {' | '.join(cells)} |", flush=True)
