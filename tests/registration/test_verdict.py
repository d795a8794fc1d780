import numpy as np
import pytest
from shapes import REFERENCE, compute_mean_error, make_asymmetric_mesh, make_scan_pair

import pcreg
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.transforms import (
    compute_rotation_degrees,
    convert_rotation_vector,
    invert_transform,
    make_transform,
    transform_points,
)
from pcreg.registration import search
from pcreg.registration.verification.classification import Finding, ReasonCode, classify_registration
from pcreg.registration.verification.features import OverlapStatistics
from pcreg.registration.verification.posterior import Posterior, PosteriorShape
from pcreg.registration.verification.selection import Selection
from pcreg.registration.verification.verifier import LOG_FLOORS
from pcreg.simulator.shapes import concatenate_meshes, generate_cloth, make_box, make_sphere, make_surface_of_revolution

BAR = concatenate_meshes(
    [
        make_box(1, 0.3, 0.2),
        make_box(0.15, 0.2, 0.45).translate(0.3, 0.05),
        make_box(0.15, 0.2, 0.45).translate(-0.3, -0.05),
    ]
)
SYMMETRIC_SHAPES = {
    "wall": (generate_cloth(1, 0.7, 0, np.random.default_rng(0)), "slide or spin"),
    "pipe": (make_surface_of_revolution([0.15, 0.15], [0, 1], 80), "slide or spin"),
    "sphere": (make_sphere(50).normalize(), "slide or spin"),
    "vase": (make_surface_of_revolution([0, 0.3, 0.4, 0.15, 0.2], [0, 0, 0.4, 0.8, 1], 80), "slide or spin"),
    "box": (make_box(1, 0.6, 0.3), "another pose"),
    "nut": (make_surface_of_revolution([0.25, 0.5, 0.5, 0.25, 0.25], [0, 0, 0.3, 0.3, 0], 6), "another pose"),
    "bar": (BAR, "another pose"),
}


@pytest.mark.parametrize("noise", [0, 0.002])
@pytest.mark.parametrize("name", SYMMETRIC_SHAPES)
def test_symmetric_shapes_are_ambiguous(name, noise):
    mesh, reason = SYMMETRIC_SHAPES[name]
    result = pcreg.align(*make_scan_pair(mesh, noise=noise)[:2])
    assert result.verdict == "ambiguous"
    assert reason in result.reason
    assert result.confidence <= 0.5


@pytest.mark.parametrize("name", SYMMETRIC_SHAPES)
def test_exact_copy_of_symmetric_shape_is_ambiguous_at_identity(name):
    _, cloud, _ = make_scan_pair(SYMMETRIC_SHAPES[name][0])
    result = pcreg.align(cloud, cloud)
    assert result.verdict == "ambiguous"
    assert compute_mean_error(result.transform, np.eye(4), cloud) < 1e-4


def test_equivalent_pose_nearest_to_initial_transform_is_returned():
    source, reference, true_transform = make_scan_pair(BAR)
    perturbation = make_transform(convert_rotation_vector(np.array([0, 0.2, 0.6])), np.array([0.2, 0, 0]))
    result = pcreg.align(transform_points(perturbation @ true_transform, source), reference)
    assert compute_mean_error(result.transform @ perturbation, np.eye(4), reference) < 0.002


@pytest.mark.parametrize("seed", range(1, 5))
def test_unrelated_shapes_fail(seed):
    result = pcreg.align(
        make_scan_pair(make_asymmetric_mesh(0), cut=True)[0], make_scan_pair(make_asymmetric_mesh(seed), cut=True)[1]
    )
    assert result.verdict == "failed"
    assert np.linalg.det(result.transform) == pytest.approx(1)


def test_a_mirror_image_is_not_aligned():
    source, reference, _ = make_scan_pair(make_asymmetric_mesh(0))
    assert pcreg.align(source * [-1, 1, 1], reference).verdict != "aligned"


