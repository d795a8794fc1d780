import csv
import json
from pathlib import Path

import numpy as np
import pytest
from plyfile import PlyData
from shapes import SOURCE, make_asymmetric_mesh, make_scan_pair, save_obj

import pcreg
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.pyramid import PyramidLevel
from pcreg.geometry.transforms import sample_random_rotation, transform_points
from pcreg.keypoint_detection.curvature import build_neighbor_graph, compute_curvature_features
from pcreg.keypoint_detection.peaks import suppress_non_maxima
from pcreg.keypoint_detection.point_features import build_pyramid_pair
from pcreg.simulator.shapes import generate_cloth, make_box


def compute_nearest_neighbor_distances(points):
    return KdTree(points).query_knn(points, 2)[0][:, 1]


@pytest.mark.parametrize(
    "mesh", [make_asymmetric_mesh(0), generate_cloth(1, 1, 0, np.random.default_rng(0))], ids=["asymmetric", "plane"]
)
def test_keypoints_are_points_of_the_scan_and_well_separated(mesh):
    cloud = np.r_[np.full((3, 3), np.nan), make_scan_pair(mesh)[1] + [5e5, 5e6, 0]]
    result = pcreg.keypoints(cloud)
    assert np.array_equal(cloud[result.indices], result.points)
    assert (result.points.shape, result.descriptors.shape) == ((128, 3), (128, 32))
    assert np.array_equal(result.scores, np.sort(result.scores.clip(0, 1))[::-1])
    assert compute_nearest_neighbor_distances(result.points).min() > 0.01 * np.linalg.norm(np.ptp(cloud[3:], axis=0))


@pytest.mark.parametrize(("outlier_offset", "min_radius_factor"), [(0.9, 1.15), (1e4, 1)])
def test_outlier_enlarges_suppression_radius_up_to_a_limit(outlier_offset, min_radius_factor):
    cloud = make_scan_pair(make_asymmetric_mesh(0))[1]
    diagonal = np.linalg.norm(np.ptp(cloud, axis=0))
    result = pcreg.keypoints(np.r_[cloud, [cloud.mean(0) + outlier_offset * diagonal * np.eye(3)[0]]])
    assert len(result.points) == 128
    assert 0.0104 * min_radius_factor < compute_nearest_neighbor_distances(result.points).min() / diagonal < 0.02


def test_repeatability_exceeds_that_of_random_points():
    source, reference, reference_from_source = make_scan_pair(make_asymmetric_mesh(0), count=40_000)

    def compute_repeatability(source_keypoints, reference_keypoints):
        return np.isfinite(
            KdTree(reference_keypoints).query_nearest(transform_points(reference_from_source, source_keypoints), 0.014)[
                0
            ]
        ).mean()

    random_repeatability = compute_repeatability(
        *(np.random.default_rng(seed).choice(cloud, 128) for seed, cloud in enumerate([source, reference]))
    )
    assert (
        compute_repeatability(pcreg.keypoints(source).points, pcreg.keypoints(reference).points)
        > 3 * random_repeatability
    )


def test_mesh_keypoints_lie_on_the_surface_and_corners_score_highest(tmp_path):
    mesh = make_box(1, 0.8, 0.6)
    result = pcreg.keypoints(save_obj(tmp_path / "box.obj", *mesh), 32)
    assert np.allclose((np.abs(result.points - [0, 0, 0.3]) / [0.5, 0.4, 0.3]).max(1), 1)
    vertex_distances = np.linalg.norm(result.points[:, None] - mesh.vertices, axis=2)
    assert np.allclose(vertex_distances[np.arange(32), result.indices], vertex_distances.min(1), atol=1e-5)
    assert (vertex_distances.min(1)[:8] < 0.08).sum() >= 6


