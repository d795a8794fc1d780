import dataclasses
import inspect
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shapes import EXAMPLES, REFERENCE, SOURCE, compute_mean_error, make_asymmetric_mesh, make_scan_pair, save_obj
from threadpoolctl import threadpool_info

import pcreg
from pcreg.geometry.transforms import convert_rotation_vector, invert_transform, make_transform, transform_points
from pcreg.options import Method
from pcreg.registration import plan
from pcreg.registration.hypotheses.types import make_hypotheses
from pcreg.simulator.shapes import concatenate_meshes, make_box


@pytest.fixture(scope="module")
def pair():
    return make_scan_pair(make_asymmetric_mesh(0), cut=True)


def make_perturbation(degrees, translation):
    return make_transform(convert_rotation_vector(np.radians([degrees, 0, 0])), np.array([0, translation, 0]))


@settings(max_examples=12)
@given(st.integers(0, 1000), st.floats(-6, 6))
def test_any_pose_and_unit(seed, exponent):
    source, reference, true_transform = make_scan_pair(make_asymmetric_mesh(0), seed, cut=True)
    unit = 10**exponent
    true_transform[:3, 3] *= unit
    result = pcreg.align(source * unit, reference * unit)
    rotation = result.transform[:3, :3]
    assert result.verdict is pcreg.Verdict.ALIGNED
    assert compute_mean_error(result.transform, true_transform, source * unit) < 0.001 * unit
    assert 0.0002 < result.rmse / unit < 0.002
    assert np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-12)
    assert np.linalg.det(rotation) > 0
    assert result.transform[3].tolist() == [0, 0, 0, 1]


def test_utm_coordinates(pair):
    source, reference, true_transform = pair
    source_offset, reference_offset = (
        make_transform(np.eye(3), np.array(origin)) for origin in ([5e5, 5.4e6, 300], [6e5, 4.1e6, 20])
    )
    result = pcreg.align(transform_points(source_offset, source), transform_points(reference_offset, reference))
    assert (
        compute_mean_error(
            result.transform,
            reference_offset @ true_transform @ invert_transform(source_offset),
            transform_points(source_offset, source),
        )
        < 0.001
    )


def test_non_finite_duplicate_no_return_and_outlier_points_are_filtered(pair):
    source, reference, true_transform = pair
    outliers = np.random.default_rng(0).normal(0, 300, (100, 3))
    contaminated = np.r_[source, source, np.full((50, 3), np.nan), [[np.inf, 0, 0]], np.zeros((30_000, 3)), outliers]
    result = pcreg.align(contaminated, np.r_[np.zeros((30_000, 3)), reference])
    assert result.verdict == "aligned"
    assert compute_mean_error(result.transform, true_transform, source) < 0.001
    assert result.voxel == pytest.approx(pcreg.align(source, reference).voxel, rel=0.1)


def test_a_mesh_is_sampled_over_its_faces(tmp_path):
    part = concatenate_meshes(
        [
            make_box(1, 0.6, 0.2),
            make_box(0.2, 0.3, 0.5).translate(0.3, 0.1),
            make_box(0.3, 0.1, 0.35).translate(-0.2, -0.2),
        ]
    )
    source, _, true_transform = make_scan_pair(part)
    result = pcreg.align(source, save_obj(tmp_path / "part.obj", *part))
    assert result.verdict == "aligned"
    assert compute_mean_error(result.transform, true_transform, source) < 0.001


@pytest.mark.parametrize("options", [{"sampling": "stride"}, {"points": 400}, {"method": "graphite"}, {"seed": 7}])
def test_non_default_options_recover_transform(pair, options):
    source, reference, true_transform = pair
    assert compute_mean_error(pcreg.align(source, reference, **options).transform, true_transform, source) < 0.001


def test_small_clouds():
    source, reference, true_transform = make_scan_pair(make_asymmetric_mesh(0), count=700)
    assert compute_mean_error(pcreg.align(source, reference).transform, true_transform, source) < 0.01


def test_extra_columns_do_not_change_the_pose(pair):
    source, reference, _ = pair
    colored = np.c_[source, np.full_like(source, 200)]
    assert np.array_equal(pcreg.align(colored, reference).transform, pcreg.align(source, reference).transform)


def test_icp_method_converges_from_initial_transform(pair):
    source, reference, true_transform = pair
    perturbed = transform_points(make_perturbation(15, 0.05) @ true_transform, source)
    result = pcreg.align(perturbed, reference, method="icp")
    assert (result.verdict, result.method) == ("aligned", "icp")
    assert compute_mean_error(result.transform, invert_transform(make_perturbation(15, 0.05)), perturbed) < 0.001
    assert (
        pcreg.align(
            transform_points(make_perturbation(170, 0) @ true_transform, source), reference, method="icp"
        ).verdict
        == "failed"
    )


