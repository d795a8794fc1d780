"""Views of RPM-Net's inlier weights after each iteration."""

import math

import numpy as np

from pcreg.registration.result import Inliers
from pcreg.reports.model import SEQUENTIAL, Colormap, Layer, ReportView

MAX_POINT_COUNT, MAX_ITERATION_COUNT = 4096, 16  # displayed: at most 0.9 MB of an HTML report
WEIGHT_COLORMAP = Colormap(SEQUENTIAL, 0, 1, "inlier weight")


def build_inlier_views(inliers: Inliers) -> list[ReportView]:
    """Return one view for each of up to MAX_ITERATION_COUNT evenly spaced iterations."""
    source_stride = math.ceil(len(inliers.source_points) / MAX_POINT_COUNT)
    reference_stride = math.ceil(len(inliers.reference_points) / MAX_POINT_COUNT)
    source, reference = inliers.source_points[::source_stride], inliers.reference_points[::reference_stride]
    iteration_count, views = len(inliers.transforms), []
    for index in np.linspace(0, iteration_count - 1, min(iteration_count, MAX_ITERATION_COUNT)).round().astype(int):
        source_weights, reference_weights = inliers.source_weights[index], inliers.reference_weights[index]
        caption = (
            f"RPM-Net's pose after iteration {index + 1}. A point with a low weight has no correspondence. "
            f"Mean weight: {source_weights.mean():.2f} in the source, {reference_weights.mean():.2f} in the reference."
        )
        layers = [
            Layer("source", source, source_weights[::source_stride], WEIGHT_COLORMAP, inliers.transforms[index]),
            Layer("reference", reference, reference_weights[::reference_stride], WEIGHT_COLORMAP),
        ]
        views.append(ReportView("Inlier weights", caption, layers, step=str(index + 1)))
    return views
