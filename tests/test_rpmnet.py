import json
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plyfile import PlyData
from shapes import (
    REFERENCE,
    SOURCE,
    compute_mean_error,
    make_statue_mesh,
    make_transform_degrees,
    sample_noisy_points,
    sample_points_with_normals,
)

import pcreg
from pcreg.geometry.transforms import estimate_rigid_transform, invert_transform, rotate_vectors, transform_points
from pcreg.networks.bundled import get_bundled_weights_path
from pcreg.networks.configs import RpmNetConfig
from pcreg.networks.rpmnet_iteration import compute_cloud_features, query_radius_neighbors
from pcreg.networks.runtime import load_runner
from pcreg.options import Device
from pcreg.simulator.shapes import make_box

RAW_RPMNET_OPTIONS = {"method": "rpmnet", "icp": False, "preprocess": False}
REFERENCE_FROM_SOURCE = make_transform_degrees([20, -25, 15], [0.1, -0.2, 0.1])


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs the torch extra")


@pytest.fixture(scope="module")
def clouds():
    """Two samplings of a statue-like mesh in the unit sphere, with normals."""
    rng = np.random.default_rng(0)
    source, reference = (
        rng.permutation(sample_points_with_normals(make_statue_mesh(1).normalize().scale(1.5), 700, rng))
        for _ in range(2)
    )
    return np.c_[
        transform_points(invert_transform(REFERENCE_FROM_SOURCE), source[:, :3]),
        rotate_vectors(invert_transform(REFERENCE_FROM_SOURCE), source[:, 3:]),
    ], reference


