"""One naming rule finds the normals, directions and positions of every format."""

import re

import laspy
import numpy as np
import plyfile
import pytest
from format_samples import (
    NORMALS,
    POINTS,
    TRANSFORM,
    UTM_FROM_SCAN,
    encode_las_points,
    encode_npy,
    encode_pcd_text,
    encode_ply,
    format_lines,
    make_file,
    make_records,
    read_with_open3d,
    read_with_pdal,
    transform_file,
    write_e57_scans,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from pcreg import OutputError
from pcreg.formats import read_scan
from pcreg.geometry.transforms import make_transform, rotate_vectors, transform_points

ROTATED_NORMALS = rotate_vectors(TRANSFORM, NORMALS)
NORMAL_NAMES = [
    "Nx,Ny,Nz",
    "Normal X,Normal Y,Normal Z",
    "normal.x,normal.y,normal.z",
    "NormalX,NormalY,NormalZ",
    "Normals:0,Normals:1,Normals:2",
    "normal[0],normal[1],normal[2]",
    "norm_1,norm_2,norm_3",
    "I,J,K",
    "scalar_Nx,scalar_Ny,scalar_Nz",
    "X-Normal,Y-Normal,Z-Normal",
]


def transform_columns(directory, names, table, transform=TRANSFORM):
    """Return the transformed `table`, stored as the columns `names` of a CSV file, and the warnings."""
    path = make_file(directory, "a.csv", f"x,y,z,{names}\n" + format_lines("{},{},{},{},{},{}\n", POINTS, table))
    output, warnings = transform_file(path, transform)
    return np.loadtxt(output, delimiter=",", skiprows=1)[:, 3:], warnings


@pytest.mark.parametrize("names", NORMAL_NAMES)
@pytest.mark.parametrize("suffix", [".csv", ".ply", ".pcd", ".las", ".npy"])
def test_normals_rotate_under_any_name_in_any_format(tmp_path, suffix, names):
    unsupported_separators = {".ply": "[ :]", ".pcd": " ", ".las": ":"}.get(suffix, "_")
    names = re.sub(unsupported_separators, "_", names).split(",")
    rows = format_lines("{} {} {} {} {} {}\n", POINTS, NORMALS)
    encoders = {
        ".csv": lambda: ",".join(["x", "y", "z", *names]) + "\n" + rows.replace(" ", ","),
        ".ply": lambda: encode_ply([], make_records(names, NORMALS)),
        ".pcd": lambda: encode_pcd_text(" ".join(["x", "y", "z", *names]), "4 " * 6, "F " * 6, rows),
        ".las": lambda: encode_las_points(
            "1.4",
            6,
            [],
            [laspy.ExtraBytesParams(name, "f4") for name in names],
            **dict(zip(names, NORMALS.T, strict=True)),
        ),
        ".npy": lambda: encode_npy(make_records(names, NORMALS)),
    }
    output, warnings = transform_file(
        make_file(tmp_path, f"a{suffix}", encoders[suffix]()), suffix=suffix.replace("npy", "ply")
    )
    assert_allclose(read_scan(output).normals, ROTATED_NORMALS, atol=1e-6)
    assert warnings == []


@pytest.mark.parametrize(
    ("names", "scale", "is_translated"),
    [
        ("Dir X,Dir Y,Dir Z", 1, False),
        ("tangent_0,tangent_1,tangent_2", 1, False),
        ("principal_curvature_x,principal_curvature_y,principal_curvature_z", 1, False),
        ("vx,vy,vz", 2, False),
        ("X2 (m),Y2 (m),Z2 (m)", 2, True),
        ("sensor_x,sensor_y,sensor_z", 2, True),
    ],
)
def test_directions_displacements_and_positions_are_transformed(tmp_path, names, scale, is_translated):
    table, warnings = transform_columns(
        tmp_path, names, NORMALS, make_transform(2 * TRANSFORM[:3, :3], TRANSFORM[:3, 3])
    )
    assert_allclose(table, scale * ROTATED_NORMALS + is_translated * TRANSFORM[:3, 3], atol=1e-6)
    assert warnings == []


@pytest.mark.parametrize(
    "names",
    [
        "i,j,k",
        "V1,V2,V3",
        "level_1,level_2,level_3",
        "axis1,axis2,axis3",
        "f_dc_0,f_dc_1,f_dc_2",
        "sigma_x,sigma_y,sigma_z",
        "a_x,a_y,a_z",
    ],
)
def test_other_triples_are_unchanged_and_an_unknown_vector_is_named(tmp_path, names):
    values = np.arange(36).reshape(12, 3)
    table, warnings = transform_columns(tmp_path, names, values)
    assert_array_equal(table, values)
    assert ["a_x, a_y, a_z" in warning for warning in warnings] == [True] * names.startswith("a_")


def test_long_array_with_a_vector_name_is_unchanged(tmp_path):
    records = make_records([f"vector_{index}" for index in range(16)], np.arange(192).reshape(12, 16))
    output, _ = transform_file(make_file(tmp_path, "a.ply", encode_ply([], records)))
    names = list(records.dtype.names[3:])
    assert plyfile.PlyData.read(output, mmap=False)["vertex"].data[names].tolist() == records[names].tolist()


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("i1", 1 / 127, 0), ("u1", 2 / 255, -1), ("i2", 1e-4, 0), ("3i1", 1 / 127, 0), ("3f4", 1, 0)],
)
def test_las_scaled_integer_and_array_normals_rotate(tmp_path, dtype, scale, offset):
    values = (
        {"normal": NORMALS}
        if dtype[0] == "3"
        else {f"normal {axis}": NORMALS[:, index] for index, axis in enumerate("xyz")}
    )
    size = 3 // len(values)
    scaling = {"scales": np.full(size, scale), "offsets": np.full(size, offset, float)} if scale != 1 else {}
    dimensions = [laspy.ExtraBytesParams(name, dtype, **scaling) for name in values]
    source = make_file(tmp_path, "a.las", encode_las_points("1.2", 3, [], dimensions, **values))
    output, _ = transform_file(source)
    result = laspy.read(output)
    tolerance = 1e-6 if scale == 1 else 1.5 * scale
    assert_allclose(np.column_stack([np.array(result[name]) for name in values]), ROTATED_NORMALS, atol=tolerance)
    assert result.point_format == laspy.read(source).point_format
    assert_allclose(read_scan(transform_file(source, suffix=".ply")[0]).normals, ROTATED_NORMALS, atol=tolerance)


