import laspy
import numpy as np
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shapes import (
    apply_random_pose,
    compute_mean_error,
    make_asymmetric_mesh,
    make_scan_pair,
    make_transform_degrees,
    sample_noisy_points,
)

import pcreg
from pcreg.geometry.transforms import get_scale_factor, invert_transform, transform_points
from pcreg.options import Unit
from pcreg.registration import scale, units
from pcreg.simulator.shapes import make_box


@pytest.fixture(scope="module")
def pair():
    return make_scan_pair(make_asymmetric_mesh(0), cut=True)


def make_scaling(factor):
    return np.diag([factor, factor, factor, 1])


@pytest.mark.parametrize(("from_unit", "to_unit"), [("mm", "m"), ("m", "mm"), ("in", "mm"), ("cm", "in"), ("ft", "m")])
def test_unit_mismatch_is_reported_and_suggested_options_align(pair, from_unit, to_unit):
    source, reference = pair[0] / Unit(from_unit).meters, pair[1] / Unit(to_unit).meters
    result = pcreg.align(source, reference)
    assert (result.verdict, result.scale) == ("failed", 1)
    assert result.reason.endswith(f"--source-unit {from_unit} --reference-unit {to_unit}")
    assert np.linalg.det(result.transform) == pytest.approx(1)

    result = pcreg.align(source, reference, source_unit=from_unit, reference_unit=to_unit)
    true_transform = make_scaling(1 / Unit(to_unit).meters) @ pair[2] @ make_scaling(Unit(from_unit).meters)
    assert (result.verdict, result.scale) == ("aligned", Unit(from_unit).meters / Unit(to_unit).meters)
    assert compute_mean_error(result.transform, true_transform, source) * Unit(to_unit).meters < 0.001


@pytest.mark.parametrize("factor", [0.1, 1000])
def test_unrelated_scans_of_different_sizes_report_no_unit_mismatch(pair, factor):
    result = pcreg.align(make_scan_pair(make_asymmetric_mesh(1), cut=True)[0] * factor, pair[1])
    assert result.verdict == "failed"
    assert "unit" not in result.reason


def test_scale_invariant_corner_reports_no_unit_mismatch():
    points = sample_noisy_points(make_box(1, 0.8, 0.6), 60_000, np.random.default_rng(0))
    corner = points[::2][np.linalg.norm(points[::2] - [0.5, 0.4, 0], axis=1) < 0.22]
    assert "unit" not in pcreg.align(corner, points[1::2]).reason


def test_aligned_pair_skips_unit_detection(pair, monkeypatch):
    monkeypatch.setattr(units, "list_unit_pairs", None)
    assert pcreg.align(*pair[:2]).verdict == "aligned"


def test_init_may_include_or_omit_unit_conversion(pair, tmp_path):
    source, true_transform = pair[0] * 1000, pair[2] @ make_scaling(0.001)
    np.savetxt(tmp_path / "saved.txt", true_transform)
    for init in (tmp_path / "saved.txt", pair[2]):
        result = pcreg.align(source, pair[1], init=init, method="icp", source_unit="mm", reference_unit="m")
        assert compute_mean_error(result.transform, true_transform, source) < 0.001


@settings(max_examples=5)
@given(st.integers(0, 1000), st.floats(-3, 3))
def test_any_scale_is_estimated(seed, exponent):
    source, reference, true_transform = make_scan_pair(make_asymmetric_mesh(0), seed, cut=True)
    source, true_transform = source / 10**exponent, true_transform @ make_scaling(10**exponent)
    result = pcreg.align(source, reference, estimate_scale=True)
    rotation = result.transform[:3, :3] / result.scale
    assert result.verdict == "aligned"
    assert result.scale == pytest.approx(10**exponent, rel=0.001)
    assert compute_mean_error(result.transform, true_transform, source) < 0.001
    assert np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-9)


