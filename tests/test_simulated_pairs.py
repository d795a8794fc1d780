import numpy as np
import pytest

pytest.importorskip("embreex", reason="needs the torch extra")

import pcreg
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.transforms import compute_pose_rmse, invert_transform, transform_points
from pcreg.simulator.catalog import PAIR_KINDS, SETUP_BUILDERS, simulate_pair
from pcreg.simulator.repetitive_scenes import UNIT_CELL_GENERATORS
from pcreg.simulator.scan_setup import ScanSetup
from pcreg.simulator.sensor_models import make_range_camera
from pcreg.simulator.sensors import Scanner
from pcreg.simulator.shapes import make_box
from pcreg.simulator.solvability import Solvability, analyze_pair
from pcreg.simulator.symmetric_parts import PART_GENERATORS

SYMMETRIC_SCENE_NAMES = [*UNIT_CELL_GENERATORS, *PART_GENERATORS]


def compute_median_distance(reference_from_source, pair, source_mask=slice(None, None, 20)):
    points = transform_points(reference_from_source, pair.source.points[source_mask])
    return np.median(KdTree(pair.reference.points).query_knn(points, 1)[0])


@pytest.mark.parametrize("kind", [kind for kind in PAIR_KINDS if "_symmetric" not in kind and "_all_round" not in kind])
def test_ground_truth_fits_better_than_a_perturbed_transform(kind):
    pair = simulate_pair(kind, 1)
    assert np.isfinite(pair.source.points).all() and pair.overlap > 0.25
    perturbation = np.eye(4)
    perturbation[:3, 3] = 0.15 * np.linalg.norm(pair.reference.points.std(0))
    expected, perturbed = pair.reference_from_source, perturbation @ pair.reference_from_source
    assert compute_median_distance(expected, pair) < compute_median_distance(perturbed, pair)


@pytest.mark.parametrize("name", SYMMETRIC_SCENE_NAMES)
def test_declared_symmetries_are_exact(name):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        setup = SETUP_BUILDERS[f"{name}_symmetric"](rng)
        scanner, sensor = Scanner(setup.mesh, rng), setup.sensors[0][0]
        directions = sensor.directions[::37] @ sensor.world_from_sensor[:3, :3].T
        ranges = scanner.cast_rays(sensor.position, directions).ranges
        is_near = ranges < sensor.max_range / 2
        nearest_symmetries = setup.symmetries[np.linalg.norm(setup.symmetries[:, :3, 3], axis=1).argsort()[:4]]
        for symmetry in nearest_symmetries:
            position = transform_points(symmetry, sensor.position[None])[0]
            actual = scanner.cast_rays(position, directions[is_near] @ symmetry[:3, :3].T).ranges
            assert np.isclose(actual, ranges[is_near], rtol=1e-4).mean() > 0.995


@pytest.mark.parametrize("kind", ["corridor", "flange_all_round"])
def test_feature_makes_a_symmetric_pair_solvable(kind):
    symmetric, pair = simulate_pair(f"{kind}_symmetric", 1), simulate_pair(kind, 1)
    assert (symmetric.solvability, pair.solvability) == (Solvability.UNDECIDABLE, Solvability.SOLVABLE)
    assert not symmetric.source.is_feature.any() and not symmetric.violation_counts.any()
    assert 0 < pair.source.is_feature.mean() < 0.05
    assert len(pair.alternative_transforms) and pair.violation_counts.min() >= 10
    assert compute_pose_rmse(pair.alternative_transforms, pair.reference_from_source, pair.source.points).min() > 0.005
    true_distance = compute_median_distance(pair.reference_from_source, pair, pair.source.is_feature)
    assert compute_median_distance(pair.alternative_transforms[0], pair, pair.source.is_feature) > 2 * true_distance


@pytest.mark.parametrize(
    ("feature_position", "expected"),
    [
        ((0.3, 0.2, 0.4), Solvability.SOLVABLE),  # on top, in front of the top face under both transforms
        ((0.3, 0.2, -0.2), Solvability.UNDECIDABLE),  # underneath, hidden from both cameras
        ((0.3, 0.6, 0.05), Solvability.MARGINAL),  # visible, but the half turn hides it behind the box
    ],
)
def test_label_depends_on_whether_the_scans_see_the_feature(feature_position, expected):
    rng = np.random.default_rng(0)
    cameras = [[make_range_camera(np.array([3, y, 3.0]), np.zeros(3), 1.3, 150, 1e-4, rng)] for y in (2.5, 3)]
    feature = make_box(0.1, 0.1, 0.2).translate(*feature_position)
    half_turn = np.diag([-1.0, -1, 1, 1])[None]
    setup = ScanSetup(make_box(1.6, 1.2, 0.4), cameras, half_turn, [[feature]] * 2)
    scanners = setup.build_scanners(rng)
    captures = setup.capture_scans(scanners)
    masks = [capture.triangle_indices >= len(setup.mesh.triangles) for capture in captures]
    assert analyze_pair(setup, scanners, captures, masks).solvability is expected


def test_changed_points_are_marked_in_the_scans_that_contain_them():
    pairs = [simulate_pair(f"changed_{change}", 0) for change in ("moved", "added", "removed")]
    marked = [(pair.source.is_feature.any(), pair.reference.is_feature.any()) for pair in pairs]
    assert marked == [(True, True), (True, False), (False, True)]


def test_road_sweeps_are_in_their_sensor_frames():
    pair = simulate_pair("road", 0)
    for scan in (pair.source, pair.reference):
        assert np.allclose(scan.sensor_positions, 0)
        sines = scan.points[:, 2] / np.linalg.norm(scan.points, axis=1)
        assert np.count_nonzero(np.diff(np.sort(sines)) > 1e-3) < 32  # one elevation per beam
    assert 0.4 < np.linalg.norm(invert_transform(pair.reference_from_source)[:3, 3]) < 11


def test_planar_scans_and_their_transform_lie_in_the_xy_plane():
    pair = simulate_pair("planar", 0)
    assert np.allclose(np.r_[pair.source.points[:, 2], pair.reference.points[:, 2]], 0)
    assert np.allclose(pair.reference_from_source[2], [0, 0, 1, 0])


def test_pairs_are_deterministic_and_depend_on_the_seed():
    first, repeated, other = (simulate_pair("box", seed).source.points for seed in (0, 0, 1))
    assert np.array_equal(first, repeated) and not np.array_equal(first, other)


def test_unknown_kind_error_lists_the_kinds():
    with pytest.raises(pcreg.OptionError, match=r"'hallway'.*corridor"):
        simulate_pair("hallway", 0)
