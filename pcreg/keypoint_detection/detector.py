"""`pcreg.keypoints`: detection and description of repeatable keypoints."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.errors import OptionError
from pcreg.formats import Scan
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.pyramid import Pyramid
from pcreg.inputs.sampling import sample_usable_points
from pcreg.inputs.scans import PreparedScan, ScanLike, load_scan
from pcreg.keypoint_detection.peaks import compute_suppression_radius, select_keypoints
from pcreg.keypoint_detection.point_features import build_pyramid_pair, compute_point_features
from pcreg.keypoint_detection.selector import score_points
from pcreg.networks.runtime import GraphiteRunner, load_graphite
from pcreg.options import DEFAULT_KEYPOINT_COUNT, MAX_KEYPOINT_COUNT, Device
from pcreg.parallel import create_executor, submit_background_task
from pcreg.preprocessing.normalization import normalize_clouds
from pcreg.validation import MAX_SEED, FilePath, parse_enum, parse_paths, validate_range

MAX_LOGIT = 30  # keeps the sigmoid from overflowing in float32


@dataclass(frozen=True, eq=False)
class Saliency:
    """The downsampled scan, with a keypoint score and a descriptor for each point."""

    points: Floats
    scores: Floats
    descriptors: Floats


@dataclass(frozen=True, eq=False)
class Keypoints:
    """Keypoints in order of descending score."""

    indices: Indices  # (k,) into the scan's points or the input array; for a mesh, of the nearest vertices
    points: Floats  # (k, 3)
    scores: Floats  # (k,) from 0 to 1
    descriptors: Floats  # (k, 32) of unit length; comparable between scans with a similar `voxel`
    voxel: float  # the voxel size at which the scan was downsampled
    saliency: Saliency = field(repr=False)


def detect_keypoints(
    scan: ScanLike,
    count: int = DEFAULT_KEYPOINT_COUNT,
    *,
    min_score: float = 0.0,
    weights: FilePath | Sequence[FilePath] | None = None,
    device: str = Device.AUTO,
    seed: int = 0,
) -> Keypoints:
    """Detect `count` distinct, well-separated keypoints, or fewer if fewer have a score of at least `min_score`.

    The other arguments and the errors are those of `align`.
    """
    validate_range("count", count, 1, MAX_KEYPOINT_COUNT)
    validate_range("seed", seed, 0, MAX_SEED)
    if not 0 <= min_score <= 1:
        raise OptionError(f"min_score is {min_score!r}, and must be from 0 to 1")
    load_model = partial(load_graphite, parse_paths(weights), parse_enum("device", device, Device))

    with create_executor() as executor:
        graphite_future = submit_background_task(load_model)
        loaded_scan = load_scan(scan, "scan")
        usable_points = sample_usable_points(loaded_scan, seed)
        (cloud,), (center,), scale = normalize_clouds(usable_points)
        pyramids = build_pyramid_pair(cloud, count, np.random.default_rng(seed), executor)
        graphite, voxel_size = graphite_future.result(), pyramids[0].voxel_size

        scored_pyramids = executor.map(partial(score_pyramid, graphite), pyramids)
        points, logits, patch_descriptors = map(np.concatenate, zip(*scored_pyramids, strict=True))
        scores = 1 / (1 + np.exp(-logits.clip(-MAX_LOGIT, MAX_LOGIT)))
        saliency = Saliency(center + scale * points.astype(float), scores, patch_descriptors)

        radius = compute_suppression_radius(cloud, voxel_size, count, math.dist(*loaded_scan.bounds) / scale)
        cloud_indices, origin_indices = select_keypoints(cloud, points, logits, voxel_size, radius, count)
        order = np.argsort(-scores[origin_indices], kind="stable")
        order = order[scores[origin_indices[order]] >= min_score]
        cloud_indices, keypoint_scores = cloud_indices[order], scores[origin_indices[order]]

        descriptors = patch_descriptors[:0]
        if len(cloud_indices):
            center_indices = pyramids[0].base.tree.query_nearest_index(cloud[cloud_indices])
            descriptors = graphite.compute_descriptors(pyramids[0], center_indices)
        indices = find_scan_indices(loaded_scan, usable_points[cloud_indices])
    if not isinstance(scan, Scan | PreparedScan | str | PathLike):
        indices = np.flatnonzero(loaded_scan.finite)[indices]
    return Keypoints(indices, usable_points[cloud_indices], keypoint_scores, descriptors, voxel_size * scale, saliency)


def score_pyramid(graphite: GraphiteRunner, pyramid: Pyramid) -> tuple[Floats, Floats, Floats]:
    """Return the points of the base level, their keypoint logits, and the descriptors of their nearest patches."""
    features = compute_point_features(graphite, pyramid)
    return pyramid.base.points, score_points(features), features.descriptors


def find_scan_indices(scan: Scan, keypoints: Floats) -> Indices:
    """Return the index of the nearest of `scan.points` to each keypoint."""
    if not len(keypoints):
        return np.empty(0, np.int64)
    if len(scan.triangles):
        return KdTree(scan.points).query_nearest_index(keypoints).astype(np.int64)
    # A cloud's keypoints are among its points, so the k-d tree needs only the points with an equal x coordinate.
    candidate_indices = np.flatnonzero(np.isin(scan.points[:, 0], keypoints[:, 0]))
    return candidate_indices[KdTree(scan.points[candidate_indices]).query_nearest_index(keypoints)]
