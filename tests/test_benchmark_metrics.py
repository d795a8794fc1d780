"""Metrics and protocols, against analytic cases and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pcreg.evaluation import metrics, threedmatch_run
from pcreg.evaluation.choices import Protocol
from pcreg.evaluation.feature_matching import FragmentFeatures, compute_mutual_inlier_ratio
from pcreg.evaluation.modelnet_run import summarize_rows
from pcreg.evaluation.protocols import make_shape_pair, select_test_shapes
from pcreg.geometry.transforms import make_transform, transform_points

SEEDS = st.integers(0, 10**6)
IDENTITY = np.eye(4)


def make_euler_transform(axes="z", degrees=0, translation=(0, 0, 0)):
    return make_transform(Rotation.from_euler(axes, degrees, degrees=True).as_matrix(), np.array(translation, float))


def sample_volume_cloud(seed=0):
    """Sample points with unit normals in a cube's volume, so that no two are close together."""
    points = np.random.default_rng(seed).uniform(-0.5, 0.5, (2048, 3))
    return np.column_stack([points, points / np.linalg.norm(points, axis=1, keepdims=True)]).astype(np.float32)


@given(SEEDS, st.sampled_from(["xyz", "zyx"]))
def test_euler_angles_are_scipys_extrinsic_ones(seed, order):
    rotation = Rotation.random(rng=seed)
    assert metrics.compute_euler_degrees(rotation.as_matrix(), order) == pytest.approx(
        rotation.as_euler(order, degrees=True)
    )


def test_errors_match_analytic_values():
    ground_truth, estimate = (
        make_euler_transform("xyz", [10, 20, 30], (1, 2, 3)),
        make_euler_transform("xyz", [13, 20, 24], (1.3, 2, 2.6)),
    )
    expected = {"r_mse": 15, "r_mae": 3, "t_mse": 0.25 / 3, "t_mae": 0.7 / 3}
    assert metrics.compute_anisotropic_errors(estimate, ground_truth, "xyz") == pytest.approx(expected)
    errors = metrics.compute_isotropic_errors(
        make_euler_transform("z", 50, (1.3, 2, 2.6)), make_euler_transform("z", 20, (1, 2, 3))
    )
    assert errors == pytest.approx({"rotation_error": 30, "translation_error": 0.5})


def test_euler_differences_do_not_wrap():
    assert metrics.compute_anisotropic_errors(make_euler_transform("z", 179), make_euler_transform("z", -179), "xyz")[
        "r_mae"
    ] == pytest.approx(358 / 3)


def test_summary_includes_failed_pairs_and_derives_rmse_from_mean_mse():
    def make_row(degrees, verdict):
        estimate = make_euler_transform("z", degrees)
        errors = metrics.compute_isotropic_errors(estimate, IDENTITY) | metrics.compute_anisotropic_errors(
            estimate, IDENTITY, "xyz"
        )
        return errors | {"chamfer": 0, "seconds": 1, "verdict": verdict}

    summary = summarize_rows(
        [make_row(0, "aligned"), make_row(3, "failed"), make_row(6, "aligned"), make_row(171, "failed")]
    )
    assert summary["r_rmse"] == pytest.approx(np.sqrt((9 + 36 + 171**2) / 12))
    keys = "pairs", "rotation_error", "rotation_median", "over_5_degrees", "wrong_aligned"
    assert [summary[key] for key in keys] == pytest.approx([4, 45, 4.5, 0.5, 1])


def test_chamfer_matches_analytic_value():
    complete_cloud, ground_truth = np.array([[0.0, 0, 0], [10, 0, 0]]), make_euler_transform("z", 90, (5, 0, 0))
    source, reference = transform_points(np.linalg.inv(ground_truth), complete_cloud[:1]), np.array([[10, 0.1, 0]])
    estimate = make_euler_transform(translation=(0, 0.3, 0)) @ ground_truth
    assert metrics.compute_modified_chamfer(estimate, ground_truth, source, reference, complete_cloud) == pytest.approx(
        0.3**2 + 0.2**2
    )


