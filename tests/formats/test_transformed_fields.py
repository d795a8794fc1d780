"""Which fields a transform changes, and which it preserves."""

import laspy
import numpy as np
import plyfile
import pytest
import trimesh
from format_samples import (
    COLORS,
    NORMALS,
    POINTS,
    TRANSFORM,
    TRIANGLES,
    UTM_FROM_SCAN,
    encode_las,
    encode_npy,
    encode_ply,
    format_lines,
    make_file,
    make_vertex_records,
    transform_file,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y

from pcreg import InputError
from pcreg.formats import make_scan_from_array, read_scan, validate_projected_coordinates, write_transformed_scan
from pcreg.geometry.quaternions import rotate_quaternions
from pcreg.geometry.transforms import rotate_vectors, transform_points

XYZ_HEADER = "property float x\nproperty float y\nproperty float z\n"


def test_non_finite_rows_are_excluded_from_points_and_kept_in_the_file(tmp_path):
    vertices = make_vertex_records()
    vertices["y"][4] = np.nan
    path = make_file(tmp_path, "holes.ply", encode_ply(TRIANGLES, vertices))
    scan = read_scan(path)
    assert_allclose(scan.points[scan.triangles], POINTS[TRIANGLES[[0, 2, 3]]], atol=1e-6)
    assert_allclose(scan.normals, np.delete(NORMALS, 4, axis=0), atol=1e-6)
    row = plyfile.PlyData.read(transform_file(path)[0], mmap=False)["vertex"][4]
    assert_array_equal([row[name] for name in "xyz"], [vertices[4][name] for name in "xyz"])


@given(st.integers(1, 120), st.integers(0, 99))
def test_sample_has_distinct_finite_points_in_file_order(count, seed):
    array = np.arange(300.0).reshape(100, 3)
    array[::7] = np.nan
    scan = make_scan_from_array(array, "array")
    points, normals = scan.sample_points(count, np.random.default_rng(seed))
    assert len(points) == min(count, scan.count)
    assert (np.diff(points[:, 0]) > 0).all()
    assert np.isin(points, scan.points).all()
    assert normals is None


@pytest.mark.parametrize(("extra", "is_normal"), [(NORMALS, True), (COLORS, False), (COLORS / 255, False)])
def test_unnamed_columns_rotate_only_if_they_have_unit_length(tmp_path, extra, is_normal):
    table = np.hstack([POINTS, extra])
    assert (make_scan_from_array(table, "array").normals is not None) == is_normal
    assert (read_scan(make_file(tmp_path, "a.npy", encode_npy(table))).normals is not None) == is_normal
    output, _ = transform_file(make_file(tmp_path, "a.xyz", format_lines("{} {} {} {} {} {}\n", table)))
    assert_allclose(np.loadtxt(output)[:, 3:], rotate_vectors(TRANSFORM, extra) if is_normal else extra, atol=1e-8)


@pytest.mark.parametrize("text", [True, False])
def test_ply_face_normals_cameras_and_vertex_lists(tmp_path, text):
    triple = [(name, "f4") for name in "xyz"]
    rows = [(np.arange(index % 3), *point) for index, point in enumerate(POINTS)]
    elements = {
        "vertex": np.array(rows, [("views", "O"), *triple]),
        "face": np.array([([0, 1, 2], 0, 0, 1)], [("vertex_indices", "O"), *(("n" + n, t) for n, t in triple)]),
        "camera": np.zeros(1, [("view_p" + name, dtype) for name, dtype in triple]),
    }
    ply_elements = [plyfile.PlyElement.describe(data, name) for name, data in elements.items()]
    plyfile.PlyData(ply_elements, text=text).write(tmp_path / "a.ply")
    result = plyfile.PlyData.read(transform_file(tmp_path / "a.ply", UTM_FROM_SCAN)[0], mmap=False)
    assert_allclose(
        np.transpose([result["vertex"][name] for name in "xyz"]),
        transform_points(UTM_FROM_SCAN, POINTS),
        rtol=0,
        atol=1e-5,
    )
    assert [len(views) for views in result["vertex"]["views"]] == [0, 1, 2] * 4
    assert_allclose(list(result["face"][0])[1:], UTM_FROM_SCAN[:3, 2], atol=1e-6)
    assert_allclose(list(result["camera"][0]), UTM_FROM_SCAN[:3, 3])


@given(st.lists(st.floats(-np.pi, np.pi), min_size=6, max_size=6))
def test_quaternion_rotation_matches_scipy(angles):
    rotation, orientation = Rotation.from_rotvec(np.reshape(angles, (2, 3)))
    result = rotate_quaternions(rotation.as_matrix(), orientation.as_quat(scalar_first=True))
    assert Rotation.from_quat(result, scalar_first=True).approx_equal(rotation * orientation)


def compute_splat_colors(splats, degree, directions):
    polar, azimuth = np.arccos(directions[:, 2]), np.arctan2(directions[:, 1], directions[:, 0])
    basis = []
    for band in range(1, degree + 1):
        for order in range(-band, band + 1):
            value = sph_harm_y(band, abs(order), polar, azimuth) * (np.sqrt(2) if order else 1)
            basis.append(value.imag if order < 0 else value.real)
    coefficients = np.transpose([splats[f"f_rest_{index}"] for index in range(3 * len(basis))])
    return coefficients.reshape(-1, 3, len(basis)) @ np.array(basis)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_splat_color_is_invariant_when_the_view_direction_rotates_too(tmp_path, degree):
    orientation = [f"rot_{index}" for index in range(4)]
    names = [*"xyz", *(f"f_rest_{index}" for index in range(3 * degree * (degree + 2))), *orientation]
    original = np.rec.fromarrays(np.random.default_rng(1).normal(size=(len(names), 5)).astype("f4"), names=names)
    transformed = plyfile.PlyData.read(
        transform_file(make_file(tmp_path, "splat.ply", encode_ply([], original)))[0], mmap=False
    )["vertex"]
    assert_allclose(
        compute_splat_colors(transformed, degree, rotate_vectors(TRANSFORM, NORMALS)),
        compute_splat_colors(original, degree, NORMALS),
        atol=1e-5,
    )
    before, after = (
        Rotation.from_quat(np.transpose([splats[name] for name in orientation]), scalar_first=True).as_matrix()
        for splats in (original, transformed)
    )
    assert_allclose(after, TRANSFORM[:3, :3] @ before, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "content", "link"),
    [
        ("a.obj", "mtllib my skin.x\nv 0 0 0\n", "mtllib ../my skin.x\n"),
        ("a.obj", "mtllib gone.mtl b.mtl\r\nv 0 0 0\n", "mtllib gone.mtl ../b.mtl\r\n"),
        (
            "a.ply",
            f"ply\nformat ascii 1.0\ncomment TextureFile my skin.x\nelement vertex 1\n{XYZ_HEADER}end_header\n0 0 0\n",
            "TextureFile ../my skin.x\n",
        ),
    ],
)
def test_links_resolve_from_another_directory(tmp_path, name, content, link):
    make_file(tmp_path, "my skin.x", "image"), make_file(tmp_path, "b.mtl", "newmtl b")
    (tmp_path / "out").mkdir()
    write_transformed_scan(read_scan(make_file(tmp_path, name, content)), TRANSFORM, tmp_path / "out" / name)
    assert link.encode() in (tmp_path / "out" / name).read_bytes()


