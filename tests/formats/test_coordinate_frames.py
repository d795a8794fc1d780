"""The CRS, PCD's VIEWPOINT, and the LAS records that describe coordinates."""

import struct

import laspy
import numpy as np
import pypcd4
import pyproj
import pytest
from format_samples import (
    LABELS,
    POINTS,
    TRANSFORM,
    encode_las_points,
    encode_pcd_text,
    format_lines,
    make_file,
    read_with_open3d,
    read_with_pdal,
    transform_file,
    write_e57_scans,
)
from laspy.vlrs.known import WktCoordinateSystemVlr
from numpy.testing import assert_allclose

from pcreg.formats import read_scan
from pcreg.geometry.transforms import transform_points

CUSTOM_PROJECTION = "+proj=tmerc +lon_0=7.3 +x_0=1234 +ellps=GRS80 +units=ft"
GLOBAL_SHIFT = "500000 4000000 0 1 0 0 0"


def encode_wkt_las(definition, version="1.4", point_format=6):
    record = WktCoordinateSystemVlr(pyproj.CRS(definition).to_wkt())
    return encode_las_points(version, point_format, [record], wkt_bit=version == "1.4")


def encode_geotiff_las(keys, version="1.2", point_format=3):
    values = [1, 1, 0, len(keys), *(value for key, code in ({1024: 1} | keys).items() for value in (key, 0, 1, code))]
    record = laspy.VLR("LASF_Projection", 34735, record_data=struct.pack(f"<{len(values)}H", *values))
    return encode_las_points(version, point_format, [record])


def read_crs_with_pdal(path):
    return pyproj.CRS(read_with_pdal(path)[0]["srs"]["compoundwkt"])


def encode_viewpoint_pcd(viewpoint):
    return encode_pcd_text("x y z", "4 4 4", "F F F", format_lines("{} {} {}\n", POINTS), viewpoint=viewpoint)


def read_viewpoint(path):
    return " ".join(f"{value:.9g}" for value in pypcd4.PointCloud.from_path(path).metadata.viewpoint)


@pytest.mark.parametrize("reference_encoding", ["WKT", "GeoTIFF", "E57"])
@pytest.mark.parametrize("source_format", [("1.2", 3), ("1.4", 1), ("1.4", 6), None], ids=str)
def test_pdal_finds_the_references_crs(tmp_path, source_format, reference_encoding):
    reference = {
        "WKT": lambda: make_file(tmp_path, "site.las", encode_wkt_las("EPSG:26910+6360")),
        "GeoTIFF": lambda: make_file(tmp_path, "site.las", encode_geotiff_las({3072: 26910, 4096: 6360})),
        "E57": lambda: write_e57_scans(tmp_path / "site.e57", ({}, {}), crs="EPSG:26910+6360"),
    }[reference_encoding]()
    if source_format is None:
        source = make_file(tmp_path, "cloud.xyz")
    else:
        source = make_file(tmp_path, "a.las", encode_wkt_las(32633, *source_format))
    output, warnings = transform_file(source, suffix=".las", reference=read_scan(reference))
    header = laspy.read(output).header
    assert warnings == ["took the reference's CRS"]
    assert source_format in (None, (str(header.version), header.point_format.id))
    assert {record.record_id for record in header.vlrs if record.user_id == "LASF_Projection"} == {
        2112 if header.global_encoding.wkt else 34735
    }
    assert header.global_encoding.wkt or header.point_format.id < 6
    assert not header.global_encoding.wkt or header.version.minor == 4
    assert [component.to_epsg() for component in read_crs_with_pdal(output).sub_crs_list] == [26910, 6360]


def test_crs_without_an_epsg_code_raises_the_las_version(tmp_path):
    reference = read_scan(make_file(tmp_path, "site.las", encode_wkt_las(CUSTOM_PROJECTION)))
    output, warnings = transform_file(make_file(tmp_path, "a.las", encode_las_points("1.2", 3)), reference=reference)
    assert "written as LAS 1.4" in warnings[0]
    assert read_crs_with_pdal(output).equals(CUSTOM_PROJECTION)


def test_geotiff_unit_keys_survive_the_conversion_to_wkt(tmp_path):
    reference = read_scan(
        make_file(tmp_path, "site.las", encode_geotiff_las({3072: 26910, 3076: 9002, 4096: 5703, 4099: 9003}))
    )
    output, _ = transform_file(make_file(tmp_path, "cloud.las"), reference=reference)
    assert_allclose(
        [axis.unit_conversion_factor for axis in read_crs_with_pdal(output).axis_info], [0.3048, 0.3048, 1200 / 3937]
    )


def test_crs_that_cannot_be_converted_is_not_reported_as_taken(tmp_path):
    reference = read_scan(make_file(tmp_path, "site.las", encode_geotiff_las({2048: 4269, 3072: 32767})))
    output, warnings = transform_file(make_file(tmp_path, "a.las", encode_wkt_las(32633)), reference=reference)
    assert warnings == ["has no CRS: the reference's cannot be converted to WKT"]
    assert laspy.read(output).header.parse_crs() is None


@pytest.mark.parametrize(
    "definition",
    [pyproj.CRS(32610).to_wkt("WKT1_GDAL"), "EPSG:32610", 'PROJCS["UTM",AUTHORITY["EPSG","32610"]]'],
    ids=["WKT", "code", "stub"],
)
def test_e57_crs_is_kept_in_las_and_named_elsewhere(tmp_path, definition):
    source = write_e57_scans(tmp_path / "a.e57", ({}, {}), crs=definition)
    assert transform_file(source, suffix=".ply")[1] == ["left out in the conversion to PLY: CRS"]
    assert read_crs_with_pdal(transform_file(source, suffix=".las")[0]).to_epsg() == 32610


