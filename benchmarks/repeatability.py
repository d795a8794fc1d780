"""Keypoint repeatability between two scans, compared with Open3D's ISS at the same keypoint count.

Each scan is shuffled and randomly rotated. The threshold is 1% of the diagonal. A keypoint is in the overlap if a point
of the other scan is within the threshold, and is repeated if a keypoint of the other scan is.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import pcreg
from pcreg.arrays import Floats, Mask
from pcreg.evaluation.suites import read_suite
from pcreg.geometry.kdtree import KdTree, compute_point_spacing
from pcreg.geometry.transforms import sample_random_rotation, transform_points

KEYPOINT_COUNT = 128


def detect_graphite_keypoints(points: Floats, weights: Path | None) -> Floats:
    return pcreg.keypoints(points, KEYPOINT_COUNT, weights=weights).points


def detect_iss_keypoints(points: Floats, salient_radius_spacings: float) -> Floats:
    """ISS has no count parameter, so search for the suppression radius that gives KEYPOINT_COUNT keypoints."""
    import open3d

    cloud, spacing = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points)), compute_point_spacing(points)
    salient_radius, radius = salient_radius_spacings * spacing, 7 * spacing
    for _ in range(8):
        keypoints = np.asarray(open3d.geometry.keypoint.compute_iss_keypoints(cloud, salient_radius, radius).points)
        if abs(len(keypoints) - KEYPOINT_COUNT) <= 4:
            break
        radius *= (len(keypoints) / KEYPOINT_COUNT) ** 0.45
    return keypoints


def compute_near_mask(query_points: Floats, target_points: Floats, threshold: float) -> Mask:
    return np.isfinite(KdTree(target_points).query_nearest(query_points, threshold)[0])


def measure_repeatability(detector: Callable[[Floats], Floats], table_path: Path, limit: int, seed: int) -> str:
    rng, repeatabilities, clustered_fractions = np.random.default_rng(seed), [], []
    keypoints: dict[str, Floats] = {}
    for source, reference, reference_from_source, pair in read_suite(table_path, limit):
        for name, points in ((pair.source, source), (pair.reference, reference)):
            if name not in keypoints:
                rotation = sample_random_rotation(rng)
                keypoints[name] = detector(rng.permutation(points) @ rotation) @ rotation.T
        threshold = 0.01 * float(np.linalg.norm(np.ptp(reference, axis=0)))
        aligned_source = [
            transform_points(reference_from_source, points) for points in (source, keypoints[pair.source])
        ]
        scans = aligned_source, [reference, keypoints[pair.reference]]
        for (_, query_keypoints), (target_cloud, target_keypoints) in (scans, scans[::-1]):
            overlapping = query_keypoints[compute_near_mask(query_keypoints, target_cloud, threshold)]
            repeatabilities.append(compute_near_mask(overlapping, target_keypoints, threshold).mean())
            neighbor_distances = KdTree(query_keypoints).query_knn(query_keypoints, 2)[0][:, 1]
            clustered_fractions.append((neighbor_distances < threshold).mean())
    return (
        f"repeatability {np.mean(repeatabilities):.3f}, "
        f"with a neighbor within 1% of the diagonal {np.mean(clustered_fractions):.3f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--limit", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--iss", type=float, nargs="*", default=[6], help="salient radii, in spacings; Open3D's is 6")
    options = parser.parse_args()
    detectors = {"graphite": partial(detect_graphite_keypoints, weights=options.weights)}
    detectors |= {
        f"ISS, radius {radius:g}": partial(detect_iss_keypoints, salient_radius_spacings=radius)
        for radius in options.iss
    }
    for label, detector in detectors.items():
        print(f"{label}: {measure_repeatability(detector, options.suite, options.limit, options.seed)}", flush=True)
