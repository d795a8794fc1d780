"""The data model of a report, independent of the renderer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.geometry.transforms import transform_points
from pcreg.reports.summary import SummaryRows

# Orange and blue remain distinguishable with color vision deficiency.
ORANGE, BLUE, GRAY = ("#9a5200", "#ffb13d"), ("#16437c", "#5aa5f5"), ("#6b7177", "#d5d8dc")
DIVERGING = ("#1b3f9b", "#6fb1e3", "#b9d9b0", "#f2a25c", "#b3141f")
SEQUENTIAL = ("#30115c", "#3b528b", "#21918c", "#5ec962", "#f0dc1a")
STATUS_COLORS = {"aligned": "#137333", "ambiguous": "#a15c00", "failed": "#c5221f", "": "#202124"}


class Colormap(NamedTuple):
    """Two or more colors, evenly spaced from `minimum` to `maximum`. With a `label`, it gets a color bar."""

    colors: Sequence[str]
    minimum: float = 0.0
    maximum: float = 1.0
    label: str = ""

    def map_values(self, values: Floats) -> Floats:
        """Return (n, 3) RGB colors from 0 to 1."""
        stops = np.linspace(self.minimum, self.maximum, len(self.colors))
        channels = np.array([list(bytes.fromhex(color[1:])) for color in self.colors]).T / 255
        return np.column_stack([np.interp(values, stops, channel) for channel in channels])


@dataclass(frozen=True, eq=False)
class Layer:
    """Colored points with a transform. An HTML report stores an array once if several layers share it."""

    name: str
    points: Floats  # (n, 3); for lines, consecutive pairs are the endpoints of a segment
    values: Floats  # (n,) inputs of the colormap; lines use its last color
    colormap: Colormap
    world_from_layer: Floats = field(default_factory=lambda: np.eye(4))
    kind: Literal["cloud", "markers", "lines"] = "cloud"

    @property
    def world_points(self) -> Floats:
        return transform_points(self.world_from_layer, self.points)


class ReportView(NamedTuple):
    """One 3D scene. Views with the same title are steps of one series."""

    title: str
    caption: str
    layers: Sequence[Layer]
    step: str = ""

    def compute_bounding_sphere(self) -> tuple[Floats, float]:
        """Return the center and radius of a sphere that contains every layer."""
        points = np.concatenate([layer.world_points for layer in self.layers])
        center = (points.min(0) + points.max(0)) / 2
        return center, float(np.linalg.norm(points - center, axis=1).max()) or 1.0


class Histogram(NamedTuple):
    edges: Floats  # (k + 1,)
    counts: Indices  # (k,)
    colormap: Colormap
    thresholds: Sequence[float]  # drawn as vertical lines
    caption: str

    @property
    def bin_centers(self) -> Floats:
        return (self.edges[:-1] + self.edges[1:]) / 2

    @property
    def bin_colors(self) -> Floats:
        return self.colormap.map_values(self.bin_centers)


class Report(NamedTuple):
    title: str
    headline: str
    status: str  # a key of STATUS_COLORS
    summary_rows: SummaryRows
    camera_from_world: Floats  # 3x3 rotation: its rows point right, up, and toward the camera
    views: Sequence[ReportView]
    histogram: Histogram | None = None
    reference_from_source: Floats | None = None
