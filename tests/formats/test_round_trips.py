"""Every format reads to the expected points, and only its geometry changes when it is rewritten."""

import json
import re

import laspy
import numpy as np
import plyfile
import pypcd4
import pytest
import trimesh
from format_samples import (
    COLORS,
    LABELS,
    NORMALS,
    POINTS,
    SAMPLE_NAMES,
    TRANSFORM,
    UTM_FROM_SCAN,
    WRITABLE_SAMPLES,
    make_file,
    transform_file,
)
from numpy.testing import assert_allclose, assert_array_equal

from pcreg import OutputError
from pcreg.formats import get_output_suffix, read_scan, write_transformed_scan
from pcreg.formats.registry import FORMATS
from pcreg.formats.vector_fields import find_geometry_names
from pcreg.geometry.transforms import invert_transform, rotate_vectors, transform_points

WRITABLE_SUFFIXES = [suffix for suffix, entry in FORMATS.items() if entry.is_writable]


def read_points_independently(path):
    match path.suffix.lower():
        case ".ply":
            vertices = plyfile.PlyData.read(path, mmap=False)["vertex"]
            return np.column_stack([vertices[name] for name in "xyz"])
        case ".pcd":
            return pypcd4.PointCloud.from_path(path).numpy(("x", "y", "z"))
        case ".las" | ".laz":
            return laspy.read(path).xyz
        case ".csv" | ".tsv" | ".txt":
            header = re.split("[, \t]", path.read_text().partition("\n")[0])
            delimiter, columns = "," if path.suffix == ".csv" else None, [header.index(name) for name in "xyz"]
            return np.loadtxt(path, delimiter=delimiter, skiprows=1, usecols=columns, quotechar='"')
        case ".xyz" | ".xyzn" | ".xyzrgb" | ".asc" | ".pts":
            return np.loadtxt(path, skiprows=int(path.suffix == ".pts"))[:, :3]
    return trimesh.load_mesh(path, process=False, maintain_order=True, skip_materials=True).vertices


def assert_same_attributes(first, second):
    first_fields, second_fields = first.content.fields, second.content.fields
    assert list(first_fields) == list(second_fields)
    geometry = find_geometry_names(first_fields)
    for name in first_fields.keys() - geometry:
        if name.startswith(("rot_", "f_rest_")):
            assert_allclose(abs(second_fields[name]), abs(first_fields[name]), atol=1e-5)
        else:
            assert_array_equal(second_fields[name][:], first_fields[name][:], strict=True)
    assert_array_equal(first.finite, second.finite)
    assert_array_equal(first.triangles, second.triangles)


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_reads_the_points_in_order(tmp_path, name):
    scan = read_scan(make_file(tmp_path, name))
    assert scan.points.dtype == np.float64
    assert_allclose(scan.points, POINTS, atol=1e-5)
    assert get_output_suffix(scan) == (scan.path.suffix if name in WRITABLE_SAMPLES else ".ply")


@pytest.mark.parametrize("transform", [TRANSFORM, UTM_FROM_SCAN], ids=["near", "utm"])
@pytest.mark.parametrize("name", WRITABLE_SAMPLES)
def test_inverse_transform_restores_the_scan(tmp_path, name, transform):
    source = read_scan(make_file(tmp_path, name))
    output, _ = transform_file(source.path, transform)
    assert_allclose(read_points_independently(output), transform_points(transform, POINTS), rtol=0, atol=2e-5)
    if source.normals is not None:
        assert_allclose(read_scan(output).normals, rotate_vectors(transform, NORMALS), atol=1e-6)
    restored = read_scan(transform_file(output, invert_transform(transform))[0])
    assert_allclose(restored.points, POINTS, atol=3e-5)
    assert_same_attributes(source, restored)


@pytest.mark.parametrize("name", ["ascii.ply", "mesh.obj", "ascii.stl", "mesh.off", "cloud.csv", "cloud.pts"])
def test_text_changes_only_in_its_numbers(tmp_path, name):
    path = make_file(tmp_path, name, b"\xef\xbb\xbf" + WRITABLE_SAMPLES[name]().replace(b"\n", b" \r\n"))
    before, after = (re.sub(rb"-?\d[\d.e+-]*", b"0", file.read_bytes()) for file in (path, transform_file(path)[0]))
    assert before == after


