"""The `init`, `lock` and `region` options."""

import numpy as np
import pytest
from shapes import (
    apply_random_pose,
    compute_mean_error,
    make_asymmetric_mesh,
    make_scan_pair,
    make_transform_degrees,
    sample_noisy_points,
    save_obj,
)

import pcreg
from pcreg.geometry.transforms import invert_transform, transform_points
from pcreg.inputs import sampling
from pcreg.options import Method
from pcreg.registration import plan
from pcreg.registration.hypotheses.types import make_hypotheses
from pcreg.simulator.shapes import concatenate_meshes, make_box, make_surface_of_revolution


@pytest.fixture(scope="module")
def pair():
    return make_scan_pair(make_asymmetric_mesh(0), cut=True)


def test_init_from_a_file_typed_with_three_decimals(pair, tmp_path):
    source, reference, true_transform = pair
    np.savetxt(tmp_path / "initial.txt", make_transform_degrees([12, -9, 5], [0.03, 0.05, 0]) @ true_transform, "%.3f")
    result = pcreg.align(source, reference, init=tmp_path / "initial.txt", method="icp")
    assert (result.verdict, result.method, result.scale) == ("aligned", "icp", 1)
    assert compute_mean_error(result.transform, true_transform, source) < 0.001
    assert np.allclose(result.transform[:3, :3] @ result.transform[:3, :3].T, np.eye(3), atol=1e-12)


def test_wrong_init_does_not_prevent_global_search(pair):
    source, reference, true_transform = pair
    result = pcreg.align(source, reference, init=make_transform_degrees([0, 150, 0], [3, 0, 0]) @ true_transform)
    assert result.verdict == "aligned"
    assert compute_mean_error(result.transform, true_transform, source) < 0.001


def test_init_is_classified_without_refinement(pair):
    source, reference, true_transform = pair
    result = pcreg.align(source, reference, init=true_transform, method="icp", icp=False)
    assert result.verdict == "aligned"
    assert np.allclose(result.transform, true_transform, rtol=0, atol=1e-14)


def test_init_selects_among_equivalent_poses():
    source, reference, true_transform = make_scan_pair(make_box(1, 0.6, 0.3))
    for transform in (true_transform, make_transform_degrees([0, 0, 180]) @ true_transform):
        result = pcreg.align(source, reference, init=make_transform_degrees([5, 0, 12]) @ transform)
        assert result.verdict == "ambiguous"
        assert compute_mean_error(result.transform, transform, source) < 0.001


@pytest.mark.parametrize("is_explicit", [False, True], ids=["in the files", "as init"])
def test_nearly_aligned_periodic_scene_is_not_translated_for_more_overlap(is_explicit):
    rng, row = np.random.default_rng(0), [make_asymmetric_mesh(0).translate(y=0.9 * index) for index in range(4)]
    source, reference = (
        sample_noisy_points(concatenate_meshes(row[:3]), 20_000, rng),
        sample_noisy_points(concatenate_meshes(row[1:]), 20_000, rng),
    )
    source, true_transform = (
        apply_random_pose(source, rng)
        if is_explicit
        else (transform_points(make_transform_degrees([0, 0, -3], [0.1, 0, 0.1]), source), None)
    )
    true_transform = (
        true_transform if is_explicit else invert_transform(make_transform_degrees([0, 0, -3], [0.1, 0, 0.1]))
    )
    result = pcreg.align(
        source, reference, init=make_transform_degrees([0, 0, 3], [0.1, 0, 0]) @ true_transform if is_explicit else None
    )
    assert result.verdict == "ambiguous"
    assert compute_mean_error(result.transform, true_transform, source) < 0.002
    assert (
        min(
            compute_mean_error(alternative, make_transform_degrees([0, 0, 0], [0, 0.9, 0]) @ true_transform, source)
            for alternative in result.rivals
        )
        < 0.05
    )


def test_a_nearly_aligned_pair_needs_no_global_match(pair, monkeypatch):
    source, reference, true_transform = pair
    wrong_hypothesis = make_hypotheses(make_transform_degrees([120, 0, 0])[None], Method.GRAPHITE)
    monkeypatch.setattr(plan, "generate_consensus_hypotheses", lambda _: wrong_hypothesis)
    perturbation = make_transform_degrees([8, 8, 0], [0.05, 0.04, 0])
    result = pcreg.align(transform_points(perturbation @ true_transform, source), reference)
    assert result.verdict == "aligned"
    assert compute_mean_error(result.transform @ perturbation, np.eye(4), reference) < 0.001