@pytest.fixture
def plain_model(torch, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    from plain_rpmnet import PlainRpmNet

    torch.manual_seed(0)
    model = PlainRpmNet().requires_grad_(False)
    for name, weight in model.named_parameters():
        weight += 0.5 * torch.randn_like(weight) * (weight.ndim == 1)  # normalization gains of both signs
        weight += 15 * (name == "weights_net.postpool.6.bias") * torch.eye(len(weight))[0] if weight.ndim == 1 else 0
    return model


def test_every_iteration_matches_the_original_implementation(shared_directory, torch):
    expected, weights = (
        np.load(shared_directory / "rpmnet/expected.npz"),
        shared_directory / "rpmnet/random_weights.pth",
    )
    result = pcreg.align(expected["source"], expected["reference"], weights=weights, **RAW_RPMNET_OPTIONS)
    assert np.abs(result.transform[:3] - expected["transforms"][-1]).max() < 1e-4
    assert np.abs(result.inliers.transforms[:, :3] - expected["transforms"]).max() < 1e-4
    for name in ("beta", "alpha", "source_weights"):
        assert np.abs(getattr(result.inliers, name) - expected[name]).max() < 1e-4
    features = compute_cloud_features(
        torch, load_runner(weights, Device.CPU).layers, torch.tensor(expected["reference"]).float()
    )
    assert np.abs(features.numpy() - expected["reference_features"]).max() < 1e-4


@pytest.mark.parametrize("is_zip_format", [True, False], ids=["zip", "legacy"])
@pytest.mark.parametrize("file_name", ["authors.pth", "bare.pth", "learning3d.t7"])
def test_third_party_checkpoints_match_the_plain_implementation(
    file_name, is_zip_format, clouds, plain_model, torch, tmp_path
):
    tensors, subsets = plain_model.state_dict(), [cloud[:250] for cloud in clouds]
    saved = {
        "authors.pth": {"state_dict": tensors, "step": 7, "score": np.float64(0.1), "optimizer": {"state": {}}},
        "bare.pth": tensors,
        "learning3d.t7": {"state_dict": {k.replace("feat_extractor", "feature_model"): v for k, v in tensors.items()}},
    }
    torch.save(saved[file_name], tmp_path / file_name, _use_new_zipfile_serialization=is_zip_format)
    expected = plain_model(*(torch.tensor(cloud).float() for cloud in subsets), 3).numpy()
    result = pcreg.align(*subsets, weights=tmp_path / file_name, iterations=3, **RAW_RPMNET_OPTIONS)
    assert np.abs(result.transform[:3] - expected).max() < 1e-4


@pytest.mark.parametrize("change", ["missing", "extra", "reshaped"])
def test_checkpoints_load_strictly(change, clouds, plain_model, torch, tmp_path):
    tensors, name = plain_model.state_dict(), "feat_extractor.prepool.0.weight"
    weight = tensors.pop(name)
    tensors |= {"missing": {}, "extra": {name: weight, "other": weight}, "reshaped": {name: weight[:, :6]}}[change]
    torch.save(tensors, tmp_path / "mismatched.pth")
    with pytest.raises(pcreg.InputError, match=r"mismatched\.pth: its tensors do not match the RPM-Net"):
        pcreg.align(*clouds, weights=tmp_path / "mismatched.pth", **RAW_RPMNET_OPTIONS)


def test_wrong_network_error_names_the_file(clouds):
    with pytest.raises(pcreg.InputError, match=r"graphite\.onnx: contains Graphite.*RPM-Net"):
        pcreg.align(*clouds, method="rpmnet", weights=get_bundled_weights_path("graphite.onnx"))
    with pytest.raises(pcreg.InputError, match=r"rpmnet\.onnx: contains RPM-Net.*Graphite"):
        pcreg.keypoints(clouds[0], weights=get_bundled_weights_path("rpmnet.onnx"))
    with pytest.raises(pcreg.OptionError, match="one checkpoint for each"):
        pcreg.align(
            *clouds, weights=[get_bundled_weights_path("rpmnet.onnx"), get_bundled_weights_path("rpmnet_modelnet.onnx")]
        )


@pytest.mark.parametrize("name", ["rpmnet", "rpmnet_modelnet"])
def test_onnx_and_a_torch_batch_agree(name, clouds, torch):
    initial_transform, (source, reference) = np.eye(3, 4), clouds
    onnx, batched = (
        load_runner(get_bundled_weights_path(f"{name}.{suffix}"), Device.CPU) for suffix in ("onnx", "safetensors")
    )
    (batch_history,) = batched.run(
        np.array(clouds), np.array(clouds[::-1]), [np.array([initial_transform, initial_transform])], 3
    )
    for index, pair in enumerate([(source, reference), (reference, source)]):
        (single_history,) = onnx.run(*pair, [initial_transform], 3)
        assert np.abs(single_history.reference_from_source - batch_history.reference_from_source[:, index]).max() < 1e-3
        assert np.abs(single_history.reference_weights - batch_history.reference_weights[:, index]).max() < 1e-2


@given(st.integers(0, 1000), st.integers(2, 60), st.integers(1, 12))
def test_radius_query_returns_the_first_neighbors(seed, point_count, neighbor_count):
    points = np.random.default_rng(seed).random((point_count, 3)) * 0.7
    neighbor_indices = query_radius_neighbors(np, points, RpmNetConfig(neighbours=neighbor_count))
    for center_index, row in enumerate(neighbor_indices):
        in_radius = [
            i
            for i in range(point_count)
            if i != center_index and np.linalg.norm(points[i] - points[center_index]) <= 0.3
        ]
        assert row.tolist() == (in_radius + [center_index] * neighbor_count)[:neighbor_count]


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 0), (1, 0.03, 0.02)])
def test_quaternion_fit_equals_kabsch(shape, torch):
    from pcreg.networks.rpmnet import RpmNet

    rng = np.random.default_rng(1)
    source, weights = rng.normal(size=(50, 3)) * shape, rng.random(50)
    targets = transform_points(make_transform_degrees([0, 170, 40], [1, 2, 3]), source) + rng.normal(0, 0.01, (50, 3))
    fitted = RpmNet(RpmNetConfig()).estimate_transform(
        *(torch.tensor(array).float() for array in (source, targets, weights[:, None]))
    )
    assert np.abs(fitted.numpy() - estimate_rigid_transform(source, targets, weights)[:3]).max() < 1e-3


