"""Surfaces with opposed normals, and stored normals that are wrong."""

import numpy as np
import pytest
from shapes import (
    apply_random_pose,
    compute_mean_error,
    make_asymmetric_mesh,
    make_transform_degrees,
    sample_points_with_normals,
    save_obj,
)

import pcreg
from pcreg.geometry.transforms import invert_transform, rotate_vectors, transform_points
from pcreg.simulator.shapes import concatenate_meshes, make_grid_mesh, sample_smooth_noise

TRUE_TRANSFORM = make_transform_degrees([40, 100, -30], [0.3, -0.2, 0.1])


def make_dental_arch():
    """An open, consistently oriented dental arch, 0.2 wide."""
    radius, angle = np.meshgrid(np.linspace(0.06, 0.1, 25), np.linspace(0, np.pi, 150))
    flat = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)
    return make_grid_mesh(
        np.concatenate([flat, 0.003 * sample_smooth_noise(flat, 0.04, np.random.default_rng(0))], axis=-1)
    )


def flip_faces(mesh):
    return mesh._replace(triangles=mesh.triangles[:, ::-1])


def apply_inverse_ground_truth(mesh):
    return mesh._replace(vertices=transform_points(invert_transform(TRUE_TRANSFORM), mesh.vertices))


@pytest.fixture(params=["normals", "faces"])
def align_meshes(request, tmp_path):
    """Aligns two meshes, or clouds with normals sampled from them."""
    rng = np.random.default_rng(0)

    def make_input(mesh, name):
        return (
            sample_points_with_normals(mesh, 20_000, rng)
            if request.param == "normals"
            else save_obj(tmp_path / name, *mesh)
        )

    return lambda source, reference: pcreg.align(
        make_input(apply_inverse_ground_truth(source), "a.obj"), make_input(reference, "b.obj")
    )


def assert_aligned(result, mesh):
    assert result.verdict == "aligned"
    assert compute_mean_error(result.transform, TRUE_TRANSFORM, apply_inverse_ground_truth(mesh).vertices) < 0.0003


def test_opposed_surfaces_are_ambiguous(align_meshes):
    assert_aligned(align_meshes(make_dental_arch(), make_dental_arch()), make_dental_arch())
    result = align_meshes(flip_faces(make_dental_arch()), make_dental_arch())
    assert result.verdict == "ambiguous"
    assert "face to face" in result.reason


def test_orientation_selects_between_opposed_surfaces(align_meshes):
    lower, upper = make_dental_arch(), flip_faces(make_dental_arch()).translate(z=0.04)
    assert_aligned(align_meshes(lower, concatenate_meshes([lower, upper])), lower)
    assert_aligned(align_meshes(upper, concatenate_meshes([lower, upper])), upper)


def test_inverted_closed_mesh_is_aligned(align_meshes):
    whole = make_asymmetric_mesh(0).scale(0.2)
    side = whole._replace(triangles=whole.triangles[whole.vertices[whole.triangles[:, 0], 2] > 0])
    faces_outward = np.linalg.det(whole.vertices[whole.triangles]).sum() > 0
    assert_aligned(align_meshes(flip_faces(whole), whole), whole)
    assert_aligned(
        align_meshes(side, flip_faces(whole)) if faces_outward else align_meshes(flip_faces(side), whole), whole
    )


@pytest.mark.parametrize("defect", ["random", "patches", "zero", "nan"])
def test_inconsistent_normals_are_ignored(defect):
    rng = np.random.default_rng(0)
    source, reference = (sample_points_with_normals(make_dental_arch(), 20_000, rng) for _ in range(2))
    signs = {
        "random": rng.choice([-1, 1], len(source)),
        "patches": np.sign(np.sin(40 * source[:, 0])),
        "zero": np.where(rng.random(len(source)) < 0.4, 0, -1) * np.sign(source[:, 0]),
        "nan": np.where(rng.random(len(source)) < 0.4, np.nan, 1),
    }[defect]
    points, true_transform = apply_random_pose(source[:, :3], rng)
    result = pcreg.align(
        np.c_[points, rotate_vectors(invert_transform(true_transform), source[:, 3:]) * signs[:, None]], reference
    )
    assert result.verdict == "aligned"
    assert compute_mean_error(result.transform, true_transform, points) < 0.0003