@pytest.mark.parametrize(("lock", "degrees"), [("yaw", 140), ("translation", 0)])
def test_lock_is_satisfied_exactly(pair, lock, degrees):
    true_transform = make_transform_degrees([0, 0, degrees], [3, -2, 1])
    source = transform_points(invert_transform(true_transform) @ pair[2], pair[0])
    result = pcreg.align(source, pair[1], lock=lock)
    assert result.verdict == "aligned"
    assert compute_mean_error(result.transform, true_transform, source) < 0.001
    assert result.transform[2, :3].tolist() == result.transform[:3, 2].tolist() == [0, 0, 1]
    assert lock == "yaw" or np.array_equal(result.transform[:3, :3], np.eye(3))


def test_lock_is_relative_to_init(pair):
    source, reference, true_transform = pair
    init = make_transform_degrees([0, 0, 100], [5, 5, 5]) @ true_transform
    result = pcreg.align(source, reference, init=init, lock="yaw")
    assert compute_mean_error(result.transform, true_transform, source) < 0.001
    assert np.allclose(result.transform[2, :3], init[2, :3], rtol=0, atol=1e-12)


def test_lock_inconsistent_with_scans_fails(pair):
    result = pcreg.align(transform_points(make_transform_degrees([25, 0, 0]) @ pair[2], pair[0]), pair[1], lock="yaw")
    assert result.verdict == "failed"
    assert result.transform[2, :3].tolist() == [0, 0, 1]


def test_lock_resolves_rotational_symmetry():
    rng, vase = np.random.default_rng(0), make_surface_of_revolution([0, 0.3, 0.4, 0.15, 0.2], [0, 0, 0.4, 0.8, 1], 80)
    source, reference = sample_noisy_points(vase, 12_000, rng) + 2, sample_noisy_points(vase, 12_000, rng)
    assert [motion.kind for motion in pcreg.align(source, reference, lock="yaw").free_directions] == ["spin"]
    result = pcreg.align(source, reference, lock="translation")
    assert result.verdict == "aligned"
    assert np.allclose(result.transform[:3, 3], -2, atol=0.001)


@pytest.mark.parametrize("kind", ["cloud", "huge cloud", "mesh"])
def test_region_fits_static_part_although_larger_part_moved(kind, tmp_path, monkeypatch):
    rng, small, large = (
        np.random.default_rng(0),
        make_asymmetric_mesh(0).scale(0.7),
        make_asymmetric_mesh(1).translate(x=1.2),
    )
    reference = sample_noisy_points(concatenate_meshes([small, large.translate(y=0.3)]), 30_000, rng)
    true_transform = make_transform_degrees([0, 0, 90], [4, 5, 6])
    mesh = concatenate_meshes([small, large])
    mesh = mesh._replace(vertices=transform_points(invert_transform(true_transform), mesh.vertices))
    source = save_obj(tmp_path / "source.obj", *mesh) if kind == "mesh" else sample_noisy_points(mesh, 30_000, rng)
    if kind == "huge cloud":
        monkeypatch.setattr(sampling, "MAX_SAMPLE_COUNT", 8000)
    result = pcreg.align(source, reference, region=[-np.inf, 3.5, -9, np.inf, 4.5, 0])
    assert result.verdict == "aligned"
    assert (
        compute_mean_error(
            result.transform, true_transform, transform_points(invert_transform(true_transform), small.vertices)
        )
        < 0.001
    )
    assert compute_mean_error(pcreg.align(source, reference).transform, true_transform, mesh.vertices) > 0.2


def test_empty_region_error_gives_bounding_box(pair):
    with pytest.raises(pcreg.InputError, match=r"source: too few points in the region: 0 .* bounding box is"):
        pcreg.align(*pair[:2], region=[50, 50, 50, 60, 60, 60])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"init": np.eye(3)}, "init must be a 4x4"),
        ({"init": np.diag([1, 1, -1, 1])}, "mirrors"),
        ({"init": np.diag([1, 1, -1, 1]), "estimate_scale": True}, "mirrors"),
        ({"init": np.diag([0, 0, 0, 1])}, "shears"),
        ({"init": np.diag([2, 2, 2, 1])}, "scales by 2"),
        ({"init": make_transform_degrees([0, 0, 9], [1, 2, 3]).T}, "transposed"),
        ({"lock": "roll"}, "lock is 'roll'"),
        ({"region": [0, 1, 2]}, "six numbers"),
        ({"region": "everything"}, "six numbers"),
        ({"region": [0, 0, 0, 1, 1, np.nan]}, "six numbers"),
        ({"region": [0, 1, 0, 1, 0, 1]}, "ymin 1, not below ymax 0"),
        ({"source_unit": "mm"}, "both scans"),
        ({"source_unit": "mm", "reference_unit": "ell"}, "reference_unit is 'ell'"),
    ],
)
def test_invalid_prior_error_names_cause(pair, options, cause):
    with pytest.raises(pcreg.OptionError, match=cause):
        pcreg.align(*pair[:2], **options)