def test_e57_crs_that_is_free_text_is_reported_as_dropped(tmp_path):
    source = write_e57_scans(tmp_path / "a.e57", ({}, {}), crs="local")
    assert transform_file(source, suffix=".las")[1] == ["dropped the CRS, which is not WKT or a known EPSG code"]


@pytest.mark.parametrize(
    ("encode", "crs", "expected"),
    [
        (encode_wkt_las, "EPSG:2227", ("us-ft", None)),
        (encode_wkt_las, "EPSG:26910+6360", ("m", "us-ft")),
        (encode_wkt_las, "EPSG:4979", (None, "m")),
        (encode_wkt_las, CUSTOM_PROJECTION, ("ft", None)),
        (encode_geotiff_las, {3072: 2227}, ("us-ft", None)),
        (encode_geotiff_las, {3072: 26910, 4096: 5703, 4099: 9003}, ("m", "us-ft")),
        (encode_geotiff_las, {3072: 26910, 4096: 5103, 4099: 9002}, ("m", "ft")),
        (encode_geotiff_las, {3072: 32767, 3076: 9002}, ("ft", None)),
        (lambda _: encode_las_points("1.2", 0), None, (None, None)),
    ],
)
def test_declared_units(tmp_path, encode, crs, expected):
    assert read_scan(make_file(tmp_path, "a.las", encode(crs))).declared_units == expected


@pytest.mark.parametrize("viewpoint", ["0 0 0 1 0 0 0", GLOBAL_SHIFT])
def test_pcd_points_are_transformed_and_the_viewpoint_is_not(tmp_path, viewpoint):
    source = make_file(tmp_path, "a.pcd", encode_viewpoint_pcd(viewpoint))
    output, warnings = transform_file(source)
    assert read_viewpoint(output) == viewpoint
    for reported in (warnings, transform_file(source, suffix=".ply")[1]):
        assert [f"VIEWPOINT {viewpoint}" in warning for warning in reported] == [True] * (viewpoint == GLOBAL_SHIFT)
    assert_allclose(read_with_open3d(output).points, transform_points(TRANSFORM, POINTS), atol=1e-6)


@pytest.mark.parametrize("reference_viewpoint", ["0 0 0 1 0 0 0", "0 0 0 0 1 0 0"])
@pytest.mark.parametrize("source_name", ["shifted.pcd", "no_viewpoint.pcd", "cloud.xyz"])
def test_aligned_pcd_takes_the_references_viewpoint(tmp_path, source_name, reference_viewpoint):
    make_file(tmp_path, "shifted.pcd", encode_viewpoint_pcd(GLOBAL_SHIFT))
    make_file(tmp_path, "no_viewpoint.pcd", encode_viewpoint_pcd("").replace("VIEWPOINT \n", ""))
    make_file(tmp_path, "cloud.xyz")
    reference = read_scan(make_file(tmp_path, "site.pcd", encode_viewpoint_pcd(reference_viewpoint)))
    output, _ = transform_file(tmp_path / source_name, suffix=".pcd", reference=reference)
    assert read_scan(output).content.frame == reference.content.frame
    assert_allclose(read_with_open3d(output).points, transform_points(TRANSFORM, POINTS), atol=1e-6)


def test_spatial_index_records_are_dropped_and_others_kept(tmp_path):
    records = [laspy.VLR(*key, record_data=bytes(28)) for key in [("LAStools", 10), ("LAStools", 30), ("Survey", 10)]]
    make_file(tmp_path, "a_moved.lax", "LASX")
    output, warnings = transform_file(make_file(tmp_path, "a.las", encode_las_points("1.4", 6, records)))
    assert [record.user_id for record in laspy.read(output).header.vlrs] == ["Survey"]
    assert "LAStools" in warnings[0]
    assert "a_moved.lax" in warnings[1]
    assert read_with_pdal(output)[0]["count"] == len(POINTS)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("source_name", ["a.las", "a.csv"])
def test_extra_bytes_ranges_match_the_written_values(tmp_path, source_name, suffix, monkeypatch):
    monkeypatch.setattr("pcreg.formats.las_writing.POINTS_PER_CHUNK", 5)
    dimensions = [laspy.ExtraBytesParams("label", "i2"), laspy.ExtraBytesParams("normal", "3f4")]
    make_file(tmp_path, "a.las", encode_las_points("1.4", 6, [], dimensions, label=LABELS, normal=POINTS))
    make_file(tmp_path, "a.csv", "x,y,z,label,size\n" + format_lines("{0},{1},{2},{3},{0}\n", POINTS, LABELS))
    result = laspy.read(transform_file(tmp_path / source_name, suffix=suffix)[0])
    descriptors = result.header.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs
    assert len(descriptors) == 2
    for descriptor in descriptors:
        values = np.reshape(result[descriptor.format_name()], (len(POINTS), -1))
        assert_allclose([descriptor.min, descriptor.max], [values.min(axis=0), values.max(axis=0)])


def test_links_to_external_waveforms_are_removed(tmp_path):
    data = bytearray(encode_las_points("1.3", 4, wavepacket_index=np.ones(12, "u1")))
    data[6] |= 4  # the global encoding bit for an external .wdp file
    output, warnings = transform_file(make_file(tmp_path, "a.las", bytes(data)))
    result = laspy.read(output)
    assert not result.header.global_encoding.waveform_data_packets_external
    assert not result["wavepacket_index"].any()
    assert ".wdp" in warnings[0]
