"""Small files of every format that hold the same points, encoded without pcreg."""

import csv
import io
import json
import shutil
import struct
import subprocess
from pathlib import Path

import laspy
import numpy as np
import plyfile
import pye57
import pypcd4
import pytest
import trimesh

from pcreg.formats import read_scan, write_transformed_scan
from pcreg.geometry.transforms import make_transform, sample_random_rotation

_rng = np.random.default_rng(0)
POINTS = _rng.uniform(-4, 4, (12, 3)).round(3)
NORMALS = POINTS / np.linalg.norm(POINTS, axis=1, keepdims=True)
COLORS = _rng.integers(0, 256, (12, 3), np.uint8)
LABELS = np.arange(12, dtype=np.int16) - 5
TRIANGLES = np.arange(12).reshape(4, 3)
POLYGONS = [[0, 1, 2], [3, 4, 5, 6], [7, 8, 9, 10, 11]]
TRANSFORM = make_transform(sample_random_rotation(_rng), np.array([1.0, -2.0, 3.0]))
UTM_FROM_SCAN = make_transform(TRANSFORM[:3, :3], np.array([500_000.0, 5_400_000.0, 300.0]))


def format_lines(template, *tables):
    return "".join(template.format(*(v for part in row for v in np.ravel(part))) for row in zip(*tables, strict=True))


def make_vertex_records():
    layout = [(name, "f4") for name in ("x", "y", "z", "nx", "ny", "nz")]
    layout += [("red", "u1"), ("green", "u1"), ("blue", "u1"), ("label", "i2")]
    return np.rec.fromarrays([*POINTS.T, *NORMALS.T, *COLORS.T, LABELS], layout)


def encode_ply(polygons=POLYGONS, vertices=None, **options):
    faces = np.array([(np.array(face), 7) for face in polygons], [("vertex_indices", "O"), ("part", "u1")])
    elements = {"vertex": make_vertex_records() if vertices is None else vertices, "face": faces}
    stream = io.BytesIO()
    ply_elements = [plyfile.PlyElement.describe(rows, name) for name, rows in elements.items()]
    plyfile.PlyData(ply_elements, comments=["100% made up"], **options).write(stream)
    return stream.getvalue()


def encode_obj():
    faces = "".join("f " + " ".join(f"{i + 1}/1/{i + 1}" for i in face) + "\n" for face in POLYGONS)
    vertices = format_lines("v {} {} {}\nvn {} {} {}\n", POINTS, NORMALS)
    return f"# 100% made up\n{vertices}vt 0.5 0.25\nusemtl stone\n{faces}".encode()


def encode_ascii_stl():
    facet = "facet normal 0 0 1\nouter loop\n" + "vertex {} {} {}\n" * 3 + "endloop\nendfacet\n"
    return f"solid part\n{format_lines(facet, POINTS[TRIANGLES])}endsolid part\n".encode()


def encode_binary_stl():
    facets = b"".join(struct.pack("<12fH", 0, 0, 1, *corners.ravel(), 9) for corners in POINTS[TRIANGLES])
    return b"solid part".ljust(80) + struct.pack("<I", 4) + facets


def encode_off():
    vertices = format_lines("{} {} {} {} {} {}\n", POINTS, NORMALS)
    return ("NOFF\n12 4 0\n" + vertices + format_lines("3 {} {} {}\n", TRIANGLES)).encode()


def encode_pcd(encoding):
    names = ("x", "y", "z", "normal_x", "normal_y", "normal_z", "label")
    cloud = pypcd4.PointCloud.from_points([*POINTS.T, *NORMALS.T, LABELS], names, [np.float32] * 6 + [np.int16])
    if encoding == "binary_compressed":  # pypcd4 falls back to binary for incompressible data
        names, zeros = (*names, "a", "b"), np.zeros(12)
        cloud = pypcd4.PointCloud.from_points(
            [*cloud.numpy().T, zeros, zeros], names, [*cloud.types, np.float64, np.float64]
        )
    stream = io.BytesIO()
    cloud.save(stream, pypcd4.Encoding(encoding))
    assert f"DATA {encoding}\n".encode() in stream.getvalue()
    return stream.getvalue()


