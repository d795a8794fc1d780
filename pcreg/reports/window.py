"""Display of a report's views in Open3D's viewer."""

import os
import sys
from itertools import cycle
from typing import Any

import numpy as np

from pcreg.arrays import Floats
from pcreg.errors import OptionError
from pcreg.extras import require_extra
from pcreg.reports.model import Layer, Report
from pcreg.text import escape_unprintable

WINDOW_WIDTH, WINDOW_HEIGHT = 1280, 800  # pixels
MARKER_RADIUS = 0.01  # relative to the view's bounding sphere
ZOOM = 0.8  # the value for Open3D's set_zoom at which the view fills the window
VIEWER_ERROR = "the viewer cannot open a window here: {}; a report (.html or .png) needs none"


def check_viewer() -> None:
    """Raise an error if there is no display or no Open3D, so that callers can fail before the computation."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise OptionError(VIEWER_ERROR.format("there is no display"))
    require_extra("open3d", "the viewer")


def open_window(report: Report) -> None:
    """Show the first view, and the next at each press of the space bar. Returns when the window is closed."""
    check_viewer()
    import open3d

    views = cycle(report.views)

    def show_next_view(viewer: Any, *, reset_bounds: bool = False) -> bool:
        view = next(views)
        center, radius = view.compute_bounding_sphere()
        viewer.clear_geometries()
        for layer in view.layers:
            viewer.add_geometry(make_open3d_geometry(layer, center, radius), reset_bounding_box=reset_bounds)
        return True

    # Open3D prints its warnings on stdout, which may be a pipe for JSON.
    with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
        viewer = open3d.visualization.VisualizerWithKeyCallback()
        titles = ", ".join(dict.fromkeys(view.title for view in report.views))
        window_title = f"{escape_unprintable(report.title)} (Space: {titles}. Q: close)"
        if not viewer.create_window(window_title, WINDOW_WIDTH, WINDOW_HEIGHT):
            raise OptionError(VIEWER_ERROR.format("the display is unreachable, or has no OpenGL"))
        try:
            show_next_view(viewer, reset_bounds=True)
            viewer.register_key_callback(ord(" "), show_next_view)
            viewer.get_render_option().point_size = 3
            control = viewer.get_view_control()
            control.set_front(report.camera_from_world[2])
            control.set_up(report.camera_from_world[1])
            control.set_lookat(np.zeros(3))
            control.set_zoom(ZOOM)
            viewer.run()
        finally:
            viewer.destroy_window()


def make_open3d_geometry(layer: Layer, center: Floats, radius: float) -> Any:
    from open3d import geometry, utility

    points, colors = (layer.world_points - center) / radius, layer.colormap.map_values(layer.values)
    if layer.kind == "lines":
        line_indices = utility.Vector2iVector(np.arange(len(points), dtype=np.int32).reshape(-1, 2))
        return geometry.LineSet(utility.Vector3dVector(points), line_indices).paint_uniform_color(colors[0])
    if layer.kind == "cloud":
        cloud = geometry.PointCloud(utility.Vector3dVector(points))
        cloud.colors = utility.Vector3dVector(colors)
        return cloud
    # The viewer has one size for all points, so markers are small meshes.
    icosahedron = geometry.TriangleMesh.create_icosahedron(MARKER_RADIUS / 2)
    vertices, triangles = np.asarray(icosahedron.vertices), np.asarray(icosahedron.triangles)
    triangles = (triangles + len(vertices) * np.arange(len(points), dtype=np.int32)[:, None, None]).reshape(-1, 3)
    markers = geometry.TriangleMesh(
        utility.Vector3dVector((points[:, None] + vertices).reshape(-1, 3)), utility.Vector3iVector(triangles)
    )
    markers.vertex_colors = utility.Vector3dVector(colors.repeat(len(vertices), axis=0))
    return markers