def test_chamfer_is_zero_for_a_symmetric_transform():
    angles, heights = np.meshgrid(np.radians(np.arange(0, 360, 5)), np.linspace(0, 1, 20))
    radii = 0.2 + 0.3 * heights**2
    axisymmetric_cloud = np.stack([radii * np.cos(angles), radii * np.sin(angles), heights], axis=-1).reshape(-1, 3)
    crops = axisymmetric_cloud[axisymmetric_cloud[:, 0] > -0.1], axisymmetric_cloud[axisymmetric_cloud[:, 1] > -0.1]
    assert metrics.compute_isotropic_errors(make_euler_transform("z", 30), IDENTITY)["rotation_error"] == pytest.approx(
        30
    )
    assert metrics.compute_modified_chamfer(make_euler_transform("z", 30), IDENTITY, *crops, axisymmetric_cloud) < 1e-20
    assert metrics.compute_modified_chamfer(make_euler_transform("x", 30), IDENTITY, *crops, axisymmetric_cloud) > 0.01


def test_chamfer_penalizes_overlaid_crops():
    x = np.linspace(0, 1, 101)[:, None]
    complete_cloud = np.column_stack([x, 0.1 * np.sin(2 * np.pi * x), 0 * x])
    source, reference = complete_cloud[:70], complete_cloud[31:]
    overlaid = make_euler_transform(translation=reference.mean(0) - source.mean(0))

    def compute_plain_chamfer(estimate):
        clouds = transform_points(estimate, source), reference
        return sum(np.mean(KDTree(target).query(query)[0] ** 2) for target, query in (clouds, clouds[::-1]))

    assert compute_plain_chamfer(overlaid) < compute_plain_chamfer(IDENTITY)
    assert metrics.compute_modified_chamfer(IDENTITY, IDENTITY, source, reference, complete_cloud) == 0
    assert metrics.compute_modified_chamfer(overlaid, IDENTITY, source, reference, complete_cloud) > 0.005


@given(SEEDS)
def test_the_information_matrix_gives_the_rmse_of_its_points(seed):
    rng = np.random.default_rng(seed)
    points, ground_truth = (
        rng.normal(size=(50, 3)) + 2,
        make_euler_transform("xyz", rng.uniform(-180, 180, 3), rng.normal(size=3)),
    )
    # A small rotation with the quaternion (1, q) displaces a point p by 2 q x p.
    jacobians = [np.hstack([np.eye(3), 2 * np.cross(np.eye(3), point).T]) for point in points]
    information_matrix = sum(jacobian.T @ jacobian for jacobian in jacobians)
    estimate = ground_truth @ make_euler_transform("xyz", rng.normal(0, 0.3, 3), rng.normal(0, 0.05, 3))
    rmse = np.sqrt(
        np.mean(np.sum((transform_points(estimate, points) - transform_points(ground_truth, points)) ** 2, axis=1))
    )
    assert metrics.compute_information_rmse(estimate, ground_truth, information_matrix) == pytest.approx(rmse, rel=0.02)


def test_inlier_ratio_counts_only_mutual_correspondences():
    def make_features(x_coordinates, degrees):
        return FragmentFeatures(
            np.outer(x_coordinates, [1.0, 0, 0]), np.c_[np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]
        )

    # The last source point would be an inlier, but its nearest descriptor is nearer to the first source point.
    source, reference = make_features([0, 1, 2, 0], [0, 90, 180, 10]), make_features([7.2, 5.09, 6], [180, 0, 90])
    assert compute_mutual_inlier_ratio(source, reference, make_euler_transform(translation=(5, 0, 0))) == pytest.approx(
        2 / 3
    )


