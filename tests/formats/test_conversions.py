"""A conversion keeps the meaning of colors, intensity and integers, or names what it drops."""

import laspy
import numpy as np
import pypcd4
import pytest
import trimesh
from format_samples import (
    COLORS,
    NORMALS,
    POINTS,
    TRANSFORM,
    TRIANGLES,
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

from pcreg import OutputError
from pcreg.formats import read_scan
from pcreg.geometry.transforms import rotate_vectors, transform_points

CHANNELS = ["red", "green", "blue"]
E57_CHANNELS = ["colorRed", "colorGreen", "colorBlue"]
PACKED_COLORS = (COLORS @ [1 << 16, 1 << 8, 1]).astype("<u4")
TIMESTAMPS = 1_700_000_000_123_456_789 + np.arange(12)


def encode_colored_las(factor):
    return encode_las_points("1.2", 3, **dict(zip(CHANNELS, COLORS.T.astype("u2") * factor, strict=True)))


def encode_packed_pcd(type_code, values):
    return encode_pcd_text(
        "x y z rgb", "4 4 4 4", f"F F F {type_code}", format_lines("{} {} {} {!s}\n", POINTS, values)
    )


def make_e57_colors(values, limits):
    return {name: (channel, limits) for name, channel in zip(E57_CHANNELS, np.transpose(values), strict=True)}


def make_e57_color_limits(maximum):
    return {
        "colorLimits": {
            name + end: value for name in E57_CHANNELS for end, value in [("Minimum", 0), ("Maximum", maximum)]
        }
    }


def read_converted_colors(path):
    return np.loadtxt(transform_file(path, suffix=".xyz")[0])[:, 3:6]


COLORED_FILES = {
    "16-bit.las": lambda: encode_colored_las(257),
    "shifted.las": lambda: encode_colored_las(256),
    "8-bit.las": lambda: encode_colored_las(1),
    "float.ply": lambda: encode_ply([], make_records(CHANNELS, COLORS / 255)),
    "packed.npy": lambda: encode_npy(make_records(["rgb"], PACKED_COLORS.view("<f4")[:, None])),
    "packed.csv": lambda: "x,y,z,rgb\n" + format_lines("{},{},{},{}\n", POINTS, PACKED_COLORS),
    "float.csv": lambda: "x,y,z,Color R,Color G,Color B\n" + format_lines("{},{},{},{},{},{}\n", POINTS, COLORS / 255),
    "float.xyzrgb": lambda: format_lines("{} {} {} {} {} {}\n", POINTS, COLORS / 255),
    "float.off": lambda: "COFF\n12 0 0\n" + format_lines("{} {} {} {} {} {} 1\n", POINTS, COLORS / 255),
    "float.pcd": lambda: encode_packed_pcd("F", PACKED_COLORS.view("<f4")),
    "integer.pcd": lambda: encode_packed_pcd("U", PACKED_COLORS),
    "integer_declared_float.pcd": lambda: encode_packed_pcd("F", PACKED_COLORS | 0xFF000000),
    "vertex_colors.glb": lambda: trimesh.Trimesh(POINTS, TRIANGLES, vertex_colors=COLORS, process=False).export(
        file_type="glb"
    ),
}


@pytest.mark.parametrize("name", COLORED_FILES)
def test_open3d_reads_the_converted_colors_and_points(tmp_path, name):
    path = make_file(tmp_path, name, COLORED_FILES[name]())
    for suffix in {".ply", ".pcd", ".xyzrgb"} - {path.suffix}:
        output, warnings = transform_file(path, suffix=suffix)
        cloud = read_with_open3d(output)
        assert_allclose(np.asarray(cloud.colors) * 255, COLORS, atol=1e-3)
        assert_allclose(cloud.points, transform_points(TRANSFORM, POINTS), atol=1e-5)
        assert not any("color" in warning for warning in warnings)


def test_lossy_color_reduction_is_reported(tmp_path):
    assert (
        "reduced the colors to 8 bits"
        in transform_file(make_file(tmp_path, "a.las", encode_colored_las(100)), suffix=".ply")[1]
    )


def test_pcd_float_color_with_an_integer_value_is_a_bit_pattern(tmp_path):
    path = make_file(tmp_path, "a.pcd", encode_packed_pcd("F", ["4.2108e+06"] * 12))
    assert_array_equal(read_converted_colors(path), [[128, 128, 224]] * 12)
    assert_allclose(read_converted_colors(path), np.asarray(read_with_open3d(path).colors) * 255)


def test_saturated_float_colors_are_not_read_as_bytes(tmp_path):
    path = make_file(tmp_path, "a.csv", "x,y,z,r,g,b\n" + format_lines("{},{},{},1,0.2,0\n", POINTS))
    assert_array_equal(read_converted_colors(path)[0], [255, 51, 0])


def test_e57_color_limits_apply_to_each_scan(tmp_path):
    path = write_e57_scans(
        tmp_path / "a.e57",
        (make_e57_colors([4095, 819, 0], (0, 65_535)), make_e57_color_limits(4095)),
        (make_e57_colors([1023, 205, 0], (0, 1023)), {}),
        (make_e57_colors([255, 51, 0], (0, 255)), make_e57_color_limits(255)),
        (make_e57_colors([1, 0.2, 0], None), {}),
        (make_e57_colors([255, 51, 0], None), make_e57_color_limits(1)),
    )
    assert_array_equal(read_converted_colors(path), [[255, 51, 0]] * 60)


@pytest.mark.parametrize(
    ("intensity", "expected"), [(0.25, 16_384), (300, 300), (-2048, 0), (2047.5, 2048), (-1.0, 32_759), (1e6, 0)]
)
def test_intensity_reaches_the_las_intensity_field_without_loss(tmp_path, intensity, expected):
    source = write_e57_scans(tmp_path / "a.e57", ({"intensity": (intensity, None)}, {}))
    output, warnings = transform_file(source, suffix=".las")
    result = laspy.read(output)
    assert result.intensity[0] == expected
    assert result["original_intensity" if warnings else "intensity"][0] == intensity


def test_pdal_reads_converted_colors_intensity_and_standard_dimensions(tmp_path):
    text = "x,y,z,r,g,b,Intensity,Classification,GpsTime,label\n" + format_lines(
        "{},{},{},255,51,0,0.5,6,1.5,-3\n", POINTS
    )
    _, point = read_with_pdal(transform_file(make_file(tmp_path, "a.csv", text), UTM_FROM_SCAN, ".laz")[0])
    assert_allclose([point[name] for name in "XYZ"], transform_points(UTM_FROM_SCAN, POINTS)[0], rtol=0, atol=1e-5)
    names = ["Red", "Green", "Blue", "Intensity", "Classification", "GpsTime", "label"]
    assert [point[name] for name in names] == [65_535, 13_107, 0, 32_768, 6, 1.5, -3]


def test_pcd_has_float32_normals_and_intensity(tmp_path):
    text = "x,y,z,nx,ny,nz,intensity\n" + format_lines("{},{},{},{},{},{},300\n", POINTS, NORMALS)
    output, warnings = transform_file(make_file(tmp_path, "a.csv", text), suffix=".pcd")
    assert set(pypcd4.PointCloud.from_path(output).types) == {np.float32}
    assert_allclose(read_with_open3d(output).normals, rotate_vectors(TRANSFORM, NORMALS), atol=1e-6)
    assert warnings == []


TIMESTAMP_FILES = {
    "a.pcd": lambda: encode_pcd_text(
        "x y z time", "4 4 4 8", "F F F U", format_lines("{} {} {} {}\n", POINTS, TIMESTAMPS)
    ),
    "a.tsv": lambda: "x\ty\tz\ttime\n" + format_lines("{}\t{}\t{}\t{}\n", POINTS, TIMESTAMPS),
    "a.ply": lambda: (
        encode_ply([], make_records(["time"], np.zeros((12, 1))), text=True)
        .partition(b"end_header\n")[0]
        .replace(b"float time", b"int64 time")
        .decode()
        + "end_header\n"
        + format_lines("{} {} {} {}\n", POINTS, TIMESTAMPS)
    ),
    "a.npy": lambda: encode_npy(make_records(["time"], TIMESTAMPS[:, None], "i8")),
    "a.las": lambda: encode_las_points("1.4", 6, [], [laspy.ExtraBytesParams("time", "u8")], time=TIMESTAMPS),
}


@pytest.mark.parametrize("name", [*TIMESTAMP_FILES, "a.e57"])
@pytest.mark.parametrize("suffix", [".csv", ".pcd", ".las", ".ply"])
def test_64_bit_integers_are_exact_or_named(tmp_path, name, suffix):
    if name in TIMESTAMP_FILES:
        path = make_file(tmp_path, name, TIMESTAMP_FILES[name]())
    else:
        path = write_e57_scans(tmp_path / name, ({"time": (TIMESTAMPS, (0, 2**62))}, {}))
    output, warnings = transform_file(path, suffix=suffix)
    if suffix == ".ply" and path.suffix != ".ply":
        assert warnings == ["left out in the conversion to PLY: time"]
    else:
        assert read_scan(output).content.fields["time"][:].tolist() == TIMESTAMPS.tolist()


def test_64_bit_time_does_not_round_into_las_gps_time(tmp_path):
    text = "x,y,z,gps_time\n" + format_lines("{},{},{},{}\n", POINTS, TIMESTAMPS)
    result = laspy.read(transform_file(make_file(tmp_path, "a.csv", text), suffix=".las")[0])
    assert result[next(result.point_format.extra_dimension_names)].tolist() == TIMESTAMPS.tolist()


def test_format_with_fixed_columns_refuses_a_scan_without_them(tmp_path):
    with pytest.raises(OutputError, match="needs the fields red, green, blue"):
        transform_file(make_file(tmp_path, "cloud.xyz"), suffix=".xyzrgb")