@pytest.mark.parametrize("name", ["little.ply", "big.PLY", "binary.stl"])
def test_binary_is_unchanged_by_the_identity(tmp_path, name):
    path = make_file(tmp_path, name)
    assert transform_file(path, np.eye(4))[0].read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("big.PLY", "float64"),
        ("ascii.ply", "float64"),
        ("binary.pcd", "float64"),
        ("binary.stl", "ASCII"),
        ("cloud.las", "offset"),
    ],
)
def test_changed_storage_type_is_reported(tmp_path, name, warning):
    path = make_file(tmp_path, name)
    assert transform_file(path)[1] == []
    assert warning in transform_file(path, UTM_FROM_SCAN, force=True)[1][0]


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_output_is_deterministic(tmp_path, name):
    path = make_file(tmp_path, name)
    first = transform_file(path, suffix=get_output_suffix(path))[0].read_bytes()
    assert transform_file(path, suffix=get_output_suffix(path))[0].read_bytes() == first


@pytest.mark.parametrize("transform", [TRANSFORM, UTM_FROM_SCAN], ids=["near", "utm"])
@pytest.mark.parametrize("suffix", WRITABLE_SUFFIXES)
def test_conversion_keeps_or_names_every_field(tmp_path, suffix, transform):
    output, warnings = transform_file(make_file(tmp_path, "little.ply"), transform, suffix)
    assert_allclose(read_points_independently(output), transform_points(transform, POINTS), rtol=0, atol=1e-5)
    result, warning_text = read_scan(output), " ".join(warnings)
    fields = result.content.fields
    assert "label" in warning_text or np.array_equal(fields["label"][:], LABELS)
    white = {".las": 65_535, ".laz": 65_535, ".xyzrgb": 1}.get(suffix, 255)
    assert "red" in warning_text or np.allclose(fields["red"][:], COLORS[:, 0] / 255 * white, atol=1e-6)
    assert "nx" in warning_text or np.allclose(result.normals, rotate_vectors(transform, NORMALS), atol=1e-6)
    assert "faces" in warning_text or len(result.triangles) == 4
    assert suffix == ".ply" or "face part" in warning_text


def test_point_cloud_is_not_converted_to_stl(tmp_path):
    with pytest.raises(OutputError, match="only triangles"):
        transform_file(make_file(tmp_path, "cloud.xyz"), suffix=".stl")


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".xyz", ".pts"])
def test_open3d_opens_conversions(tmp_path, suffix):
    open3d = pytest.importorskip("open3d", exc_type=ImportError)
    cloud = open3d.io.read_point_cloud(str(transform_file(make_file(tmp_path, "little.ply"), suffix=suffix)[0]))
    assert_allclose(np.asarray(cloud.points), transform_points(TRANSFORM, POINTS), atol=1e-5)
    if suffix != ".xyz":
        assert_allclose(np.asarray(cloud.colors) * 255, COLORS, atol=1e-3)


def test_real_files_match_expected_values(shared_directory, tmp_path, subtests):
    for name, expected in json.loads((shared_directory / "formats/expected.json").read_text()).items():
        with subtests.test(name):
            scan = read_scan(shared_directory / "formats" / name)
            counts = len(scan.points), len(scan.finite), len(scan.triangles)
            assert counts == (expected["points"], expected["records"], expected["triangles"] or 0)
            extent = np.ptp(scan.points, axis=0).max()
            assert_allclose(scan.bounds, [expected["bbox_min"], expected["bbox_max"]], rtol=0, atol=1e-6 * extent)

            output = tmp_path / (name + get_output_suffix(scan))
            write_transformed_scan(scan, TRANSFORM, output)
            restored = read_scan(transform_file(output, invert_transform(TRANSFORM))[0])
            step = 2 * laspy.read(output).header.scales[0] if ".la" in name else 0
            assert_allclose(restored.points, scan.points, rtol=1e-14, atol=3e-6 * (extent or 1) + step)
            if scan.content.write_back:
                assert_same_attributes(scan, restored)