@pytest.mark.parametrize(("translation", "verdict"), [(0, "aligned"), (0.04, "failed")])
def test_icp_method_without_refinement_classifies_initial_transform(pair, translation, verdict):
    source, reference, true_transform = pair
    result = pcreg.align(
        transform_points(make_perturbation(0, translation) @ true_transform, source), reference, method="icp", icp=False
    )
    assert np.array_equal(result.transform, np.eye(4))
    assert result.verdict == verdict


def test_named_method_without_icp_returns_unrefined_hypothesis(pair, monkeypatch):
    source, reference, true_transform = pair
    generated, generate = [], plan.generate_consensus_hypotheses
    monkeypatch.setattr(
        plan, "generate_consensus_hypotheses", lambda inputs: generated.append(generate(inputs)) or generated[-1]
    )
    result = pcreg.align(transform_points(true_transform, source), reference, method="graphite", icp=False)
    rotations = np.concatenate([hypotheses.reference_from_source[:, :3, :3] for hypotheses in generated])
    assert (rotations == result.transform[:3, :3]).all((1, 2)).any()


def test_auto_includes_initial_transform_as_hypothesis(pair, monkeypatch):
    source, reference, true_transform = pair
    wrong_hypothesis = make_hypotheses(make_perturbation(120, 0)[None], Method.GRAPHITE)
    monkeypatch.setattr(plan, "generate_consensus_hypotheses", lambda _: wrong_hypothesis)
    result = pcreg.align(transform_points(true_transform, source), reference)
    assert compute_mean_error(result.transform, np.eye(4), reference) < 0.001


def test_result_is_immutable_and_json_serializable(pair):
    result = pcreg.align(*pair[:2])
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.verdict = pcreg.Verdict.FAILED
    with pytest.raises(ValueError, match="read-only"):
        result.transform[0, 0] = 2
    assert json.loads(json.dumps(result.to_dict()))["transform"] == result.transform.tolist()


def test_concurrent_calls_agree_and_restore_thread_limits(pair):
    expected, before = pcreg.align(*pair[:2]).transform, threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: pcreg.align(*pair[:2]), range(4)))
    assert all(np.array_equal(result.transform, expected) for result in results)
    assert threadpool_info() == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs sched_setaffinity")
def test_one_core_gives_the_same_matrix_and_no_heavy_library_is_loaded():
    script = f"""
import os, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
import pcreg
print(pcreg.align({str(SOURCE)!r}, {str(REFERENCE)!r}).transform.tolist())
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
assert not {{"torch", "open3d", "trimesh", "scipy"}} & set(sys.modules)
"""
    process_output = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    assert json.loads(process_output) == pcreg.align(SOURCE, REFERENCE).transform.tolist()


@pytest.mark.parametrize(
    ("cloud", "cause"),
    [(np.eye(3), "too few points"), (np.ones((500, 3)), "too few points"), (np.ones((50, 2)), "shape")],
)
def test_unusable_array_error_names_argument(pair, cloud, cause):
    with pytest.raises(pcreg.InputError, match=f"reference: .*{cause}"):
        pcreg.align(pair[0], cloud)


@pytest.mark.parametrize("options", [{"method": "best"}, {"points": 3}, {"points": 1e3}, {"seed": -1}, {"device": "x"}])
def test_invalid_option_error_names_option(pair, options):
    with pytest.raises(pcreg.OptionError, match=next(iter(options))):
        pcreg.align(*pair[:2], **options)


def test_signature_lists_every_option_with_its_default():
    parameters = inspect.signature(pcreg.align).parameters
    assert list(parameters)[:2] == ["source", "reference"]
    assert (len(parameters), parameters["points"].default, parameters["init"].default) == (18, 1024, None)
    assert all(name in pcreg.align.__doc__ for name in parameters)


@pytest.mark.parametrize("point_count", [1024, 4000])
def test_rpmnet_runs_once_at_any_point_count(pair, point_count, monkeypatch):
    calls, generate = [], plan.generate_rpmnet_hypotheses
    monkeypatch.setattr(plan, "generate_rpmnet_hypotheses", lambda inputs: calls.append(inputs) or generate(inputs))
    source, reference, true_transform = pair
    pcreg.align(source, reference, init=true_transform, method="rpmnet", points=point_count)
    assert len(calls) == 1


def test_the_python_example():
    process_output = subprocess.run(
        [sys.executable, EXAMPLES / "align_pair.py"], check=True, capture_output=True, text=True
    )
    assert process_output.stdout.startswith("aligned")
    assert float(process_output.stdout.split("mean error ")[1].split()[0]) < 2


def test_large_point_count_is_aligned():
    assert pcreg.align(SOURCE, REFERENCE, points=8000).verdict == "aligned"