def test_obj_face_index_syntaxes_are_parsed(tmp_path):
    text = "v 0 0 0\nv 1. 0 0 # comment\n  v +1 1 0\nf -3 -2 -1\nv 0 .1e1 0\nvn 0 0 1\nf 1//1 2//1 \\\n3//1 -1//1\n"
    scan = read_scan(make_file(tmp_path, "a.obj", text))
    assert scan.points.tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]
    assert scan.triangles.tolist() == [[0, 1, 2], [0, 1, 2], [0, 2, 3]]


def test_glb_node_transforms_are_applied(tmp_path):
    scene = trimesh.Scene()
    scene.add_geometry(trimesh.Trimesh(POINTS, TRIANGLES, process=False), transform=TRANSFORM)
    scan = read_scan(make_file(tmp_path, "a.glb", scene.export(file_type="glb")))
    assert_allclose(scan.points[scan.triangles], transform_points(TRANSFORM, POINTS)[TRIANGLES], atol=1e-5)


@pytest.mark.parametrize(
    ("reference", "expected", "warning"),
    [(None, ["PROJCS[own]"], "kept"), ("site.las", ["PROJCS[site]"], "took"), ("cloud.xyz", [], "removed")],
)
def test_las_crs(tmp_path, reference, expected, warning):
    make_file(tmp_path, "site.las", encode_las(wkt="PROJCS[site]")), make_file(tmp_path, "cloud.xyz")
    source = make_file(tmp_path, "a.las", encode_las(wkt="PROJCS[own]"))
    output, warnings = transform_file(source, suffix=".laz", reference=reference and read_scan(tmp_path / reference))
    header = laspy.read(output).header
    assert [record.string for record in header.vlrs.get("WktCoordinateSystemVlr")] == expected
    assert warning in warnings[0]
    assert header.are_points_compressed
    assert_allclose(
        [header.mins, header.maxs], np.sort(transform_points(TRANSFORM, POINTS), axis=0)[[0, -1]], atol=1e-5
    )


def test_las_1_0_is_written_as_a_later_version(tmp_path):
    laspy.convert(laspy.read(make_file(tmp_path, "cloud.las")), point_format_id=1, file_version="1.2").write(
        tmp_path / "a.las"
    )
    data = (tmp_path / "a.las").read_bytes()
    output, warnings = transform_file(make_file(tmp_path, "old.las", data[:25] + b"\0" + data[26:]))
    assert_allclose(laspy.read(output).xyz, transform_points(TRANSFORM, POINTS), atol=1e-5)
    assert "since 1.0 cannot be" in warnings[0]


@pytest.mark.parametrize("name", ["little.ply", "binary.pcd", "compressed.pcd"])
def test_field_name_may_contain_any_character(tmp_path, name):
    path = make_file(tmp_path, name, make_file(tmp_path, name).read_bytes().replace(b"label", "my:étiquette".encode()))
    assert "my:étiquette" in read_scan(transform_file(path)[0]).content.fields


def test_geographic_coordinates_are_refused(tmp_path):
    scans = [
        make_scan_from_array(POINTS * [1e-3, 1e-3, 2] + [-94.6, 31.0, 50], "array"),
        read_scan(make_file(tmp_path, "a.las", encode_las(wkt="GEOGCS[WGS 84]"))),
        read_scan(make_file(tmp_path, "a.csv", "lat,lon,alt\n" + format_lines("{},{},{}\n", POINTS))),
    ]
    for scan in scans:
        with pytest.raises(InputError, match="degrees"):
            validate_projected_coordinates(scan)


@pytest.mark.parametrize("scale", [1e-5, 0.01, 1, (0.01, 0.01, 1), (1, 1, 0)])
@pytest.mark.parametrize("translation", [(0, 0, 0), (11, 48, 5), (5e5, 5e6, 0)])
def test_small_or_slender_objects_are_not_geographic(scale, translation):
    assert validate_projected_coordinates(make_scan_from_array(POINTS * scale + translation, "array")) is None
