"""Scans that differ in extent, density or kind. Objects are 0.2 m across, and the error must be below 0.3 mm."""

import numpy as np
import pytest
from shapes import (
    apply_random_pose,
    compute_mean_error,
    make_housing_mesh,
    make_statue_mesh,
    make_street_mesh,
    sample_noisy_points,
    save_obj,
    scan_lidar_sweep,
    scan_orthographic,
)

import pcreg
from pcreg.geometry.transforms import invert_transform, transform_points
from pcreg.inputs.scans import prepare_scan
from pcreg.simulator.shapes import concatenate_meshes, make_box, make_cylinder

TOLERANCE = 0.0003


def assert_aligns(source, reference, rng, tolerance=TOLERANCE, outliers=(), swapped=False):
    transformed, true_transform = apply_random_pose(np.concatenate([source, *outliers]), rng)
    result = pcreg.align(reference, transformed) if swapped else pcreg.align(transformed, reference)
    assert result.verdict == "aligned"
    transform = invert_transform(result.transform) if swapped else result.transform
    assert (
        compute_mean_error(transform, true_transform, transform_points(invert_transform(true_transform), source))
        < tolerance
    )
    return result


@pytest.mark.parametrize(("seed", "swapped"), [(0, False), (1, False), (2, True)])
def test_fifteen_percent_of_a_statue(seed, swapped):
    rng = np.random.default_rng(seed)
    points, whole = (sample_noisy_points(make_statue_mesh(seed), 80_000, rng) for _ in range(2))
    distances = np.linalg.norm(points - rng.choice(points), axis=1)
    assert_aligns(points[distances < np.quantile(distances, 0.15)], whole, rng, swapped=swapped)


def test_one_sweep_against_a_map_of_ten_others():
    rng, scene = np.random.default_rng(0), make_street_mesh(0)
    map_points = np.concatenate([scan_lidar_sweep(scene, x, rng) for x in np.linspace(-45, 45, 10)])
    assert_aligns(scan_lidar_sweep(scene, 20, rng), map_points, rng, tolerance=0.02)  # the range noise


@pytest.mark.parametrize("swapped", [False, True])
def test_1500_points_against_80000(swapped):
    rng = np.random.default_rng(0)
    assert_aligns(
        sample_noisy_points(make_statue_mesh(3), 1500, rng),
        sample_noisy_points(make_statue_mesh(3), 80_000, rng),
        rng,
        swapped=swapped,
    )


@pytest.mark.parametrize(
    ("count", "center", "sigma"),
    [(600, 0, 5), (2000, 0, 0.4), (300, 500, 0.3), (1, 1e9, 1)],
    ids=["scattered", "near", "distant cluster", "single"],
)
def test_outliers_do_not_affect_transform(count, center, sigma):
    rng = np.random.default_rng(0)
    source, reference = (sample_noisy_points(make_statue_mesh(4), 20_000, rng) for _ in range(2))
    assert_aligns(source, reference, rng, outliers=[rng.normal(center, sigma, (count, 3))])


@pytest.mark.parametrize(("wall", "swapped"), [(0.001, False), (0.002, True), (0.006, False)])
def test_one_sided_scan_converges_to_outer_wall_of_cad_housing(wall, swapped, tmp_path):
    rng, mesh = np.random.default_rng(0), make_housing_mesh(wall)
    scan = scan_orthographic(mesh, np.array([0.6, -0.7, 0.8]), rng)
    result = assert_aligns(scan, save_obj(tmp_path / "cad.obj", *mesh), rng, tolerance=0.00003, swapped=swapped)
    assert result.rmse < 0.0001  # the scan's own noise: points sampled from the mesh would add theirs


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_two_small_pins_constrain_translation_on_thin_plate(seed, tmp_path):
    rng = np.random.default_rng([seed, 1])
    pins = [
        make_cylinder(0.008, 0.012, 48).translate(-0.05, 0.03),
        make_cylinder(0.005, 0.008, 48).translate(0.05, 0.05),
    ]
    mesh = concatenate_meshes(
        [
            make_box(0.2, 0.14, 0.004),
            make_box(0.004, 0.14, 0.05).translate(0.098),
            make_box(0.03, 0.01, 0.01).translate(0.01, -0.04),
            *pins,
        ]
    )
    scan = scan_orthographic(mesh, np.array([-0.5, rng.normal(0, 0.4), 1]), rng)
    source, true_transform = apply_random_pose(scan, rng)
    result = pcreg.align(source, save_obj(tmp_path / "plate.obj", *mesh))
    assert result.verdict != "failed"  # the flipped plate differs only by the pins, and may be an alternative
    assert compute_mean_error(result.transform, true_transform, source) < 0.00005


def test_hidden_surfaces_of_cad_model_are_removed_on_retry(tmp_path):
    rng, floors = (
        np.random.default_rng(0),
        [make_box(0.19, 0.11, 0.001).translate(z=z) for z in np.arange(0.006, 0.056, 0.005)],
    )
    scan = scan_orthographic(make_housing_mesh(0.002), np.array([0.6, -0.7, 0.8]), rng)
    model = prepare_scan(save_obj(tmp_path / "cad.obj", *concatenate_meshes([make_housing_mesh(0.002), *floors])))
    x, y, z = model.cloud.remove_hidden_points(seed=0).samples.points.T
    assert np.mean((np.abs(x) < 0.09) & (np.abs(y) < 0.05) & (np.abs(z - 0.03) < 0.02)) < 0.02
    assert_aligns(scan, model, rng)