def test_pdal_reads_rotated_las_normals(tmp_path):
    names = ["NormalX", "NormalY", "NormalZ"]
    dimensions = [laspy.ExtraBytesParams(name, "f8") for name in names]
    data = encode_las_points("1.4", 6, [], dimensions, True, **dict(zip(names, NORMALS.T, strict=True)))
    _, point = read_with_pdal(transform_file(make_file(tmp_path, "a.las", data))[0])
    assert_allclose([point[name] for name in names], ROTATED_NORMALS[0], atol=1e-5)
    assert_allclose([point[name] for name in "XYZ"], transform_points(TRANSFORM, POINTS)[0], atol=1e-3)


def test_las_dimension_with_a_colon_is_converted_or_refused(tmp_path):
    data = encode_las_points("1.4", 6, [], [laspy.ExtraBytesParams("nor_normal", "3f4")], nor_normal=NORMALS)
    path = make_file(tmp_path, "a.las", data.replace(b"nor_normal", b"nor:normal"))
    assert_allclose(read_scan(transform_file(path, suffix=".ply")[0]).normals, ROTATED_NORMALS, atol=1e-6)
    with pytest.raises(OutputError, match="has a colon"):
        transform_file(path)


def test_las_no_data_normals_are_unchanged(tmp_path):
    stored = np.r_[[[-128] * 3], (NORMALS[1:] * 127).round()].astype("i1")
    dimensions = [laspy.ExtraBytesParams("normal", "3i1", no_data=np.full(3, -128))]
    output, _ = transform_file(make_file(tmp_path, "a.las", encode_las_points("1.4", 6, [], dimensions, normal=stored)))
    assert_allclose(laspy.read(output)["normal"], np.r_[stored[:1], ROTATED_NORMALS[1:] * 127], atol=1.5)


@pytest.mark.parametrize(("dtype", "transform"), [("3i2", TRANSFORM), ("3f4", UTM_FROM_SCAN)])
def test_las_vector_that_cannot_hold_its_transformed_values_is_refused(tmp_path, dtype, transform):
    data = encode_las_points("1.4", 6, [], [laspy.ExtraBytesParams("origin", dtype)], origin=np.eye(12, 3))
    with pytest.raises(OutputError, match="cannot hold their transformed values"):
        transform_file(make_file(tmp_path, "a.las", data), transform)