def test_alignment_is_independent_of_unit_and_offset(clouds):
    source, reference = (1000 * cloud[:, :3] + 5e6 for cloud in clouds)
    expected = 1000 * transform_points(REFERENCE_FROM_SOURCE, clouds[0][:, :3]) + 5e6
    for icp, max_error in ((False, 40), (True, 12)):
        result = pcreg.align(source, reference, method="rpmnet", icp=icp, iterations=4)
        assert result.method == "rpmnet"
        assert np.linalg.norm(transform_points(result.transform, source) - expected, axis=1).mean() < max_error
        assert result.inliers.source_weights.shape == (4, len(result.inliers.source_points))
    assert np.allclose(np.sort(result.inliers.source_points, axis=0), np.sort(source, axis=0), rtol=0, atol=1e-3)


def test_points_outside_the_overlap_have_lower_weights():
    source, reference = (sample_noisy_points(make_statue_mesh(2), 9000, np.random.default_rng(seed)) for seed in (0, 1))
    crop_x = np.quantile(reference[:, 0], 0.7)
    inliers = pcreg.align(source, reference[reference[:, 0] < crop_x], inliers=True).inliers
    weights, is_outside = inliers.source_weights[-1], inliers.source_points[:, 0] > crop_x + 0.01
    assert weights[is_outside].mean() < 0.7 * weights[~is_outside].mean()


def test_auto_returns_the_nearest_pose_of_a_sparse_symmetric_shape():
    rng = np.random.default_rng(0)
    source, reference = (
        sample_noisy_points(make_box(1.4, 0.9, 0.5).translate(z=-0.25), 1000, rng, 0.003) for _ in range(2)
    )
    result = pcreg.align(transform_points(invert_transform(REFERENCE_FROM_SOURCE), source), reference)
    assert result.verdict == "ambiguous"
    assert compute_mean_error(result.transform, REFERENCE_FROM_SOURCE, source) < 0.02


def test_easy_pair_does_not_load_rpmnet(monkeypatch):
    monkeypatch.setattr(
        "pcreg.networks.runtime.ModelRegistry.rpmnet", property(lambda self: pytest.fail("it was loaded"))
    )
    assert pcreg.align(SOURCE, REFERENCE).inliers is None


@pytest.mark.parametrize(
    ("options", "cloud", "error", "message"),
    [
        (RAW_RPMNET_OPTIONS, np.random.default_rng(0).random((100, 3)), pcreg.InputError, "needs a normal"),
        (RAW_RPMNET_OPTIONS, np.random.default_rng(0).random((9000, 6)), pcreg.InputError, "9,000 points"),
        ({"preprocess": False}, SOURCE, pcreg.OptionError, "requires method rpmnet"),
        ({"iterations": 0}, SOURCE, pcreg.OptionError, "iterations"),
    ],
)
def test_unsupported_inputs_and_options_raise(options, cloud, error, message):
    with pytest.raises(error, match=message):
        pcreg.align(cloud, cloud, **options)


def test_cli_writes_inlier_weights(run_cli, clouds):
    for name, cloud in zip("ab", clouds, strict=True):
        np.savetxt(f"{name}.xyz", cloud[:, :3])
    _, out, _ = run_cli(
        "align", "a.xyz", "b.xyz", "--method", "rpmnet", "--iterations", 3, "--inliers", "w.ply", "--json"
    )
    assert np.shape(json.loads(out)["iterations"]) == (3, 4, 4)
    rows = PlyData.read("w.ply")["vertex"].data
    assert {"red", "weight_1", "weight_3"} < set(rows.dtype.names)
    assert np.bincount(rows["is_reference"]).tolist() == [700, 700]
    assert np.array_equal(rows["weight"], rows["weight_3"])
    assert 0 <= rows["weight"].min() < rows["weight"].max() < 1.5
    assert run_cli("align", "a.xyz", "b.xyz", "--inliers", "w.txt")[0] == 1


def test_onnx_inference_does_not_require_torch(clouds, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert (
        pcreg.align(*clouds, weights=get_bundled_weights_path("rpmnet_modelnet.onnx"), **RAW_RPMNET_OPTIONS).method
        == "rpmnet"
    )