@pytest.mark.parametrize("seed", range(3))
def test_curvature_features_are_invariant_to_rigid_transforms_and_normal_signs(seed):
    rng = np.random.default_rng(seed)
    pyramid = build_pyramid_pair(make_scan_pair(make_asymmetric_mesh(seed), count=4000)[1], 16, rng)[0]
    rotation = sample_random_rotation(rng)
    base, graph = pyramid.base, build_neighbor_graph(pyramid)
    normals = base.normals @ rotation * rng.choice([-1, 1], (len(base.points), 1))
    transformed = pyramid.with_base(
        PyramidLevel(KdTree(base.points @ rotation + 1), base.planes._replace(normals=normals))
    )
    assert np.allclose(
        compute_curvature_features(transformed, graph), compute_curvature_features(pyramid, graph), atol=1e-4
    )


def test_count_and_min_score_limit_the_result():
    unfiltered = pcreg.keypoints(SOURCE)
    assert len(pcreg.keypoints(SOURCE, min_score=float(unfiltered.scores[9])).indices) == 10
    assert len(pcreg.keypoints(SOURCE, min_score=1).indices) == 0
    assert len(set(pcreg.keypoints(SOURCE, count=1500).indices)) == 1500
    assert len(pcreg.keypoints(unfiltered.points[:40], count=100).indices) == 40


@pytest.mark.parametrize("seed", range(5))
def test_non_maximum_suppression_matches_brute_force(seed):
    points, expected = np.random.default_rng(seed).random((200, 3)), []
    for index, point in enumerate(points):
        if all(np.linalg.norm(point - points[selected_index]) > 0.2 for selected_index in expected):
            expected.append(index)
    assert suppress_non_maxima(points, 0.2, 200).tolist() == expected


@pytest.mark.parametrize("suffix", ["ply", "CSV", "npz"])
def test_outputs_store_row_indices_of_the_input_file(run_cli, suffix):
    table = np.r_[np.full((5, 3), np.nan), make_scan_pair(make_asymmetric_mesh(0))[0]]
    np.save("scan.npy", table)
    exit_code, stdout, _ = run_cli("keypoints", "scan.npy", "--count", 20, "-o", f"keypoints.{suffix}", "--json")
    if suffix == "npz":
        rows, points = (np.load("keypoints.npz")[name] for name in ("rows", "points"))
    else:
        records = (
            PlyData.read("keypoints.ply")["vertex"]
            if suffix == "ply"
            else csv.DictReader(Path("keypoints.CSV").read_text().splitlines())
        )
        rows, *columns = zip(
            *([int(record["row"]), *(float(record[axis]) for axis in "xyz")] for record in records), strict=True
        )
        points = np.column_stack(columns)
    summary = json.loads(stdout)
    assert (exit_code, summary["rows"]) == (0, list(rows))
    assert np.array_equal(table[list(rows)], points)
    assert np.array_equal(pcreg.read("scan.npy").points[summary["indices"]], points)
    assert run_cli("keypoints", "scan.npy", "--count", 20, "-o", f"keypoints.{suffix}")[0] == 0
    assert run_cli("keypoints", "scan.npy", "--count", 21, "-o", f"keypoints.{suffix}")[0] == 1


def test_saliency_covers_the_whole_scan(run_cli):
    assert run_cli("keypoints", SOURCE, "--saliency", "map.ply")[0] == 0
    saliency_map, keypoints = (PlyData.read(name)["vertex"] for name in ("map.ply", "source_keypoints.ply"))
    assert np.array_equal(pcreg.read("map.ply").points, pcreg.read(SOURCE).points)
    assert saliency_map["saliency"][keypoints["row"]].mean() > 1.5 * saliency_map["saliency"].mean()
    assert saliency_map["red"].std() > 20


def test_an_unknown_suffix_is_rejected(run_cli):
    exit_code, _, stderr = run_cli("keypoints", SOURCE, "-o", "keypoints.stl")
    assert (exit_code, list(Path().iterdir())) == (1, [])
    assert "keypoints.stl" in stderr
