import csv
import shutil
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pytest
from shapes import compute_mean_error, make_asymmetric_mesh, make_scan_pair, sample_points_with_normals, save_obj

pytest.importorskip("torch", reason="needs the torch extra")

import torch

import pcreg
from pcreg.keypoint_detection.point_features import CONFIDENT_VOTES_COLUMN
from pcreg.keypoint_detection.selector import compute_selector_logits
from pcreg.networks.bundled import get_bundled_weights_path
from pcreg.networks.checkpoints import load_model
from pcreg.networks.configs import RPMNET_PRESETS
from pcreg.networks.rpmnet import RpmNet
from pcreg.networks.runtime import load_graphite
from pcreg.options import Device, Preset
from pcreg.registration.verification.verifier import compute_verifier_logits
from pcreg.simulator.distinctive_scenes import EXTENDED_SCENE_GENERATORS
from pcreg.simulator.scenes import simulate_scene, simulate_sparse_samples
from pcreg.training import cache_key, graphite_run, rpmnet_run, selector_run, verifier_run
from pcreg.training.dataset import CloudRecord, load_shard
from pcreg.training.rpmnet_task import RpmNetTask
from pcreg.training.run import run_training
from pcreg.training.trainer import OptimizerConfig, Trainer

ONE_STEP_MINUTES = 1e-9
GRAPHITE_OPTIONS = {
    "minutes": ONE_STEP_MINUTES,
    "scene_count": 8,
    "mesh_directory": None,
    "preset": Preset.OURS,
    "use_extended_scenes": False,
    "pretrain": True,
    "initial_checkpoint": None,
    "device": Device.CPU,
    "seed": 0,
}


