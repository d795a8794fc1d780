"""Binary glTF, through trimesh. Every instance of every mesh is concatenated in world coordinates."""

import io
import json
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from pcreg.file_errors import FormatError, check_complete, wrap_library_errors
from pcreg.formats.fields import COLOR, XYZ, concatenate_fields, make_named_fields
from pcreg.formats.polygons import NO_POLYGONS, Polygons
from pcreg.formats.scan import FileData
from pcreg.geometry.transforms import transform_points

HEADER = struct.Struct("<4s4xII4x")  # the signature, the file's size, and the size of the JSON that follows
# trimesh ignores these, although they change the geometry even if a file does not list them as required.
GEOMETRY_EXTENSIONS = re.compile(r"(?i).*(?:instancing|quantiz|_rtc|visibility|splat).*")
# These may be required without affecting the geometry.
APPEARANCE_EXTENSIONS = re.compile(r"(?i).*(?:material|texture|light|technique|xmp).*")
ATTRIBUTE_DESCRIPTIONS = {"NORMAL": "normals", "TANGENT": "tangents", "TEXCOORD_0": "texture coordinates"}
LINE_MODES = (1, 2, 3)


def read_file(path: Path) -> FileData:
    data = path.read_bytes()
    with wrap_library_errors("a GLB file"):
        signature, size, json_size = HEADER.unpack_from(data)
        if signature != b"glTF":
            raise FormatError("is not a GLB file: it does not start with glTF")
        check_complete(len(data), size, "bytes")
        document = json.loads(data[HEADER.size : HEADER.size + json_size])
        if feature := next(_find_unsupported_features(document), None):
            raise FormatError(f"uses {feature}, which pcreg cannot decode; export it without")
        # Given a stream and no path, trimesh opens no other file that this one may name.
        scene = trimesh.load_scene(io.BytesIO(data), "glb", process=False, skip_materials=True)
        instances, triangles, vertex_count = [], [NO_POLYGONS.triangulate()], 0
        for node in sorted(scene.graph.nodes_geometry, key=str):
            world_from_node, name = scene.graph[node]
            geometry = scene.geometry[name]
            points = transform_points(world_from_node, np.asarray(geometry.vertices))
            instances.append(make_named_fields(XYZ, points) | _read_colors(geometry))
            if isinstance(geometry, trimesh.Trimesh):
                faces = np.asarray(geometry.faces)
                Polygons.from_triangles(faces).validate_indices(len(points))
                triangles.append(vertex_count + (faces[:, ::-1] if np.linalg.det(world_from_node) < 0 else faces))
            vertex_count += len(points)
        fields, partial_fields = concatenate_fields(instances)
        extra_elements = partial_fields + _list_extra_elements(document)
    return FileData(fields, Polygons.from_triangles(np.concatenate(triangles)), extra_elements)


def _find_unsupported_features(document: dict[str, Any]) -> Iterator[str]:
    """Yield the features of `document` that determine its geometry and that trimesh ignores."""
    nodes, meshes = document.get("nodes", []), document.get("meshes", [])
    yield from (name for name in document.get("extensionsRequired", ()) if not APPEARANCE_EXTENSIONS.fullmatch(name))
    extensions = [*document.get("extensionsUsed", ()), *(name for node in nodes for name in node.get("extensions", ()))]
    yield from filter(GEOMETRY_EXTENSIONS.fullmatch, extensions)
    if any(not buffer.get("uri", "data:").startswith("data:") for buffer in document.get("buffers", ())):
        yield "an external buffer"
    for primitive in _list_primitives(document):
        indices = [primitive.get("indices"), *map(primitive["attributes"].get, ("POSITION", "COLOR_0"))]
        for accessor in (document["accessors"][index] for index in indices if index is not None):
            if "sparse" in accessor:
                yield "a sparse accessor"
            if "bufferView" not in accessor:
                yield "compressed or missing vertex data"
    for node in (node for node in nodes if "mesh" in node):
        if "skin" in node:
            yield "a skinned mesh"
        if "camera" in node:
            yield "a node that is both a mesh and a camera"
        if any(node.get("weights", meshes[node["mesh"]].get("weights", ()))):
            yield "morph targets with nonzero weights"


def _list_primitives(document: dict[str, Any]) -> list[dict[str, Any]]:
    return [primitive for mesh in document.get("meshes", ()) for primitive in mesh["primitives"]]


def _list_extra_elements(document: dict[str, Any]) -> list[str]:
    names = [name for name in ("materials", "textures", "animations", "cameras") if document.get(name)]
    if len(document.get("scenes", ())) > 1:
        names.append("all scenes but the default")
    for primitive in _list_primitives(document):
        attributes = [name for name in primitive["attributes"] if name not in ("POSITION", "COLOR_0")]
        names += [ATTRIBUTE_DESCRIPTIONS.get(name, name) for name in attributes]
        if primitive.get("targets"):
            names.append("morph targets")
        if primitive.get("mode") in LINE_MODES:
            names.append("lines")
    return list(dict.fromkeys(names))


def _read_colors(geometry: Any) -> dict[str, Any]:
    visual = getattr(geometry, "visual", None)
    if visual is None or visual.kind != "vertex" or len(visual.vertex_colors) != len(geometry.vertices):
        return {}
    colors = np.asarray(visual.vertex_colors)
    is_opaque = (colors[:, 3:] == 255).all()
    return make_named_fields(COLOR, colors[:, :3]) | ({} if is_opaque else {"alpha": colors[:, 3]})
