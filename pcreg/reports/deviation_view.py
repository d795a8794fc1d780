"""The deviation map and its histogram."""

import numpy as np

from pcreg.arrays import Floats
from pcreg.inspection.measuring import Deviation
from pcreg.reports.clouds import MAX_DISPLAY_POINT_COUNT
from pcreg.reports.model import DIVERGING, GRAY, Colormap, Histogram, Layer, ReportView

BIN_COUNT = 60  # a multiple of four, so that the tolerance falls on a bin edge
COLOR_LIMIT_TOLERANCES = 2
MAX_COLOR_LIMIT_MEDIANS = 8  # without a tolerance: keeps a few large distances from compressing the color range
WORST_POINT_COUNT = 500  # out-of-tolerance points that are always drawn, since a sample can miss a small defect
BOUNDS_MARGIN_RATIO = 0.25  # of the surface's extent: points beyond this margin would enlarge the view's bounds


def select_color_limit(deviation: Deviation) -> float:
    """Return the absolute distance at both ends of the colormap."""
    if deviation.tolerance:
        return COLOR_LIMIT_TOLERANCES * deviation.tolerance
    percentiles = deviation.percentiles
    return min(percentiles[99], MAX_COLOR_LIMIT_MEDIANS * percentiles[50]) or percentiles[100] or 1.0


def build_deviation_view(deviation: Deviation, surface_points: Floats) -> tuple[ReportView, Histogram]:
    """`surface_points` is a sample of the source without outliers, and bounds the view."""
    limit, tolerance = select_color_limit(deviation), deviation.tolerance
    colormap = Colormap(DIVERGING, -limit, limit, "deviation")
    point_count = len(deviation.distances)
    indices = np.random.default_rng(0).choice(point_count, min(point_count, MAX_DISPLAY_POINT_COUNT), replace=False)
    if tolerance:
        exceeding = np.flatnonzero(abs(deviation.distances) > tolerance)
        indices = np.union1d(indices, exceeding[np.argsort(abs(deviation.distances[exceeding]))[-WORST_POINT_COUNT:]])
    points, distances = deviation.source.points[indices], deviation.distances[indices]
    margin = BOUNDS_MARGIN_RATIO * np.ptp(surface_points, axis=0).max()
    is_in_bounds = ((points >= surface_points.min(0) - margin) & (points <= surface_points.max(0) + margin)).all(axis=1)
    is_measured, unmeasured_points = is_in_bounds & np.isfinite(distances), points[is_in_bounds & np.isnan(distances)]
    reference_from_source = deviation.reference_from_source
    layers = [
        Layer("measured", points[is_measured], distances[is_measured], colormap, reference_from_source),
        Layer(
            "not measured", unmeasured_points, np.ones(len(unmeasured_points)), Colormap(GRAY), reference_from_source
        ),
    ]
    caption = "The aligned source, by its distance from the reference's surface: red outside or above, blue inside."
    view = ReportView("Deviation", caption, [layer for layer in layers if len(layer.points)])

    counts, edges = np.histogram(deviation.measured.clip(-limit, limit), BIN_COUNT, (-limit, limit))
    thresholds = [-tolerance, tolerance] if tolerance else []
    caption = f"{len(deviation.measured):,} points. The end bins include all larger distances."
    return view, Histogram(
        edges, counts, colormap, thresholds, caption + " Lines mark the tolerance." * bool(tolerance)
    )
