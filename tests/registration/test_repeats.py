"""Symmetric and periodic scenes, from the simulator."""

import numpy as np
import pytest
from shapes import compute_mean_error

import pcreg
from pcreg.geometry.free_space import FreeSpace
from pcreg.geometry.viewpoint import estimate_viewpoint
from pcreg.registration.verification import repeats
from pcreg.registration.verification.refutation import DetailedFits

pytest.importorskip("embreex", reason="the simulator's sensors need the torch extra")

from pcreg.simulator.catalog import simulate_pair


def align_pair(pair, **options):
    """The result, and its error relative to the scan's extent."""
    points = pair.source.points
    result = pcreg.align(points, pair.reference.points, **options)
    return result, compute_mean_error(result.transform, pair.reference_from_source, points) / np.ptp(
        points, axis=0
    ).max()


@pytest.mark.parametrize("kind", ["gear", "flange_all_round", "colonnade"])
def test_small_feature_decides_between_repeats(kind):
    result, error = align_pair(simulate_pair(kind, 0))
    assert result.verdict == "aligned"
    assert error < 0.005


def test_exactly_symmetric_scene_is_ambiguous_and_keeps_init():
    pair = simulate_pair("gear_symmetric", 0)
    result, error = align_pair(pair, init=pair.reference_from_source)
    assert (result.verdict, len(result.rivals) > 1) == ("ambiguous", True)
    assert error < 0.005


def test_distinctive_scene_skips_detailed_comparison(monkeypatch):
    monkeypatch.setattr(repeats, "evaluate_detailed_fits", None)
    assert align_pair(simulate_pair("vegetation", 0))[0].verdict == "aligned"


def test_station_position_is_estimated_from_points():
    scan = simulate_pair("garage", 0).reference
    viewpoint = estimate_viewpoint(scan.points, np.full((1, 3), 1e3), np.random.default_rng(0))
    assert viewpoint.is_raw_scan
    assert np.linalg.norm(viewpoint.positions - scan.sensor_positions) < 0.1 * np.linalg.norm(scan.points.std(0))


@pytest.mark.parametrize(
    ("depth", "height", "is_violation"), [(3, 0.5, True), (5, 0.5, False), (7, 0.5, False), (3, 0, False)]
)
def test_only_patch_in_front_of_wall_violates_free_space(depth, height, is_violation):
    rng = np.random.default_rng(0)
    wall = np.c_[rng.uniform(-2, 2, (5000, 2)), np.full(5000, 5.0)]
    patch = np.c_[rng.uniform(0, [0.5, height], (200, 2)), np.full(200, depth)]
    assert FreeSpace(wall, np.zeros(3)).find_violations(patch, 0.05, 0.5).any() == is_violation


def test_refutation_needs_fewer_violations_at_comparable_overlap():
    fits = DetailedFits(np.zeros(4), np.array([0.9, 0.6, 0.5, 0.1]), np.array([200.0, 30.0, 40.0, 0.0]))
    assert fits.is_refuted.tolist() == [True, False, False, False]
