import json
from pathlib import Path

import laspy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapes import REFERENCE, SOURCE, make_asymmetric_mesh, make_scan_pair, save_obj

import pcreg
from pcreg.geometry.sampling import sample_surface
from pcreg.geometry.transforms import invert_transform, make_transform, sample_random_rotation, transform_points
from pcreg.reports.summary import format_fraction_within

CORNERS = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)]) * [3.0, 2, 1]
QUADS = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
FACES = np.r_[QUADS[:, :3], QUADS[:, [0, 2, 3]]]
UTM_OFFSET = np.array([512_345.0, 5_412_345.0, 321.0])


def compute_box_distances(points):
    excess = abs(points) - CORNERS.max(0)
    return np.linalg.norm(excess.clip(min=0), axis=1) + excess.max(1).clip(max=0)


def sample_torus(point_count, seed, offset=0.0):
    major_angle, minor_angle = np.random.default_rng(seed).uniform(0, 2 * np.pi, (2, point_count))
    axis_distance = 1 + (0.4 + offset) * np.cos(minor_angle)
    return np.column_stack(
        [axis_distance * np.cos(major_angle), axis_distance * np.sin(major_angle), (0.4 + offset) * np.sin(minor_angle)]
    )


def sample_terrain(point_count, seed, width=10):
    """Sample a valley. Its convex side faces down, so upward and outward normals are opposite."""
    xy = np.random.default_rng(seed).uniform(-width, width, (point_count, 2))
    return np.column_stack([xy, 0.01 * xy[:, 0] ** 2])


@pytest.fixture(scope="module")
def box_mesh(tmp_path_factory):
    return pcreg.read(save_obj(tmp_path_factory.mktemp("box_mesh") / "box.obj", CORNERS, FACES))


@given(st.integers(0, 1000), st.sampled_from([1, 0.001, 25.4]))
def test_distances_to_a_mesh_are_exact_under_any_similarity_transform(box_mesh, seed, scale):
    rng = np.random.default_rng(seed)
    points, reference_from_source = (
        rng.normal(0, 2, (300, 3)),
        make_transform(scale * sample_random_rotation(rng), rng.normal(size=3)),
    )
    assert np.allclose(
        pcreg.deviation(
            transform_points(invert_transform(reference_from_source), points), box_mesh, reference_from_source
        ).distances,
        compute_box_distances(points),
    )


@pytest.mark.parametrize("offset", [0.02, -0.02])
def test_outside_is_positive_everywhere_on_a_torus(offset):
    deviation = pcreg.deviation(sample_torus(3000, 1, offset) + UTM_OFFSET, sample_torus(25_000, 2) + UTM_OFFSET)
    assert len(deviation.measured) == 3000
    assert abs(deviation.distances - offset).max() < abs(offset) / 4


def test_sign_is_consistent_across_sharp_edges_of_a_cloud():
    rng = np.random.default_rng(0)
    points = sample_surface(CORNERS * 1.3, FACES, 2000, rng)
    deviation = pcreg.deviation(points, sample_surface(CORNERS, FACES, 20_000, rng))
    assert len(deviation.measured) > 0.97 * len(points)
    assert (deviation.measured > 0).all()
    assert np.nanmedian(abs(deviation.distances - compute_box_distances(points))) < 0.005


def test_up_is_positive_on_ground_unless_normals_are_stored():
    source, reference = sample_terrain(500, 1, 9) + np.array([0, 0, 0.3]), sample_terrain(8000, 2)
    assert np.allclose(pcreg.deviation(source, reference).distances, 0.3, atol=0.01)
    with_normals = np.column_stack([reference, np.tile([0, 0, -1], (len(reference), 1))])
    assert np.allclose(pcreg.deviation(source, with_normals).distances, -0.3, atol=0.01)


def test_points_beyond_the_boundary_are_nan_but_a_large_deviation_is_measured():
    source = sample_terrain(4000, 1, 20)
    source[0] = 0, 0, 5
    deviation = pcreg.deviation(source, sample_terrain(8000, 2), tolerance=0.05)
    max_coordinates = abs(source[:, :2]).max(1)
    assert np.isnan(deviation.distances[max_coordinates > 11.5]).all()
    assert np.isfinite(deviation.distances[max_coordinates < 10]).all()
    assert deviation.distances[0] == pytest.approx(5, abs=0.02)
    assert deviation.within == 1 - 1 / len(deviation.measured)


def test_identical_clouds_have_zero_deviation_and_disjoint_clouds_have_no_statistics():
    cloud = sample_terrain(2000, 0)
    assert pcreg.deviation(cloud, cloud).percentiles[100] == 0
    statistics = pcreg.deviation(cloud + np.array([1000, 0, 0]), cloud, tolerance=1).to_dict()
    assert [statistics[key] for key in ("measured", "mean", "rms", "percentiles", "within")] == [
        0,
        None,
        None,
        {},
        None,
    ]


