"""Rendering of a report as a self-contained HTML file that draws with Plotly."""

import json
from base64 import b64encode
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
from plotly.offline import get_plotlyjs

from pcreg.arrays import Floats
from pcreg.geometry.transforms import make_transform
from pcreg.reports.model import STATUS_COLORS, Histogram, Layer, Report, ReportView
from pcreg.text import escape_unprintable


def render_report(report: Report) -> bytes:
    arrays = ArrayTable()
    views = [serialize_view(view, arrays) for view in report.views]
    data = {
        "views": views,
        "arrays": arrays.encoded_arrays,
        "cameraFromWorld": report.camera_from_world.tolist(),
        "histogram": report.histogram and serialize_histogram(report.histogram),
    }
    matrix = [] if report.reference_from_source is None else report.reference_from_source.tolist()
    resources = files("pcreg.reports")
    document = Template((resources / "html_report.html").read_text("utf-8")).substitute(
        title=escape(escape_unprintable(report.title)),
        headline=escape(escape_unprintable(report.headline)),
        status_color=STATUS_COLORS[report.status],
        summary="".join(f"<dt>{escape(label)}</dt><dd>{escape(text)}</dd>" for label, text in report.summary_rows),
        matrix="\n".join(" ".join(map(repr, row)) for row in matrix),
        data=json.dumps(data, allow_nan=False).replace("<", "\\u003c"),
        plotly=get_plotlyjs(),
        script=(resources / "html_report.js").read_text("utf-8"),
    )
    return document.encode()


class ArrayTable:
    """Deduplicated arrays, encoded as little-endian float32 in base64."""

    def __init__(self) -> None:
        self._indices: dict[str, int] = {}

    def add_array(self, array: Floats) -> int:
        """Return the array's index in `encoded_arrays`."""
        return self._indices.setdefault(b64encode(array.astype("<f4").tobytes()).decode(), len(self._indices))

    @property
    def encoded_arrays(self) -> list[str]:
        return list(self._indices)


def serialize_view(view: ReportView, arrays: ArrayTable) -> dict[str, Any]:
    """WebGL has only float32, so each view is normalized to coordinates from -1 to 1."""
    center, radius = view.compute_bounding_sphere()
    view_from_world = np.column_stack([np.eye(3), -center]) / radius
    layers = [serialize_layer(layer, view_from_world, arrays) for layer in view.layers]
    return {"title": view.title, "step": view.step, "caption": view.caption, "layers": layers}


def serialize_layer(layer: Layer, view_from_world: Floats, arrays: ArrayTable) -> dict[str, Any]:
    centroid, extent = layer.points.mean(0), np.ptp(layer.points, axis=0).max() or 1.0
    layer_from_stored = make_transform(extent * np.eye(3), centroid)
    return {
        "name": layer.name,
        "kind": layer.kind,
        "pointsIndex": arrays.add_array((layer.points - centroid) / extent),
        "valuesIndex": arrays.add_array(layer.values),
        "viewFromStored": (view_from_world @ layer.world_from_layer @ layer_from_stored).tolist(),
        "colormap": layer.colormap._asdict(),
    }


def serialize_histogram(histogram: Histogram) -> dict[str, Any]:
    return {
        "centers": histogram.bin_centers.tolist(),
        "counts": histogram.counts.tolist(),
        "colors": [f"#{bytes(rgb).hex()}" for rgb in (255 * histogram.bin_colors).round().astype(np.uint8)],
        "thresholds": histogram.thresholds,
        "caption": histogram.caption,
    }
