"""Rendering of a report as a PNG image with Matplotlib, which needs no display."""

import io
import math
import textwrap
import warnings
from itertools import groupby
from threading import Lock

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pcreg.arrays import Floats
from pcreg.reports.model import STATUS_COLORS, Histogram, Report, ReportView
from pcreg.reports.summary import ALTERNATIVE_LABEL
from pcreg.text import escape_unprintable

COLUMN_COUNT = 3
PANEL_WIDTH, PANEL_HEIGHT, HEADER_HEIGHT = 5.4, 4.6, 0.8  # inches
DOTS_PER_INCH = 100
MAX_STEP_COUNT = 3  # of one series: the first, middle and last
TOTAL_CLOUD_AREA, MAX_POINT_AREA, MARKER_AREA = 70_000, 12, 22  # in square typographic points
CAPTION_WIDTH, HEADLINE_WIDTH, SUMMARY_WIDTH = 76, 135, 46  # characters per line
STYLE = {"text.parse_math": False}  # a $ in a file name is literal text

_RENDER_LOCK = Lock()  # Matplotlib's rcParams are process-wide


def render_report(report: Report) -> bytes:
    views = []
    for _, group in groupby(report.views, lambda view: view.title):
        series = list(group)
        views += [series[index] for index in np.unique(np.linspace(0, len(series) - 1, MAX_STEP_COUNT).astype(int))]
    row_count = math.ceil((1 + len(views) + bool(report.histogram)) / COLUMN_COUNT)
    title_lines = textwrap.wrap(escape_unprintable(report.title), HEADLINE_WIDTH)
    title_lines += textwrap.wrap(report.headline, HEADLINE_WIDTH)
    with _RENDER_LOCK, style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        size = COLUMN_COUNT * PANEL_WIDTH, row_count * PANEL_HEIGHT + HEADER_HEIGHT
        figure, color = Figure(size, DOTS_PER_INCH, layout="constrained"), STATUS_COLORS[report.status]
        figure.suptitle("\n".join(title_lines), x=0.005, ha="left", size=14, weight="bold", color=color)
        panels = iter(figure.subplots(row_count, COLUMN_COUNT).flat)
        draw_summary(next(panels), report)
        for view in views:
            draw_view(next(panels), view, report.camera_from_world)
        if report.histogram:
            draw_histogram(next(panels), report.histogram)
        for unused_panel in panels:
            unused_panel.set_axis_off()
        figure.savefig(stream := io.BytesIO(), format="png")
    return stream.getvalue()


def draw_summary(panel: Axes, report: Report) -> None:
    indent = max(len(label) for label, _ in report.summary_rows) + 2
    lines = [
        textwrap.fill(text, indent + SUMMARY_WIDTH, initial_indent=label.ljust(indent), subsequent_indent=" " * indent)
        for label, text in report.summary_rows
        if label != ALTERNATIVE_LABEL  # alternative poses have their own panels
    ]
    panel.text(0, 1, "\n".join(lines), va="top", family="monospace", size=10, linespacing=1.5, in_layout=False)
    panel.set_axis_off()


def label_panel(panel: Axes, title: str, caption: str) -> None:
    panel.set_title(title, loc="left", weight="bold")
    panel.set_xlabel(textwrap.fill(caption, CAPTION_WIDTH), loc="left", size=9, ma="left")


def draw_view(panel: Axes, view: ReportView, camera_from_world: Floats) -> None:
    center, radius = view.compute_bounding_sphere()
    point_area = min(TOTAL_CLOUD_AREA / max(len(layer.points) for layer in view.layers), MAX_POINT_AREA)
    scatter_parts = []
    for layer in view.layers:
        camera_points = (layer.world_points - center) / radius @ camera_from_world.T
        if layer.kind == "lines":
            segments = list(camera_points[:, :2].reshape(-1, 2, 2))
            panel.add_collection(LineCollection(segments, colors=layer.colormap.colors[-1], linewidths=0.8))
            continue
        camera_points[:, 2] += 2 * (layer.kind == "markers")  # in front of every cloud
        layer_areas = np.full(len(camera_points), MARKER_AREA if layer.kind == "markers" else point_area)
        scatter_parts.append((camera_points, layer.colormap.map_values(layer.values), layer_areas))
    points, colors, areas = map(np.concatenate, zip(*scatter_parts, strict=True))
    depth_order = points[:, 2].argsort()  # back to front
    x, y, _ = points[depth_order].T
    panel.scatter(x, y, areas[depth_order], colors[depth_order], linewidths=0)
    panel.set_aspect("equal", "datalim")
    panel.set(xticks=[], yticks=[], frame_on=False)
    label_panel(panel, f"{view.title} {view.step}", view.caption)

    if handles := [
        Patch(color=layer.colormap.colors[-1], label=layer.name) for layer in view.layers if not layer.colormap.label
    ]:
        panel.legend(handles=handles, loc="upper left", fontsize=8, ncols=3, frameon=False)
    for color_stops, minimum, maximum, label in {layer.colormap for layer in view.layers if layer.colormap.label}:
        mappable = ScalarMappable(Normalize(minimum, maximum), LinearSegmentedColormap.from_list("", color_stops))
        panel.figure.colorbar(mappable, panel.inset_axes((1, 0.15, 0.03, 0.7)), label=label)


def draw_histogram(panel: Axes, histogram: Histogram) -> None:
    bin_widths = np.diff(histogram.edges)
    panel.bar(histogram.bin_centers, histogram.counts, bin_widths, color=histogram.bin_colors, edgecolor="gray", lw=0.3)
    for threshold in histogram.thresholds:
        panel.axvline(threshold, color="black", linestyle="--", linewidth=1)
    panel.locator_params("x", nbins=5)
    label_panel(panel, "Histogram of the deviation", histogram.caption)