def test_3dmatch_median_errors_cover_only_registered_pairs():
    def summarize_scene(*errors):
        return threedmatch_run.summarize_rows(
            [
                {"verdict": None, "registered": error < 9, "rotation_error": error, "translation_error": error / 100}
                for error in errors
            ]
        )

    scenes = [summarize_scene(1, 3, 90, 120, 170), summarize_scene(6), summarize_scene(90)]
    assert [scene["rotation_median"] for scene in scenes] == [2, 6, None]
    mean = threedmatch_run.aggregate_scenes(scenes)
    assert [mean["rotation_median"], mean["translation_median"]] == pytest.approx([4, 0.04])


def test_scenes_have_equal_weight():
    scenes = [
        {"scene": "a", "pairs": 90, "registration_recall": 1},
        {"scene": "b", "pairs": 10, "registration_recall": 0},
    ]
    assert threedmatch_run.aggregate_scenes(scenes) == {"scene": "mean", "pairs": 100, "registration_recall": 0.5}


@given(SEEDS, st.sampled_from(Protocol))
def test_ground_truth_aligns_the_source_with_the_complete_shape(seed, protocol):
    source, reference, ground_truth, complete_cloud = make_shape_pair(protocol, sample_volume_cloud(), seed)
    assert source.shape == reference.shape == (717 if protocol == "crop" else 1024, 3 if protocol.is_dcp else 6)
    assert len(complete_cloud) == (2048 if protocol in ("jitter", "crop") else 1024)
    chamfer = metrics.compute_modified_chamfer(ground_truth, ground_truth, source, reference, complete_cloud)
    assert chamfer == pytest.approx(0 if protocol in ("clean", "dcp-unseen") else 6e-4, rel=0.15, abs=1e-12)


def test_first_pair_has_the_published_transform():
    """The first six numbers of NumPy's legacy generator with seed 0 are frozen by NumPy's compatibility guarantee."""
    x, y, z, *translation = 0.5488135, 0.71518937, 0.60276338, 0.54488318, 0.4236548, 0.64589411
    transform = make_euler_transform("zyx", [45 * z, 45 * y, 45 * x], np.subtract(translation, 0.5))
    for protocol in Protocol:
        expected = transform if protocol.is_dcp else np.linalg.inv(transform)
        assert make_shape_pair(protocol, sample_volume_cloud(), 0).reference_from_source == pytest.approx(
            expected, abs=1e-7
        )


def test_crop_uses_the_published_order_of_random_draws():
    cloud, pair = sample_volume_cloud(), make_shape_pair(Protocol.CROP, sample_volume_cloud(), 7)
    crops = []
    for azimuth_draw, height_draw in np.random.RandomState(7).rand(2, 2):
        azimuth, polar = 2 * np.pi * azimuth_draw, np.arccos(2 * height_draw - 1)
        direction = np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)
        crops.append(cloud[np.sort(np.argsort(cloud[:, :3] @ direction)[-1433:])])
    crops[0] = np.c_[
        transform_points(np.linalg.inv(pair.reference_from_source), crops[0][:, :3]),
        crops[0][:, 3:] @ pair.reference_from_source[:3, :3],
    ]
    rng = np.random.RandomState(7)
    source, reference = (crop[rng.permutation(1433)[:717]] for crop in crops)
    for points in source, reference:
        points[:, :3] += 0.01 * rng.randn(717, 3)
    assert pair.reference == pytest.approx(reference[rng.permutation(717)], abs=1e-6)
    assert pair.source == pytest.approx(source[rng.permutation(717)], abs=1e-6)


@pytest.mark.parametrize("separate", [False, True])
def test_dcp_correspondences_are_exact_unless_the_noise_is_separate(separate):
    source, reference, ground_truth, _ = make_shape_pair(
        Protocol.DCP_NOISE, sample_volume_cloud(), 3, separate_noise=separate
    )
    distances = KDTree(reference).query(transform_points(ground_truth, source))[0]
    assert distances.mean() > 0.015 if separate else distances.max() < 1e-6


def test_protocols_select_the_expected_classes():
    labels = np.array([25, 0, 19, 20])
    assert [select_test_shapes(protocol, labels).tolist() for protocol in Protocol] == [[0, 3]] * 4 + [[0, 1, 2, 3]]