def encode_las(compress=False, wkt=None):
    header = laspy.LasHeader(version="1.4", point_format=7)
    header.scales = np.full(3, 1e-5)
    header.add_extra_dims([laspy.ExtraBytesParams("label", "i2")])
    if wkt:
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(wkt))
    data, stream = laspy.LasData(header), io.BytesIO()
    data.x, data.y, data.z = POINTS.T
    data.label, data.classification, data.red = LABELS, COLORS[:, 1] % 32, COLORS[:, 0]
    data.write(stream, do_compress=compress)
    return stream.getvalue()


def encode_las_points(version, point_format, records=(), extra_dimensions=(), wkt_bit=False, **values):
    """POINTS as LAS, with the VLRs `records` and with `values` by dimension name."""
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.scales = np.full(3, 1e-3)
    header.add_extra_dims(list(extra_dimensions))
    header.vlrs.extend(records)
    header.global_encoding.wkt = wkt_bit
    data, stream = laspy.LasData(header), io.BytesIO()
    data.x, data.y, data.z = POINTS.T
    for name, column in values.items():
        data[name] = column
    data.write(stream)
    return stream.getvalue()


def encode_pcd_text(fields, sizes, types, rows, counts=None, viewpoint="0 0 0 1 0 0 0"):
    point_count, counts = rows.count("\n"), counts or " ".join("1" for _ in sizes.split())
    return (
        f"VERSION 0.7\nFIELDS {fields}\nSIZE {sizes}\nTYPE {types}\nCOUNT {counts}\n"
        f"WIDTH {point_count}\nHEIGHT 1\nVIEWPOINT {viewpoint}\nPOINTS {point_count}\nDATA ascii\n{rows}"
    )


def make_records(names, table, dtype="f4"):
    """POINTS as x, y, z records, followed by the columns of `table` as `names`."""
    dtypes = [(name, "f4") for name in "xyz"] + [(name, dtype) for name in names]
    return np.rec.fromarrays([*POINTS.T, *np.transpose(table)], dtypes)


def write_e57_scans(path, *scans, crs=""):
    """Write scans of POINTS. Each is ({name: (values, integer limits or None)}, nested dictionaries of metadata)."""
    libe57 = pye57.libe57
    file = libe57.ImageFile(str(path), "w")
    file.extensionsAdd("", libe57.E57_V1_0_URI)
    file.extensionsAdd("nor", "http://www.libe57.org/E57_NOR_surface_normals.txt")

    def make_node(value):
        if not isinstance(value, dict):
            return libe57.FloatNode(file, float(value))
        node = libe57.StructureNode(file)
        for name, child in value.items():
            node.set(name, make_node(child))
        return node

    file.root().set("coordinateMetadata", libe57.StringNode(file, crs))
    file.root().set("data3D", data3d := libe57.VectorNode(file, True))
    for extra_columns, metadata in scans:
        columns = {
            f"cartesian{axis}": (values, None) for axis, values in zip("XYZ", POINTS.T, strict=True)
        } | extra_columns
        prototype, buffers, arrays = libe57.StructureNode(file), libe57.VectorSourceDestBuffer(), []
        for name, (values, limits) in columns.items():
            prototype.set(name, libe57.IntegerNode(file, limits[0], *limits) if limits else libe57.FloatNode(file))
            arrays.append(np.full(len(POINTS), values, np.longlong if limits else np.float64))
            buffers.append(libe57.SourceDestBuffer(file, name, arrays[-1], len(POINTS), True, True))
        scan = make_node(metadata)
        scan.set("points", points := libe57.CompressedVectorNode(file, prototype, libe57.VectorNode(file, True)))
        data3d.append(scan)
        writer = points.writer(buffers)
        writer.write(len(POINTS))
        writer.close()
    file.close()
    return path


def read_with_open3d(path):
    open3d = pytest.importorskip("open3d", exc_type=ImportError)
    return open3d.io.read_point_cloud(str(path))