@pytest.mark.parametrize("factor", [1.1, 25.4, 1000, 0.001])
def test_scans_in_different_units_are_not_aligned(factor):
    points = pcreg.read(REFERENCE).points
    assert pcreg.align(points * factor, points).verdict == "failed"


@pytest.mark.parametrize("count", [20, 300, 5000])
@pytest.mark.parametrize("extent", [[1, 1, 1], [1, 0, 0]], ids=["volume", "line"])
def test_clouds_without_a_surface_are_not_aligned(count, extent):
    assert pcreg.align(*np.random.default_rng(0).random((2, count, 3)) * extent).verdict != "aligned"


def test_alternatives_fit_as_well_as_selected_transform():
    source, reference, _ = make_scan_pair(BAR)
    result = pcreg.align(source, reference)
    (alternative,) = result.rivals
    assert compute_rotation_degrees(alternative @ invert_transform(result.transform)) > 178
    assert np.median(KdTree(reference).query_knn(transform_points(alternative, source), 1)[0]) < 0.008


@pytest.mark.parametrize(("name", "kinds"), [("wall", "spin slide slide"), ("pipe", "spin slide"), ("vase", "spin")])
def test_degenerate_directions_match_shape_symmetry(name, kinds):
    source, reference, _ = make_scan_pair(SYMMETRIC_SHAPES[name][0])
    rotation, *translations = motions = pcreg.align(source, reference + np.array([7, 8, 9])).free_directions
    assert [motion.kind for motion in motions] == kinds.split()
    assert abs(rotation.direction[2]) > 0.999
    assert all(
        abs(translation.direction[2]) == pytest.approx(float(name == "pipe"), abs=0.02) for translation in translations
    )
    assert name == "wall" or np.allclose(rotation.through[:2], [7, 8], atol=0.01)


@pytest.mark.parametrize(
    ("later_levels", "expected_confidence"),
    [
        ([(0.8, "same"), (0.6, "same")], 0.95),
        ([(0.8, "same"), (0.4, "same")], 0.4),
        ([(0.4, "same"), (0.8, "same")], 0.8),
        ([(0.8, "same"), (0.8, "other")], 0.8),
        ([(0.8, "same"), (0.6, "ambiguous")], 0.6),
    ],
)
def test_acceptance_is_retained_only_while_every_finer_level_confirms_it(
    later_levels, expected_confidence, monkeypatch
):
    levels = iter([(0.95, "same"), *later_levels])

    def select_scripted_hypothesis(scored, _):
        probability, case = next(levels)
        best_index = scored.order[0]
        other_index = np.flatnonzero(~scored.is_same_cluster[best_index])[0]
        index, alternatives = other_index if case == "other" else best_index, (other_index,) * (case == "ambiguous")
        shape = PosteriorShape.UNIMODAL if probability > 0.9 or alternatives else PosteriorShape.DIFFUSE
        return Selection(index, index, probability, alternatives, Posterior(shape, index, probability))

    monkeypatch.setattr(search, "select_hypothesis", select_scripted_hypothesis)
    result = pcreg.align(*make_scan_pair(make_asymmetric_mesh(0))[:2], points=400)
    assert (result.confidence, result.verdict == "aligned") == (expected_confidence, expected_confidence > 0.9)


def test_most_severe_finding_decides_and_bounds_confidence():
    findings = [Finding(ReasonCode.UNIQUE_FIT), Finding(ReasonCode.OPPOSED_NORMALS)]
    assert classify_registration(0.99, findings[:1])[:3:2] == ("aligned", 0.99)
    assert classify_registration(0.99, findings)[:3:2] == ("ambiguous", 0.5)
    assert classify_registration(0.99, [*findings, Finding(ReasonCode.UNREFINED_DRIFT)])[:3:2] == ("failed", 0)
    severities = [list(pcreg.Verdict).index(code.value[0]) for code in ReasonCode]
    assert severities == sorted(severities, reverse=True)


def test_every_overlap_statistic_has_a_log_floor_entry():
    assert tuple(LOG_FLOORS) == OverlapStatistics._fields
