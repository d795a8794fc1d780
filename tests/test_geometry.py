import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcreg.geometry.kdtree import KdTree, compute_point_spacing
from pcreg.geometry.normals import compute_smallest_eigenpair, fit_local_planes
from pcreg.geometry.sampling import count_occupied_voxels, downsample_voxels, sample_strided_points, sample_surface
from pcreg.geometry.transforms import (
    compute_pose_rmse,
    compute_rotation_degrees,
    convert_rotation_vector,
    estimate_rigid_transform,
    invert_transform,
    make_transform,
    sample_random_rotation,
    transform_points,
)
from pcreg.geometry.voxel_size import select_voxel_size

rngs = st.integers(0, 2**32).map(np.random.default_rng)


def sample_random_transform(rng):
    return make_transform(sample_random_rotation(rng), rng.normal(size=3))


@given(rngs)
def test_rigid_estimate_recovers_transform_and_ignores_zero_weights(rng):
    transform, points = sample_random_transform(rng), rng.normal(size=(20, 3))
    targets, weights = transform_points(transform, points), rng.uniform(0.1, 1, 20)
    targets[:5], weights[:5] = 100, 0
    assert np.allclose(estimate_rigid_transform(points, targets, weights), transform)
    assert np.allclose(invert_transform(transform) @ transform, np.eye(4))


@given(rngs)
def test_rigid_estimate_is_never_a_reflection(rng):
    points = rng.normal(size=(20, 3))
    assert np.linalg.det(estimate_rigid_transform(points, points * [-1, 1, 1], np.ones(20))) == pytest.approx(1)


@pytest.mark.parametrize("degrees", [0, 1e-6, 30, 90, 179.9999, 180])
def test_rotation_about_z_is_right_handed(degrees):
    angle = np.radians(degrees)
    rotation = convert_rotation_vector(np.array([0, 0, angle]))
    assert np.allclose(rotation[:, 0], [np.cos(angle), np.sin(angle), 0])
    assert compute_rotation_degrees(rotation) == pytest.approx(degrees, rel=1e-9)


@given(rngs)
def test_pose_rmse_is_rms_point_distance(rng):
    first, second, points = sample_random_transform(rng), sample_random_transform(rng), rng.normal(size=(30, 3))
    distances = np.linalg.norm(transform_points(first, points) - transform_points(second, points), axis=1)
    assert compute_pose_rmse(first, second, points) == pytest.approx(np.sqrt(np.mean(distances**2)))


@given(rngs)
def test_closed_form_eigenpair_agrees_with_lapack(rng):
    offsets = rng.normal(size=(50, 3, 8)) * [[1], [0.7], [0.05]]
    offsets = sample_random_rotation(rng) @ offsets
    matrices = offsets @ offsets.mT
    matrices /= np.linalg.trace(matrices)[:, None, None]
    values, vectors = compute_smallest_eigenpair(matrices.transpose(1, 2, 0))
    expected = np.linalg.eigh(matrices)
    assert np.allclose(values, expected.eigenvalues[:, 0], atol=1e-9)
    assert np.allclose(np.abs(np.vecdot(vectors.T, expected.eigenvectors[:, :, 0])), 1)


@pytest.mark.parametrize("points", [np.outer(np.arange(30.0), [1, 2, 3]), np.ones((30, 3))], ids=["line", "point"])
def test_normals_are_unit_vectors_where_no_plane_exists(points):
    assert np.allclose(np.linalg.norm(fit_local_planes(KdTree(points), points, 12).normals, axis=1), 1)


@given(rngs)
def test_voxel_downsampling_averages_each_voxel(rng):
    points = rng.normal(size=(200, 3))
    voxels = np.floor(points / 0.8)
    expected = [points[(voxels == voxel).all(1)].mean(0) for voxel in np.unique(voxels, axis=0)]
    assert np.allclose(downsample_voxels(points, 0.8), expected)
    assert count_occupied_voxels(points, 0.8) == len(expected)


def test_meshes_are_sampled_by_area():
    vertices = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 5], [3, 0, 5], [0, 3, 5]], float)
    points = sample_surface(vertices, np.array([[0, 1, 2], [3, 4, 5]]), 10_000, np.random.default_rng(0))
    large = points[points[:, 2] == 5]
    assert len(large) == pytest.approx(9000, abs=2)
    assert np.allclose(large.mean(0), [1, 1, 5], atol=0.03)
    assert (large[:, :2].sum(1) <= 3).all()


@pytest.mark.parametrize("point_count", [256, 1024, 4096])
def test_voxel_size_gives_target_point_count(point_count):
    rng = np.random.default_rng(0)
    sphere = rng.normal(size=(100_000, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    assert count_occupied_voxels(sphere, select_voxel_size([sphere, sphere], point_count, rng)) == pytest.approx(
        point_count, rel=0.2
    )


def test_stride_takes_every_kth_point():
    points = np.arange(30_000.0).reshape(-1, 3)
    assert np.array_equal(sample_strided_points(points, 1024), points[::10])
    assert np.array_equal(sample_strided_points(points[:500], 1024), points[:500])


def test_spacing_ignores_duplicates():
    grid = np.indices((20, 20, 1)).reshape(3, -1).T * 0.25
    assert compute_point_spacing(np.r_[grid, grid]) == pytest.approx(0.25)
