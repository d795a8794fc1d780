"""Results as (label, text) rows, shared by the terminal output and the reports."""

from typing import TYPE_CHECKING

import numpy as np

from pcreg.geometry.transforms import compute_rotation_degrees, transform_points

if TYPE_CHECKING:  # each command loads only the packages that it uses
    from pcreg.formats import Scan
    from pcreg.inspection.measuring import Deviation
    from pcreg.keypoint_detection.detector import Keypoints
    from pcreg.registration.result import Alignment, FreeMotion

type SummaryRows = list[tuple[str, str]]

CENTROID_SAMPLE_COUNT = 1000  # the centroid is only used for display, so an estimate suffices
ALTERNATIVE_LABEL = "rival"  # as in the JSON key `rivals`


def summarize_alignment(result: Alignment, source: Scan) -> SummaryRows:
    # Far from the origin, the matrix's translation column is dominated by the rotation, so use the centroid's motion.
    centroid = source.sample_points(CENTROID_SAMPLE_COUNT)[0].mean(0, keepdims=True)
    translation = np.linalg.norm(transform_points(result.transform, centroid) - result.scale * centroid)
    return [
        ("confidence", f"{result.confidence:.3f}"),
        ("overlap", f"{result.overlap:.0%} of the source, {result.reference_overlap:.0%} of the reference"),
        ("residual", "none: the scans do not overlap" if result.rmse is None else f"{result.rmse:.3g} RMS"),
        ("rotation", f"{compute_rotation_degrees(result.transform):.2f} degrees"),
        ("translation", f"{translation:.5g} at the source's centroid"),
        *([("scale", f"{result.scale:.6g}")] if result.scale != 1 else []),
        *[("can " + motion.kind, format_free_motion(motion)) for motion in result.free_directions],
        *[
            (ALTERNATIVE_LABEL, f"rotation of {degrees:.2f} degrees; --json has its matrix")
            for degrees in map(compute_rotation_degrees, result.rivals)
        ],
    ]


def format_free_motion(motion: FreeMotion) -> str:
    direction = " ".join(f"{value:.3f}" for value in motion.direction)
    axis_point = " ".join(f"{value:.9g}" for value in motion.through)
    return f"along {direction}" if motion.kind == "slide" else f"about {direction} through {axis_point}"


def summarize_deviation(deviation: Deviation) -> SummaryRows:
    rows, point_count, measured_count = [], len(deviation.distances), len(deviation.measured)
    if measured_count:
        *percentiles, (_, maximum) = deviation.percentiles.items()
        rows += [
            ("deviation", f"mean {deviation.mean:+.3g}, RMS {deviation.rms:.3g}, largest {maximum:.3g}"),
            ("percentiles", ", ".join(f"{percent}% within {distance:.3g}" for percent, distance in percentiles)),
        ]
    if deviation.within is not None and deviation.tolerance:
        rows.append(("tolerance", format_fraction_within(deviation.within, measured_count, deviation.tolerance)))
    if missing_count := point_count - measured_count:
        rows.append(("not measured", f"{missing_count:,} of {point_count:,} points, beyond the reference's boundary"))
    return rows


def format_fraction_within(fraction: float, point_count: int, tolerance: float) -> str:
    within_count = round(fraction * point_count)
    percent = 10_000 * within_count // point_count / 100  # rounded down, so that 100% means every point
    return f"{percent:.2f}% within {tolerance:g} ({point_count - within_count:,} outside)"


def summarize_keypoints(keypoints: Keypoints) -> SummaryRows:
    scores = keypoints.scores
    return [("scores", f"{scores[0]:.2f} down to {scores[-1]:.2f}")] if len(scores) else []