def test_scale_of_partial_scan_is_estimated():
    rng = np.random.default_rng(0)
    points = sample_noisy_points(make_asymmetric_mesh(0), 30_000, rng)
    source, true_transform = apply_random_pose(points[points[:, 0] > 0.15], rng)
    result = pcreg.align(source * 7, sample_noisy_points(make_asymmetric_mesh(0), 30_000, rng), estimate_scale=True)
    assert result.verdict == "aligned"
    assert compute_mean_error(result.transform, true_transform @ make_scaling(1 / 7), source * 7) < 0.001


@pytest.mark.parametrize("options", [{"method": "icp"}, {"lock": "yaw"}])
def test_scale_is_refined_from_initial_similarity(pair, options):
    source, true_transform = pair[0] / 3, pair[2] @ make_scaling(3)
    result = pcreg.align(
        source,
        pair[1],
        init=make_transform_degrees([0, 0, 4]) @ make_scaling(1.05) @ true_transform,
        estimate_scale=True,
        **options,
    )
    assert result.verdict == "aligned"
    assert compute_mean_error(result.transform, true_transform, source) < 0.001


@pytest.fixture
def small_scale_grid(monkeypatch):
    """A search that finds nothing tries every factor, which takes seconds."""
    monkeypatch.setattr(scale, "SCALE_OCTAVES", 1)
    monkeypatch.setattr(scale, "SCALE_STEPS_PER_OCTAVE", 2)


@pytest.mark.usefixtures("small_scale_grid")
def test_scale_estimation_rejects_mirror_image_and_unrelated_shape(pair):
    for source in (pair[0] * [-2, 2, 2], make_scan_pair(make_asymmetric_mesh(2), cut=True)[0]):
        result = pcreg.align(source, pair[1], estimate_scale=True)
        assert result.verdict != "aligned"
        assert np.linalg.det(result.transform) > 0


@pytest.mark.usefixtures("small_scale_grid")
def test_a_shape_that_fits_at_any_scale_is_not_aligned():
    rng, cube = np.random.default_rng(0), make_box(1, 1, 1).translate(0.5, 0.5)
    points = sample_noisy_points(cube, 60_000, rng)
    points = points[points.sum(1) < 0.95] @ np.array([[1, 0, 0], [0.6, 1, 0], [-0.4, 0.2, 1]])  # a skewed corner
    assert pcreg.align(points[::2], points[1::2]).verdict == "aligned"
    result = pcreg.align(points[::2], points[1::2], estimate_scale=True)
    assert result.verdict == "ambiguous"
    assert "other scales" in result.reason


def test_a_similarity_is_inverted():
    transform, points = make_transform_degrees([10, 20, 30], [1, 2, 3]) @ make_scaling(25.4), np.eye(3)
    assert get_scale_factor(transform) == pytest.approx(25.4)
    assert np.allclose(transform_points(invert_transform(transform), transform_points(transform, points)), points)


def write_las(path, points, crs):
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = [1e-4] * 3, [0, 0, 0]
    header.add_crs(pyproj.CRS(crs))
    las = laspy.LasData(header)
    las.xyz = points
    las.write(path)
    return path


def test_reason_names_declared_vertical_units(pair, tmp_path):
    source = write_las(tmp_path / "feet.las", 100 * pair[0] * [1, 1, 3937 / 1200], "EPSG:26910+6360")
    result = pcreg.align(source, write_las(tmp_path / "meters.las", 100 * pair[1], "EPSG:26910+5703"))
    assert result.verdict == "failed"
    assert "x and y in m and heights in us-ft, but the reference m and m" in result.reason


def test_suggested_unit_is_declared_survey_foot(pair, tmp_path):
    source = write_las(tmp_path / "feet.las", 100 * pair[0] * 3937 / 1200, "EPSG:2227")
    assert pcreg.align(source, 100 * pair[1]).reason.endswith("--source-unit us-ft --reference-unit m")