@pytest.mark.parametrize("text", [True, False])
def test_ply_integer_normals_rotate_unless_they_are_unsigned(tmp_path, text):
    names = ["nx", "ny", "nz"]
    path = make_file(tmp_path, "a.ply", encode_ply([], make_records(names, (NORMALS * 127).round(), "i1"), text=text))
    assert_allclose(read_scan(transform_file(path)[0]).normals, ROTATED_NORMALS * 127, atol=1)
    assert_allclose(read_scan(transform_file(path, suffix=".xyz")[0]).normals, ROTATED_NORMALS, atol=0.01)
    path = make_file(tmp_path, "b.ply", encode_ply([], make_records(names, NORMALS * 127 + 128, "u1"), text=text))
    with pytest.raises(OutputError, match="unsigned"):
        transform_file(path)


@pytest.mark.parametrize("text", [True, False])
def test_ply_list_normals_rotate(tmp_path, text):
    dtype = [*((name, "f4") for name in "xyz"), ("normal", "f4", 3)]
    vertices = np.array([(*point, normal) for point, normal in zip(POINTS, NORMALS, strict=True)], dtype)
    output, _ = transform_file(make_file(tmp_path, "a.ply", encode_ply([], vertices, text=text)))
    assert_allclose(np.stack(plyfile.PlyData.read(output, mmap=False)["vertex"]["normal"]), ROTATED_NORMALS, atol=1e-6)
    output, _ = transform_file(make_file(tmp_path, "b.npy", encode_npy(vertices)), suffix=".ply")
    assert_allclose(read_scan(output).normals, ROTATED_NORMALS, atol=1e-6)


def test_pcd_three_element_normals_rotate(tmp_path):
    rows = format_lines("{} {} {} {} {} {}\n", POINTS, NORMALS)
    output, _ = transform_file(
        make_file(tmp_path, "a.pcd", encode_pcd_text("x y z normal", "4 4 4 4", "F F F F", rows, "1 1 1 3"))
    )
    assert_allclose(np.loadtxt(output, skiprows=10)[:, 3:], ROTATED_NORMALS, atol=1e-6)


@pytest.mark.parametrize("attributes", ["0.5", "0.5 1 2 3"])
def test_ptx_normals_rotate_with_their_scan(tmp_path, attributes):
    header = "12\n1\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n" + format_lines("{} {} {} {}\n", TRANSFORM.T)
    path = make_file(
        tmp_path, "a.ptx", header + format_lines(f"{{}} {{}} {{}} {attributes} {{}} {{}} {{}}\n", POINTS, NORMALS)
    )
    cloud = read_with_open3d(transform_file(path, np.eye(4), ".ply")[0])
    assert_allclose(cloud.normals, ROTATED_NORMALS)
    assert_allclose(np.asarray(cloud.colors).ravel()[:3] * 255, np.array(attributes.split()[1:], float))


@pytest.mark.parametrize(("order", "prefix"), [("wxyz", "nor:normal"), ("zyxw", "normal")])
def test_e57_pose_is_read_by_name_and_rotates_normals(tmp_path, order, prefix):
    quaternion = dict(zip("xyzw", Rotation.from_matrix(TRANSFORM[:3, :3]).as_quat(), strict=True))
    translation = dict(zip("xyz", TRANSFORM[:3, 3], strict=True))
    pose = {
        "rotation": {name: quaternion[name] for name in order},
        "translation": {name: translation[name] for name in order.replace("w", "")},
    }
    normals = {prefix + axis: (values, None) for axis, values in zip("XYZ", NORMALS.T, strict=True)}
    scan = read_scan(write_e57_scans(tmp_path / "a.e57", (normals, {"pose": pose})))
    assert_allclose(scan.points, transform_points(TRANSFORM, POINTS))
    assert_allclose(scan.normals, ROTATED_NORMALS)


@pytest.mark.parametrize("comment", ["PCL generated", "VCGLIB generated"])
def test_ply_camera_orientation_rotates_as_its_writer_stores_it(tmp_path, comment):
    """PCL stores the rows of world_from_camera as the axes, and MeshLab its columns."""
    orientation = Rotation.from_rotvec([0.3, 0.2, 1]).as_matrix()
    to_stored = np.transpose if "VCGLIB" in comment else np.asarray
    camera = np.rec.fromrecords(
        [tuple(to_stored(orientation).ravel())], names=[f"{a}_axis{b}" for a in "xyz" for b in "xyz"]
    )
    elements = [
        plyfile.PlyElement.describe(rows, name) for name, rows in [("vertex", make_records([], [])), ("camera", camera)]
    ]
    plyfile.PlyData(elements, comments=[comment]).write(tmp_path / "a.ply")
    output, warnings = transform_file(tmp_path / "a.ply")
    stored = np.reshape(list(plyfile.PlyData.read(output, mmap=False)["camera"][0]), (3, 3))
    assert_allclose(stored, to_stored(TRANSFORM[:3, :3] @ orientation))
    assert warnings == []
