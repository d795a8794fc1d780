"""The contents of alignment reports and keypoint reports."""

from dataclasses import replace

import numpy as np

from pcreg.arrays import Floats
from pcreg.formats import Scan
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.transforms import compute_rotation_degrees, invert_transform
from pcreg.inspection.measuring import Deviation, compute_deviation
from pcreg.keypoint_detection.detector import Keypoints, detect_keypoints
from pcreg.registration.result import Alignment, Verdict
from pcreg.reports.clouds import compute_display_offset, make_display_cloud, select_camera_rotation
from pcreg.reports.deviation_view import build_deviation_view
from pcreg.reports.inlier_views import build_inlier_views
from pcreg.reports.match_view import KeypointDetector, build_match_view
from pcreg.reports.model import BLUE, GRAY, ORANGE, SEQUENTIAL, Colormap, Layer, Report, ReportView
from pcreg.reports.summary import summarize_alignment, summarize_deviation, summarize_keypoints

MAX_SEPARATION_RATIO = 4  # centroid distance over extent, above which the unaligned scans are drawn side by side
MAX_DEVIATION_POINT_COUNT = 300_000  # if no Deviation is passed, a larger source is subsampled to this


def build_alignment_report(
    source: Scan,
    reference: Scan,
    result: Alignment,
    deviation: Deviation | None = None,
    detector: KeypointDetector = detect_keypoints,
) -> Report:
    source_cloud, reference_cloud = make_display_cloud(source), make_display_cloud(reference)
    camera_from_world = select_camera_rotation(reference_cloud)
    source_shading = source_cloud.compute_shading(camera_from_world, result.transform)
    reference_shading = reference_cloud.compute_shading(camera_from_world)
    source_layer = Layer("source", source_cloud.points, source_shading, Colormap(ORANGE), result.transform)
    reference_layer = Layer("reference", reference_cloud.points, reference_shading, Colormap(BLUE))

    has_failed = result.verdict is Verdict.FAILED
    caption = "The best pose that was found. Do not use it." if has_failed else "Where the scans overlap, colors mix."
    views = [
        ReportView("After", caption, [source_layer, reference_layer]),
        build_unaligned_view(source_layer, reference_layer, result.scale, camera_from_world),
        *build_alternative_views(source_layer, reference_layer, result),
    ]

    summary_rows, histogram = summarize_alignment(result, source), None
    if not has_failed:
        if deviation is None and source.count > MAX_DEVIATION_POINT_COUNT:
            sample = source.sample_points(MAX_DEVIATION_POINT_COUNT, np.random.default_rng(0))[0]
            deviation = compute_deviation(sample, reference, result)
            summary_rows.append(
                ("sample", f"deviations are of {MAX_DEVIATION_POINT_COUNT:,} of the {source.count:,} points")
            )
        deviation = deviation or compute_deviation(source, reference, result)
        summary_rows += summarize_deviation(deviation)
        if len(deviation.measured):
            view, histogram = build_deviation_view(deviation, source_cloud.points)
            views.append(view)
    views.append(build_match_view([source, reference], result, views[0].layers, camera_from_world, detector))
    views += build_inlier_views(result.inliers) if result.inliers else []
    title, headline = f"{source.path.name} onto {reference.path.name}", f"{result.verdict}: {result.reason}"
    return Report(title, headline, result.verdict, summary_rows, camera_from_world, views, histogram, result.transform)


def build_unaligned_view(source: Layer, reference: Layer, scale: float, camera_from_world: Floats) -> ReportView:
    source = replace(source, world_from_layer=np.diag([scale, scale, scale, 1]))
    caption = "The scans in their files' coordinates." + f" The source is scaled by {scale:.6g}." * (scale != 1)
    clouds = source.world_points, reference.world_points
    centroid_distance = np.linalg.norm(clouds[0].mean(0) - clouds[1].mean(0))
    if centroid_distance > MAX_SEPARATION_RATIO * max(np.ptp(cloud, axis=0).max() for cloud in clouds):
        display_offset = compute_display_offset(*clouds, camera_from_world)
        source = replace(source, world_from_layer=display_offset @ source.world_from_layer)
        caption += f" They are {centroid_distance:.7g} apart, and are drawn side by side."
    return ReportView("Before", caption, [source, reference])


def build_alternative_views(source: Layer, reference: Layer, result: Alignment) -> list[ReportView]:
    views = []
    for number, reference_from_source in enumerate(result.rivals, 1):
        degrees = compute_rotation_degrees(invert_transform(result.transform) @ reference_from_source)
        caption = f"An alternative pose that fits about as well, rotated {degrees:.1f} degrees from the returned one."
        layers = [replace(source, world_from_layer=reference_from_source), reference]
        views.append(ReportView("Rivals", caption, layers, step=str(number)))
    return views


def build_keypoint_report(scan: Scan, keypoints: Keypoints) -> Report:
    cloud = make_display_cloud(scan)
    camera_from_world, score_colormap = select_camera_rotation(cloud), Colormap(SEQUENTIAL, 0, 1, "score")
    layers = [Layer("scan", cloud.points, cloud.compute_shading(camera_from_world), Colormap(GRAY))]
    if len(keypoints.points):
        layers.append(Layer("keypoints", keypoints.points, keypoints.scores, score_colormap, kind="markers"))
    scores = keypoints.saliency.scores[KdTree(keypoints.saliency.points).query_nearest_index(cloud.points)]
    saliency_layer = Layer("scan", cloud.points, scores, score_colormap)
    views = [
        ReportView("Keypoints", "Points that tend to be detected again in another scan of the same surface.", layers),
        ReportView("Saliency", "The keypoint score at each point.", [saliency_layer]),
    ]
    headline = f"{len(keypoints.points)} keypoints of {scan.count:,} points"
    summary_rows = [*summarize_keypoints(keypoints), ("voxel", f"{keypoints.voxel:.3g}")]
    return Report(scan.path.name, headline, "", summary_rows, camera_from_world, views)