@pytest.fixture(autouse=True)
def single_torch_thread():
    """These models are too small for more threads, which spin on a busy machine."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture
def run_train(run_cli):
    def run(*arguments):
        exit_code, _, error_text = run_cli("train", *arguments)
        assert exit_code == 0, error_text

    return run


@pytest.fixture
def small_scenes(monkeypatch):
    """Simulate only the cheapest scene kind, and use small batches. test_simulator.py covers every kind."""

    def simulate_small_scene(scene_index, rng, meshes, *_):
        return simulate_scene(scene_index, rng, meshes, (simulate_sparse_samples,))

    monkeypatch.setattr(graphite_run, "simulate_scene", simulate_small_scene)
    monkeypatch.setattr(rpmnet_run, "simulate_scene", simulate_small_scene)
    monkeypatch.setattr(graphite_run, "MAX_CORNER_RECORD_COUNT", 1)
    monkeypatch.setattr("pcreg.training.graphite_records.RECORDS_PER_SCENE", 1)
    monkeypatch.setattr("pcreg.training.graphite_task.MATCHES_PER_BATCH", 32)
    monkeypatch.setattr("pcreg.training.rpmnet_records.PAIRS_PER_SCENE", 1)


def run_until_export(events):
    return list(takewhile(lambda event: event.name != "exporting", events))


def read_log(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_graphite_training_resumes_and_its_checkpoints_align(run_train, small_scenes, tmp_path):
    run_until_export(graphite_run.train_graphite(tmp_path, **GRAPHITE_OPTIONS))
    ((first_step, first_seconds, *_),) = torch.load(tmp_path / "state.pth")["curve"]
    run_train("graphite", "-o", tmp_path, "--scenes", 8, "--minutes", (first_seconds + 0.1) / 60)
    first_row, second_row = read_log(tmp_path / "graphite_curve.csv")
    assert list(first_row) == ["step", "seconds", "loss", "accuracy", "agreement"]
    assert int(first_row["step"]) == first_step < int(second_row["step"])

    source, reference, reference_from_source = make_scan_pair(make_asymmetric_mesh(0))
    result = pcreg.align(source, reference, method="graphite", weights=tmp_path / "graphite.onnx")
    assert compute_mean_error(result.transform, reference_from_source, source) < 0.001
    assert_graphite_checkpoints_agree(tmp_path)


def assert_graphite_checkpoints_agree(directory):
    runners = [
        load_graphite([directory / name], Device.CPU) for name in ("graphite.onnx", "graphite.safetensors", "state.pth")
    ]
    patches = np.random.default_rng(0).normal(size=(9, sum(runners[0].ring_sizes), 7)).astype(np.float32)
    expected, *others = (np.column_stack(runner.run_batch(patches, np.arange(9))) for runner in runners)
    assert np.allclose(others, expected, atol=1e-3)


def test_published_graphite_has_the_papers_parameter_count_and_exports(run_train, small_scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("pcreg.networks.graphite_published.SQUARING_COUNT", 1)  # export unrolls this loop
    run_train("graphite", "-o", tmp_path, "--scenes", 8, "--minutes", 0.002, "--preset", "published")
    assert sum(weight.numel() for weight in load_model(tmp_path / "graphite.safetensors").parameters()) == 7332
    assert_graphite_checkpoints_agree(tmp_path)


def test_rpmnet_fine_tunes_on_meshes_and_clouds(run_train, small_scenes, monkeypatch):
    monkeypatch.setattr("pcreg.networks.rpmnet.POWER_ITERATION_COUNT", 4)  # export unrolls these loops
    monkeypatch.setattr("pcreg.networks.rpmnet.SINKHORN_ITERATION_COUNT", 2)
    source, reference, reference_from_source = make_scan_pair(make_asymmetric_mesh(0))
    Path("shapes").mkdir()
    save_obj("shapes/mesh.obj", *make_asymmetric_mesh(1))
    np.savetxt("shapes/cloud.xyz", reference[::2])
    options = "--data shapes --scenes 8 --minutes 0.001 --rate 0.3"
    run_train("rpmnet", *options.split(), "--start", get_bundled_weights_path("rpmnet.safetensors"))
    (row,) = read_log("runs/rpmnet/rpmnet_curve.csv")
    assert float(row["median_degrees"]) < 10
    result = pcreg.align(
        source, reference, method="rpmnet", init=reference_from_source, weights="runs/rpmnet/rpmnet.onnx", icp=False
    )
    assert compute_mean_error(result.transform, reference_from_source, source) < 0.05


def save_modelnet(directory, shapes, labels):
    directory.mkdir(exist_ok=True)
    with h5py.File(directory / "train.h5", "w") as file:
        file.update(data=shapes[..., :3], normal=shapes[..., 3:], label=np.array(labels)[:, None])
    (directory / "train_files.txt").write_text("train.h5")


def test_published_rpmnet_trains_on_the_first_modelnet_classes_only(tmp_path):
    shapes = np.array(
        [sample_points_with_normals(make_asymmetric_mesh(seed), 1024, np.random.default_rng(0)) for seed in range(4)]
    )
    save_modelnet(tmp_path, shapes, [0, 19, 20, 5])
    (training, validation), has_normals = rpmnet_run.load_modelnet_shapes(tmp_path, tmp_path / "cache")
    assert rpmnet_run.is_modelnet(tmp_path) and has_normals
    assert np.allclose(np.concatenate([validation[0], *training])[:, 0], shapes[[0, 1, 3]], atol=1e-3)

    model, records = RpmNet(RPMNET_PRESETS["published"]), [CloudRecord(record.clouds[:, ::32]) for record in training]
    initial_weight = model.features.last.weight.clone()
    next(Trainer(RpmNetTask(model, records, records), tmp_path / "state.pth").train(60))
    assert sum(weight.numel() for weight in model.parameters()) == 905_154
    # Adam's first step changes each weight by the learning rate.
    assert (model.features.last.weight - initial_weight).abs().max().item() == pytest.approx(1e-4, rel=0.01)


def test_trained_verifier_ranks_correct_hypotheses_first(run_train, tmp_path, monkeypatch):
    monkeypatch.setattr(verifier_run, "STEP_COUNT", 100)
    monkeypatch.setattr("pcreg.simulator.pairs.PAIRS_PER_SCENE", 1)
    monkeypatch.setattr("pcreg.simulator.scenes.SCAN_COUNT", 3)
    monkeypatch.setattr("pcreg.simulator.pairs.UNRELATED_PROBABILITY", 0)
    run_train("verifier", "-o", tmp_path, "--scenes", 1)
    weights = {name: dense for name, (dense, _) in np.load(tmp_path / "verifier.npz").items()}
    (path,) = tmp_path.glob("data/*/*.npz")
    samples = [sample for sample in load_shard(path, verifier_run.VerifierSample) if sample.labels.any()]
    assert (
        np.mean([sample.labels[compute_verifier_logits(sample.inputs, weights).argmax()] for sample in samples]) > 0.7
    )


def test_guided_selector_training_follows_the_keypoint_votes(run_train, tmp_path, monkeypatch):
    monkeypatch.setattr(selector_run, "SCANS_PER_SCENE", 2)
    monkeypatch.setattr("pcreg.simulator.scenes.SCAN_COUNT", 2)
    run_train("selector", "-o", tmp_path, "--scenes", 1, "--steps", 12)
    (path,) = tmp_path.glob("data/*/*.npz")
    record = load_shard(path, selector_run.SelectorRecord)[0]
    logits = compute_selector_logits(
        record.inputs,
        lambda values: np.vecmat(record.weights, values[record.neighbor_indices]),
        dict(np.load(tmp_path / "selector.npz")),
    )
    assert np.corrcoef(logits, record.inputs[:, CONFIDENT_VOTES_COLUMN])[0, 1] > 0.3


@pytest.mark.parametrize(
    ("network", "module", "builder_name"),
    [
        ("verifier", verifier_run, "build_scene_samples"),
        ("selector", selector_run, "build_selector_records"),
        ("graphite", graphite_run, "simulate_scene"),
        ("rpmnet", rpmnet_run, "simulate_records"),
    ],
)
def test_cached_scenes_are_reused_only_for_the_same_inputs(run_cli, monkeypatch, network, module, builder_name):
    calls = []
    monkeypatch.setattr(module, builder_name, lambda *arguments: calls.append(arguments) or [])
    monkeypatch.setattr(graphite_run, "MAX_CORNER_RECORD_COUNT", 0)

    def simulates_scenes(*options):
        calls.clear()
        _, _, error_text = run_cli("train", network, "--scenes", 8, *options)
        assert "too few usable scenes" in error_text
        return bool(calls)

    assert [simulates_scenes(), simulates_scenes()] == [True, False]
    assert [simulates_scenes("--seed", 1), simulates_scenes()] == [True, False]
    assert simulates_scenes("--scenes", 9)

    Path("meshes").mkdir()
    mesh_options = ("--data" if network == "rpmnet" else "--meshes", "meshes")
    for seed in (0, 1):  # the same path with different content
        save_obj("meshes/mesh.obj", *make_asymmetric_mesh(seed))
        assert [simulates_scenes(*mesh_options), simulates_scenes(*mesh_options)] == [True, False]

    if network in ("verifier", "selector"):
        weights_options = ("--weights", shutil.copy(get_bundled_weights_path("graphite.onnx"), "custom.onnx"))
        assert not simulates_scenes(*weights_options)
        with Path("custom.onnx").open("ab") as file:
            file.write(b"\x32\x01x")  # sets the model's doc_string
        assert simulates_scenes(*weights_options)

    if network == "graphite":
        assert simulates_scenes("--extended-scenes")
        assert calls[0][-1] is EXTENDED_SCENE_GENERATORS

    monkeypatch.setattr(cache_key, "SIMULATOR_VERSION", -1)
    assert simulates_scenes()


def test_cache_directory_depends_on_the_record_layout(tmp_path):
    class ExtendedRecord(NamedTuple):
        clouds: np.ndarray
        labels: np.ndarray

    assert cache_key.get_cache_directory(tmp_path, CloudRecord) != cache_key.get_cache_directory(
        tmp_path, ExtendedRecord
    )


def test_modelnet_cache_depends_on_the_dataset(run_train, tmp_path, monkeypatch):
    tasks = []
    monkeypatch.setattr(rpmnet_run, "run_training", lambda task, *_: tasks.append(task) or [])
    for shape_count in (2, 3):
        save_modelnet(tmp_path / "modelnet", np.random.default_rng(0).random((shape_count, 2048, 6)), [0] * shape_count)
        run_train("rpmnet", "--data", "modelnet")
    assert [len(task.training_clouds) for task in tasks] == [1, 2]


class ConstantMetricTask:
    metric_names, optimizer_config = ("first", "second"), OptimizerConfig(None, 0.1)

    def __init__(self, metric):
        self.model, self.metric = RpmNet(RPMNET_PRESETS["ours"]), metric

    def select_pretraining_loss(self, *_):
        return None

    def compute_loss(self, _):
        return self.model.features.last.bias.sum()

    def validate(self):
        return self.metric, 0.0

    def compute_selection_metric(self, first, _):
        return first


def test_resumed_run_compares_metrics_only_on_the_same_validation_set(tmp_path):
    def exports_latest_weights(metric, validation_key):
        trainer = Trainer(ConstantMetricTask(metric), tmp_path / "state.pth", 0, validation_key)
        list(trainer.train(trainer.seconds + 1e-9))
        state = torch.load(tmp_path / "state.pth")
        return state["state_dict"]["features.last.bias"].equal(state["latest"]["features.last.bias"])

    assert exports_latest_weights(0.9, "old")
    assert not exports_latest_weights(0.8, "old")
    with pytest.raises(pcreg.OptionError, match="different data; increase --minutes"):
        next(run_training(ConstantMetricTask(0.5), tmp_path, ONE_STEP_MINUTES, 0, "new"))
    assert exports_latest_weights(0.5, "new")
    assert exports_latest_weights(0.6, "new")