def test_statistics_match_known_distances(box_mesh):
    heights = np.linspace(-0.25, 0.75, 101)
    deviation = pcreg.deviation(np.column_stack([heights, heights, 1 + heights]), box_mesh, tolerance=0.105)
    assert (deviation.mean, deviation.rms) == pytest.approx((0.25, np.sqrt(np.mean(heights**2))))
    assert deviation.percentiles == pytest.approx({50: 0.25, 90: 0.65, 95: 0.7, 99: 0.74, 100: 0.75})
    assert deviation.within == 21 / 101
    assert format_fraction_within(0.999999, 10**6, 0.1) == "99.99% within 0.1 (1 outside)"


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".laz", ".csv", ".txt"])
def test_output_preserves_source_rows_and_fields(box_mesh, tmp_path, suffix):
    (tmp_path / "scan.csv").write_text("x,y,z,temperature\n0,0,0.5,7\nnan,nan,nan,8\n1,1,-0.25,9\n")
    deviation = pcreg.deviation(tmp_path / "scan.csv", box_mesh, make_transform(np.eye(3), np.array([0, 0, 1])))
    deviation.write(tmp_path / f"out{suffix}")
    written = pcreg.read(tmp_path / f"out{suffix}")
    assert np.allclose(written.points, [[0, 0, 1.5], [1, 1, 0.75]])
    assert written.content.fields["deviation"][:][written.finite].tolist() == [0.5, -0.25]
    assert written.content.fields["temperature"][:][written.finite].tolist() == [7, 9]


def test_a_las_file_with_deviations_can_be_measured_again(box_mesh, tmp_path):
    pcreg.deviation(np.array([[0, 0, 1.5], [1, 1, 1.25]]), box_mesh).write(tmp_path / "first.las")
    warnings = pcreg.deviation(tmp_path / "first.las", box_mesh, np.diag([2, 2, 2, 1])).write(tmp_path / "second.las")
    assert np.allclose(laspy.read(tmp_path / "second.las").deviation, [2, 1.5])
    assert warnings == ["replaced the source's existing deviation field"]


def test_bump_is_detected_against_a_mesh_in_another_unit(run_cli):
    vertices, triangles = make_asymmetric_mesh(0)
    source, _, reference_from_source = make_scan_pair((vertices, triangles), noise=0)
    aligned_points = transform_points(reference_from_source, source)
    is_bump = np.linalg.norm(aligned_points - aligned_points[0], axis=1) < 0.08
    aligned_points[is_bump] += (
        0.02 * (aligned_points[0] - vertices.mean(0)) / np.linalg.norm(aligned_points[0] - vertices.mean(0))
    )
    np.save("scan.npy", transform_points(invert_transform(reference_from_source), aligned_points))
    model, units = save_obj("model.obj", 1000 * vertices, triangles), ["--source-unit", "m", "--reference-unit", "mm"]
    exit_code, stdout, _ = run_cli(
        "align", "scan.npy", model, *units, "--deviation", "d.ply", "--tolerance", 2, "--json"
    )
    distances = pcreg.read("d.ply").content.fields["deviation"]
    assert exit_code == 0
    assert abs(distances[~is_bump]).max() < 0.3
    assert 10 < np.median(distances[is_bump]) < 20.3
    assert json.loads(stdout)["deviation"]["within"] == (~is_bump).mean()


@pytest.mark.parametrize(
    ("arguments", "expected_exit_code", "cause"),
    [
        (["--deviation", "d.stl"], 1, "must end in"),
        (["--deviation", "source_to_reference.ply"], 1, "two outputs"),
        (["--deviation", REFERENCE, "--force"], 1, "is an input"),
        (["--tolerance", "0"], 2, "above 0"),
        (["--tolerance", "nan"], 2, "above 0"),
    ],
)
def test_invalid_options_print_one_line_and_write_nothing(run_cli, arguments, expected_exit_code, cause):
    exit_code, _, stderr = run_cli("align", SOURCE, REFERENCE, *arguments)
    assert (exit_code, stderr.count("\n"), list(Path().iterdir())) == (expected_exit_code, 1, [])
    assert cause in stderr


def test_invalid_pose_and_degenerate_references_are_rejected(box_mesh, tmp_path):
    with pytest.raises(pcreg.OptionError, match="4x4"):
        pcreg.deviation(CORNERS, box_mesh, np.eye(3))
    with pytest.raises(pcreg.InputError, match="too few points"):
        pcreg.deviation(box_mesh, CORNERS)
    with pytest.raises(pcreg.InputError, match="area"):
        pcreg.deviation(box_mesh, save_obj(tmp_path / "line.obj", np.eye(3) * [1, 0, 0], [[0, 1, 2]]))
