import numpy as np
import pytest
from shapes import make_transform_degrees, sample_noisy_points

import pcreg
from pcreg.geometry.transforms import compute_rotation_degrees, invert_transform, transform_points
from pcreg.registration.verification.reranking import sort_fits
from pcreg.simulator.shapes import concatenate_meshes, make_box, make_surface_of_revolution

VASE = make_surface_of_revolution([0, 0.3, 0.55, 0.2, 0.35], [-0.8, -0.8, -0.1, 0.5, 0.8], sides=120)


@pytest.mark.parametrize("seed", range(3))
def test_axisymmetric_shape_is_not_aligned_and_keeps_initial_rotation(seed):
    rng = np.random.default_rng(seed)
    source, reference = (sample_noisy_points(VASE, 1000, rng, 0.005) for _ in range(2))
    result = pcreg.align(source, reference)
    assert result.verdict != "aligned"
    assert compute_rotation_degrees(result.transform) < 5


def test_symmetric_table_gets_least_rotated_pose():
    table = concatenate_meshes(
        [
            make_box(1.5, 0.7, 0.1),
            *(make_box(0.08, 0.08, 0.7).translate(x, y, -0.7) for x in (-0.6, 0.6) for y in (-0.3, 0.3)),
        ]
    )
    true_transform, errors = make_transform_degrees([20, 25, 15], [0.3, 0, 0.2]), []
    for rng in np.random.default_rng(0).spawn(3):
        source, reference = (sample_noisy_points(table, 1100, rng, 0.008) for _ in range(2))
        errors.append(
            compute_rotation_degrees(
                pcreg.align(transform_points(invert_transform(true_transform), source), reference).transform
                @ invert_transform(true_transform)
            )
        )
    assert max(errors) < 5


@pytest.mark.parametrize(("inlier_probability", "expected_index"), [(0.795, 1), (0.78, 0)])
def test_rotation_prior_only_breaks_ties(inlier_probability, expected_index):
    inlier_probabilities, degrees = np.array([0.8, inlier_probability]), np.array([170.0, 5.0])
    assert sort_fits(np.zeros(2), np.array([0.9, 0.7]), inlier_probabilities, degrees)[0] == expected_index
