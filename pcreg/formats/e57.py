"""E57, through pye57. Its scans are transformed to world coordinates and concatenated."""

from pathlib import Path
from typing import Any

import numpy as np
import pye57
from numpy.typing import NDArray
from pye57 import libe57
from pye57.utils import convert_spherical_to_cartesian, get_node

from pcreg.arrays import Floats
from pcreg.file_errors import FormatError, check_complete, wrap_library_errors
from pcreg.formats.colors import narrow_colors, normalize_colors
from pcreg.formats.crs import CoordinateFrame, Crs
from pcreg.formats.fields import (
    COLOR,
    NORMAL,
    XYZ,
    concatenate_fields,
    make_named_fields,
    narrow_to_integers,
    stack_fields,
)
from pcreg.formats.scan import FileData
from pcreg.formats.vector_fields import transform_vector_fields
from pcreg.geometry.quaternions import convert_quaternion
from pcreg.geometry.transforms import make_transform

CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
E57_COLOR = ("colorRed", "colorGreen", "colorBlue")
NORMAL_NAMES = dict(zip(("nor:normalX", "nor:normalY", "nor:normalZ"), NORMAL, strict=True))
NUMERIC_NODES = (libe57.IntegerNode, libe57.ScaledIntegerNode, libe57.FloatNode)
FILE_SIZE_OFFSET = 16
MAX_COLOR_LIMIT = 65_535  # an integer field with a larger maximum has the type's default bounds


def read_file(path: Path) -> FileData:
    with path.open("rb") as stream:
        header_bytes = stream.read(FILE_SIZE_OFFSET + 8)
    if not header_bytes.startswith(b"ASTM-E57"):
        raise FormatError("is not an E57 file: it does not start with ASTM-E57")
    check_complete(path.stat().st_size, int.from_bytes(header_bytes[FILE_SIZE_OFFSET:], "little"), "bytes")
    with wrap_library_errors("an E57 file"), pye57.E57(str(path)) as file:
        headers = [header for index in range(file.scan_count) if (header := file.get_header(index)).point_count]
        fields, extra_elements = concatenate_fields([_read_scan(file, header) for header in headers])
        extra_elements += dict.fromkeys(
            name
            for header in headers
            for name, node in _get_prototype(header).items()
            if not isinstance(node, NUMERIC_NODES)
        )
        if invalid_count := sum(header.point_count for header in headers) - len(fields["x"]):
            extra_elements.append(f"{invalid_count:,} invalid points")
        if file.root.isDefined("images2D") and len(file.root["images2D"]):
            extra_elements.append("images")
        if len(headers) > 1:
            extra_elements.append("the division into scans")
        definition = (
            file.root["coordinateMetadata"].value().strip() if file.root.isDefined("coordinateMetadata") else ""
        )
    return FileData(
        narrow_colors(fields),
        extra_elements=extra_elements,
        frame=CoordinateFrame(Crs(definition) if definition else None),
    )


def _read_scan(file: Any, header: Any) -> dict[str, Any]:
    """Read one scan. pye57's `read_scan` truncates colors to bytes and skips normals and extension fields."""
    stored = _read_records(file, header)
    system = "cartesian" if CARTESIAN[0] in stored else "spherical"
    if system == "cartesian":
        scan_points = stack_fields(stored, CARTESIAN)
    else:
        scan_points = convert_spherical_to_cartesian(stack_fields(stored, SPHERICAL))
    colors = (
        _normalize_colors(header, [stored.pop(name) for name in E57_COLOR]) if set(E57_COLOR) <= set(stored) else []
    )
    attributes = {
        NORMAL_NAMES.get(name, name): column
        for name, column in stored.items()
        if not name.startswith(("cartesian", "spherical"))
    }
    fields = make_named_fields(XYZ, scan_points) | attributes
    world_from_scan = _read_pose(header.node)
    geometry = transform_vector_fields(fields, world_from_scan, world_from_scan[:3, :3])
    fields = geometry | dict(zip(COLOR, colors, strict=False))
    fields |= {name: narrow_to_integers(column) for name, column in attributes.items() if name not in fields}
    is_valid = stored.get(f"{system}InvalidState", np.zeros(len(scan_points))) == 0
    return fields if is_valid.all() else {name: column[is_valid] for name, column in fields.items()}


def _get_prototype(header: Any) -> dict[str, Any]:
    prototype = libe57.StructureNode(header.points.prototype())
    return {name: get_node(prototype, name) for name in header.point_fields}


def _read_records(file: Any, header: Any) -> dict[str, NDArray[Any]]:
    """Read the numeric fields. Integers need np.longlong: pye57 fills an np.int64 buffer as if it were int32."""
    fields = {
        name: np.empty(header.point_count, np.longlong if isinstance(node, libe57.IntegerNode) else np.float64)
        for name, node in _get_prototype(header).items()
        if isinstance(node, NUMERIC_NODES)
    }
    buffers = libe57.VectorSourceDestBuffer()
    for name, column in fields.items():
        buffers.append(libe57.SourceDestBuffer(file.image_file, name, column, len(column), True, True))
    reader = header.points.reader(buffers)
    try:
        check_complete(reader.read(), header.point_count, "points")
    finally:
        reader.close()
    return fields


def _read_pose(scan_node: Any) -> Floats:
    """Return world_from_scan. The components are read by name, since their order in the file is arbitrary."""
    quaternion, translation = np.array([1.0, 0, 0, 0]), np.zeros(3)
    if scan_node.isDefined("pose/rotation"):
        quaternion = np.array([_read_number(scan_node, f"pose/rotation/{name}") for name in "wxyz"])
        if not np.linalg.norm(quaternion) > 0:
            raise FormatError("has a scan whose pose is not a rotation: its quaternion is zero or not finite")
    if scan_node.isDefined("pose/translation"):
        translation = np.array([_read_number(scan_node, f"pose/translation/{name}") for name in XYZ])
    return make_transform(convert_quaternion(quaternion), translation)


def _read_number(parent: Any, path: str) -> float:
    node = get_node(parent, path)
    return float(node.scaledValue() if isinstance(node, libe57.ScaledIntegerNode) else node.value())


def _normalize_colors(header: Any, channels: list[NDArray[Any]]) -> list[Floats]:
    """Scale `channels` to [0, 1] by their declared limits, or by inference if those are absent or contradicted."""
    normalized = []
    for name, channel in zip(E57_COLOR, channels, strict=True):
        low, high = _read_color_limits(header, name)
        if not (low < high and low <= channel.min() and channel.max() <= high):
            return normalize_colors(channels)
        normalized.append((channel - low) / (high - low))
    return normalized


def _read_color_limits(header: Any, name: str) -> tuple[float, float]:
    """Return the range of a channel from colorLimits, else from the prototype, else (0, 0)."""
    paths = f"colorLimits/{name}Minimum", f"colorLimits/{name}Maximum"
    if all(map(header.node.isDefined, paths)):
        return _read_number(header.node, paths[0]), _read_number(header.node, paths[1])
    node = _get_prototype(header)[name]
    if isinstance(node, libe57.IntegerNode) and node.maximum() <= MAX_COLOR_LIMIT:
        return max(node.minimum(), 0), node.maximum()
    return 0, 0