def read_with_pdal(path):
    """Return PDAL's metadata for a LAS file, and the values of its first point by dimension name."""
    if not shutil.which("pdal"):
        pytest.skip("PDAL is not installed")
    pipeline = json.dumps([str(path), {"type": "writers.text", "filename": "STDOUT", "precision": 6}])
    command = ["pdal", "pipeline", "--stdin", "--metadata", metadata_path := path.with_suffix(".json")]
    process = subprocess.run(command, input=pipeline, capture_output=True, text=True, check=True)
    assert not process.stderr
    first_point = next(csv.DictReader(process.stdout.splitlines()))
    metadata = json.loads(metadata_path.read_text())["stages"]["readers.las"]
    return metadata, {name: float(value) for name, value in first_point.items()}


def encode_npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def encode_ptx():
    """POINTS in the frame of a scanner at POSE, and one ray without a return."""
    scan_points = (POINTS - TRANSFORM[:3, 3]) @ TRANSFORM[:3, :3]
    header = "13\n1\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n" + format_lines("{} {} {} {}\n", TRANSFORM.T)
    return (header + "0 0 0 0.5\n" + format_lines("{} {} {} 0.25\n", scan_points)).encode()


def write_e57(path):
    scan_points = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), (POINTS - [1, 2, 3]).T.copy(), strict=True))
    with pye57.E57(str(path), mode="w") as file:
        file.write_scan_raw(scan_points, rotation=np.array([1.0, 0, 0, 0]), translation=np.array([1.0, 2, 3]))


WRITABLE_SAMPLES = {
    "ascii.ply": lambda: encode_ply(text=True),
    "little.ply": lambda: encode_ply(TRIANGLES, byte_order="<"),
    "big.PLY": lambda: encode_ply(byte_order=">"),
    "mesh.obj": encode_obj,
    "ascii.stl": encode_ascii_stl,
    "binary.stl": encode_binary_stl,
    "mesh.off": encode_off,
    "ascii.pcd": lambda: encode_pcd("ascii"),
    "binary.pcd": lambda: encode_pcd("binary"),
    "compressed.pcd": lambda: encode_pcd("binary_compressed"),
    "cloud.las": encode_las,
    "cloud.laz": lambda: encode_las(compress=True),
    "cloud.xyz": lambda: format_lines("{} {} {} {} {} {}\n", POINTS, NORMALS).encode(),
    "cloud.csv": lambda: ("name,x,y,z,label\n" + format_lines('"a, b",{},{},{},{}\n', POINTS, LABELS)).encode(),
    "cloud.pts": lambda: ("12\n" + format_lines("{} {} {} {} {} {} {}\n", POINTS, LABELS, COLORS)).encode(),
}
READ_ONLY_SAMPLES = {
    "scan.ptx": encode_ptx,
    "array.npy": lambda: encode_npy(np.hstack([POINTS, NORMALS])),
    "sweep.bin": lambda: np.column_stack([POINTS, np.full(12, 0.5)]).astype("<f4").tobytes(),
    "mesh.glb": lambda: trimesh.Trimesh(POINTS, TRIANGLES, process=False).export(file_type="glb"),
}
SAMPLE_NAMES = [*WRITABLE_SAMPLES, *READ_ONLY_SAMPLES, "scan.e57"]


def make_file(directory: Path, name: str, content: bytes | str | None = None) -> Path:
    """Write `content`, or by default the sample called `name`, and return its path."""
    path = directory / name
    if content is None and name == "scan.e57":
        write_e57(path)
    else:
        data = (WRITABLE_SAMPLES | READ_ONLY_SAMPLES)[name]() if content is None else content
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def transform_file(path: Path, transform=TRANSFORM, suffix=None, **options):
    """Transform a file into its own directory. Returns the output path and the warnings."""
    output = path.with_name(f"{path.stem}_moved{suffix or path.suffix}")
    return output, write_transformed_scan(read_scan(path), transform, output, **options)
