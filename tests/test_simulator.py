import numpy as np
import pytest

pytest.importorskip("embreex", reason="needs the torch extra")

from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.transforms import transform_points
from pcreg.simulator.distinctive_scenes import DISTINCTIVE_SETUP_BUILDERS, simulate_training_scans
from pcreg.simulator.pairs import MIN_OVERLAP, compute_overlap, simulate_training_pairs
from pcreg.simulator.scenes import SCENE_GENERATORS, simulate_scene
from pcreg.simulator.sensors import Scanner
from pcreg.simulator.shapes import make_sphere
from pcreg.training.graphite_records import MAX_MATCH_DISTANCE, build_corner_record, build_scene_record

FIRST_INDEX_PER_GENERATOR = sorted({SCENE_GENERATORS.index(generator) for generator in SCENE_GENERATORS})


def test_depth_image_contains_only_the_visible_side_of_a_sphere():
    sensor_position = np.array([4.0, 0, 0])
    points = Scanner(make_sphere(60), np.random.default_rng(0)).capture_depth_image(
        sensor_position, -sensor_position, 0.4, 100, np.inf, 0
    )
    assert len(points) > 1000
    assert np.allclose(np.linalg.norm(points, axis=1), 1, atol=0.002)
    assert points[:, 0].min() > 0.24


def test_smearing_adds_points_only_at_depth_edges():
    sensor_position = np.array([4.0, 0, 0])
    points = Scanner(make_sphere(60), np.random.default_rng(0)).capture_depth_image(
        sensor_position, -sensor_position, 0.4, 100, np.inf, 0, smear_depth=0.2
    )
    off_surface = points[np.abs(np.linalg.norm(points, axis=1) - 1) > 0.002]
    assert len(off_surface) > 100
    assert np.linalg.norm(off_surface[:, 1:], axis=1).min() > 0.8


@pytest.mark.parametrize("scene_index", FIRST_INDEX_PER_GENERATOR)
def test_scenes_are_deterministic_and_correspondences_are_correct(scene_index):
    scans, repeated_scans = (simulate_scene(scene_index, np.random.default_rng(1), []) for _ in range(2))
    assert all(map(np.array_equal, scans, repeated_scans, strict=True))
    record = build_scene_record(scans, (16, 24, 24), np.random.default_rng(0))
    centers = record.nodes[record.node_indices[:, :, 0], :3].astype(float)
    assert np.linalg.norm(centers[:, 0] - centers[:, 1], axis=1).max() < MAX_MATCH_DISTANCE + 0.1  # float16 rounds them
    assert np.isfinite(record.nodes[record.node_indices]).all()


@pytest.mark.parametrize("scene_index", FIRST_INDEX_PER_GENERATOR)
def test_ground_truth_transform_aligns_the_pair(scene_index):
    source, reference, reference_from_source = simulate_training_pairs(scene_index, np.random.default_rng(1), [])[0]
    assert (
        compute_overlap(KdTree(transform_points(reference_from_source, source)), KdTree(reference)) > 0.9 * MIN_OVERLAP
    )


@pytest.mark.parametrize("kind", DISTINCTIVE_SETUP_BUILDERS)
def test_extended_scenes_give_graphite_records(kind, monkeypatch):
    monkeypatch.setattr("pcreg.simulator.distinctive_scenes.TRAINING_SCAN_COUNT", 2)
    rng = np.random.default_rng(0)
    record = build_scene_record(simulate_training_scans(kind, rng, []), (16, 24, 24), rng)
    assert len(record.node_indices) >= 256 and np.isfinite(record.nodes).all()


def test_corner_patches_contain_their_corners():
    record = build_corner_record((16, 24, 24), np.random.default_rng(0))
    candidates = record.nodes[record.node_indices[:, :, :16], :3]
    assert len(record.corners) >= 256
    assert np.median(np.linalg.norm(candidates - record.corners[:, None, None], axis=3).min(2)) < 0.7
