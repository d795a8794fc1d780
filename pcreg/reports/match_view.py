"""A view of Graphite's keypoints on both scans, and the correspondences between them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pcreg.arrays import Floats
from pcreg.formats import Scan
from pcreg.geometry.transforms import transform_points
from pcreg.keypoint_detection.detector import Keypoints
from pcreg.registration.result import Alignment
from pcreg.reports.clouds import compute_display_offset
from pcreg.reports.model import Colormap, Layer, ReportView

type KeypointDetector = Callable[[Scan, int], Keypoints]

KEYPOINT_COUNT = 64  # of the smaller scan: few enough that the lines can be distinguished
MAX_KEYPOINT_COUNT = 1000  # of the larger scan
MAX_VOXEL_SIZE_RATIO = 1.15  # up to which the descriptors of two scans are comparable
INLIER_THRESHOLD_VOXELS = 4  # a third of a patch's radius
BLACK, GREEN, RED = (Colormap((color, color)) for color in ("#202124", "#0f9d58", "#d93025"))


def build_match_view(
    scans: Sequence[Scan],
    result: Alignment,
    aligned_layers: Sequence[Layer],
    camera_from_world: Floats,
    detector: KeypointDetector,
) -> ReportView:
    """`scans` and `aligned_layers` each hold the source and then the reference."""
    source, reference = detect_comparable_keypoints(scans, result.scale, detector)
    similarities = source.descriptors @ reference.descriptors.T
    nearest_indices = similarities.argmax(1)
    is_mutual = similarities.argmax(0)[nearest_indices] == np.arange(len(nearest_indices))
    source_points, reference_points = source.points[is_mutual], reference.points[nearest_indices[is_mutual]]
    residuals = np.linalg.norm(transform_points(result.transform, source_points) - reference_points, axis=1)
    is_inlier = residuals < INLIER_THRESHOLD_VOXELS * reference.voxel

    source_layer, reference_layer = aligned_layers
    display_offset = compute_display_offset(source_layer.world_points, reference_layer.world_points, camera_from_world)
    world_from_source = display_offset @ result.transform
    markers = np.concatenate([transform_points(world_from_source, source.points), reference.points])
    layers = [
        replace(source_layer, world_from_layer=world_from_source),
        reference_layer,
        Layer("keypoints", markers, np.zeros(len(markers)), BLACK, kind="markers"),
    ]
    for name, mask, colormap in (("outlier", ~is_inlier, RED), ("inlier", is_inlier, GREEN)):
        if mask.any():
            starts, ends = transform_points(world_from_source, source_points[mask]), reference_points[mask]
            endpoints = np.stack([starts, ends], axis=1).reshape(-1, 3)
            layers.append(Layer(name, endpoints, np.zeros(len(endpoints)), colormap, kind="lines"))
    caption = (
        f"Lines join keypoints whose descriptors are mutual nearest neighbors: {is_inlier.sum()} of {len(is_inlier)} "
        "are inliers under the pose. Registration itself uses many more correspondences."
    )
    return ReportView("Matches", caption, layers)


def detect_comparable_keypoints(scans: Sequence[Scan], scale: float, detector: KeypointDetector) -> list[Keypoints]:
    """Detect more keypoints on the larger scan, so that both are downsampled at about the same voxel size."""
    keypoints = [detector(scan, KEYPOINT_COUNT) for scan in scans]
    voxel_sizes = [keypoints[0].voxel * scale, keypoints[1].voxel]
    if (ratio := max(voxel_sizes) / min(voxel_sizes)) > MAX_VOXEL_SIZE_RATIO:
        index = int(np.argmax(voxel_sizes))
        keypoints[index] = detector(scans[index], round(min(KEYPOINT_COUNT * ratio**2, MAX_KEYPOINT_COUNT)))
    return keypoints
