"""Training of the verifier: run the search on simulated pairs, and learn which hypotheses were correct."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from pcreg.arrays import Floats, Mask
from pcreg.atomic_files import replace_file
from pcreg.config import RegistrationConfig
from pcreg.errors import InputError
from pcreg.geometry.transforms import compute_pose_rmse
from pcreg.inputs.scans import prepare_scan
from pcreg.networks.bundled import get_bundled_weights_path
from pcreg.networks.runtime import ModelRegistry
from pcreg.options import DEFAULT_POINT_COUNT, Device
from pcreg.parallel import SERIAL_EXECUTOR
from pcreg.preprocessing.normalization import NormalizedPair
from pcreg.progress import ProgressEvent
from pcreg.registration.hypotheses.consensus import generate_consensus_hypotheses
from pcreg.registration.hypotheses.initial import generate_initial_hypotheses
from pcreg.registration.hypotheses.types import CLUSTER_RADIUS, NO_HYPOTHESES
from pcreg.registration.plan import select_search_plan
from pcreg.registration.problem import RegistrationProblem
from pcreg.registration.search import evaluate_level
from pcreg.registration.verification.verifier import VerifierWeights, build_verifier_inputs, compute_verifier_logits
from pcreg.simulator.furniture import MeshCollection
from pcreg.simulator.pairs import TrainingPair, is_sensor_scene, simulate_training_pairs
from pcreg.training.scene_cache import load_cached_scenes, load_meshes

HIDDEN_SIZE = 48
STEP_COUNT, LEARNING_RATE = 600, 0.05
WEIGHT_DECAY = 1e-4
# Input noise in standard deviations, shared by the hypotheses of a sample. It models the gap to real scans.
INPUT_NOISE = 0.1
POINT_COUNT_FACTOR_RANGE = (0.7, 1.1)  # of the default point count, which users can change
SCENE_STREAM = 1  # an independent random stream, so that these are not Graphite's training scenes
GENERATORS = (generate_initial_hypotheses, generate_consensus_hypotheses)


class VerifierSample(NamedTuple):
    """The cluster representatives of one search level on one pair."""

    inputs: Floats
    labels: Mask  # which are correct
    is_sparse: bool


def train_verifier(
    output_directory: Path, scene_count: int, mesh_directory: Path | None, weights: list[Path], seed: int
) -> Iterator[ProgressEvent]:
    """Yields progress events. Each scene's samples are cached, so an interrupted run resumes."""
    models, meshes = ModelRegistry(weights, Device.CPU, "graphite"), load_meshes(mesh_directory)
    scenes = load_cached_scenes(
        output_directory / "data",
        scene_count,
        VerifierSample,
        lambda scene_index: build_scene_samples(scene_index, seed, meshes, models),
        inputs=[seed, meshes, models.graphite.path, get_bundled_weights_path("verifier.npz")],
    )
    dense_samples: list[VerifierSample] = []
    all_samples: list[VerifierSample] = []
    for scene_index, samples in enumerate(scenes):
        yield ProgressEvent("evaluating hypotheses", scene_index / scene_count)
        # Simple shapes without a positive would lower the probabilities of unambiguous rooms and streets.
        dense_samples += [
            sample
            for sample in samples
            if not sample.is_sparse and (is_sensor_scene(scene_index) or sample.labels.any())
        ]
        all_samples += samples
    if not dense_samples:
        raise InputError(f"{output_directory / 'data'}: too few usable scenes to train on")
    yield ProgressEvent("fitting", 0)
    dense, sparse = fit_verifier(dense_samples, seed), fit_verifier(all_samples, seed)
    stacked_weights = {name: [dense[name], sparse[name]] for name in dense}
    with replace_file(output_directory / "verifier.npz") as stream:
        np.savez(stream, allow_pickle=False, **stacked_weights)


def build_scene_samples(
    scene_index: int, seed: int, meshes: MeshCollection, models: ModelRegistry
) -> list[VerifierSample]:
    rng = np.random.default_rng([seed, scene_index, SCENE_STREAM])
    config = RegistrationConfig(points=round(DEFAULT_POINT_COUNT * rng.uniform(*POINT_COUNT_FACTOR_RANGE)))
    return [
        sample
        for pair in simulate_training_pairs(scene_index, rng, meshes)
        for sample in build_pair_samples(pair, config, models)
    ]


def build_pair_samples(
    known: TrainingPair, config: RegistrationConfig, models: ModelRegistry
) -> Iterator[VerifierSample]:
    """One sample for each search level, without an early exit."""
    pair = NormalizedPair(prepare_scan(known.source).cloud, prepare_scan(known.reference).cloud)
    problem = RegistrationProblem(pair, config, models, SERIAL_EXECUTOR)
    plan, retained = select_search_plan(problem), NO_HYPOTHESES
    for stage in plan.stages:
        scored = evaluate_level(problem, stage.level, GENERATORS, retained, plan.verifier)
        indices, retained = scored.representatives, scored.select_retained_hypotheses()
        labels = np.zeros(len(indices), bool)
        if known.reference_from_source is not None:
            estimates = np.array([pair.denormalize_transform(transform) for transform in scored.transforms[indices]])
            max_error = CLUSTER_RADIUS * scored.inputs.source.voxel_size * pair.length_unit
            labels = compute_pose_rmse(estimates, known.reference_from_source, known.source[:, :3]) < max_error
        yield VerifierSample(build_verifier_inputs(scored.features)[indices], labels, pair.is_sparse)


def fit_verifier(samples: list[VerifierSample], seed: int) -> VerifierWeights:
    """Minimize the cross-entropy of a softmax over each sample's hypotheses and "no hypothesis is correct"."""
    torch.manual_seed(seed)
    inputs = torch.tensor(np.concatenate([sample.inputs for sample in samples]), dtype=torch.float32)
    labels = torch.tensor(np.concatenate([sample.labels for sample in samples]))
    sample_indices = torch.repeat_interleave(torch.tensor([len(sample.labels) for sample in samples]))
    has_no_positive = torch.tensor([float(not sample.labels.any()) for sample in samples])
    input_size = inputs.shape[1]
    parameters = {
        "hidden": 0.1 * torch.randn(input_size, HIDDEN_SIZE),
        "output": 0.1 * torch.randn(HIDDEN_SIZE),
        "direct": torch.zeros(input_size),
        "hidden_bias": torch.zeros(HIDDEN_SIZE),
        "bias": torch.zeros(()),
    }
    weights = parameters | {"mean": inputs.mean(0), "spread": inputs.std(0) + 1e-3}
    optimizer = torch.optim.Adam([parameter.requires_grad_() for parameter in parameters.values()])
    for step in range(STEP_COUNT):
        noise = INPUT_NOISE * weights["spread"] * torch.randn(len(samples), input_size)
        exponentials = compute_verifier_logits(inputs + noise[sample_indices], weights).clamp(-40, 40).exp()
        partitions = torch.ones(len(samples)).index_add(0, sample_indices, exponentials)
        likelihoods = has_no_positive.index_add(0, sample_indices, exponentials * labels) / partitions
        squared_norm = sum(parameters[name].square().sum() for name in ("hidden", "output", "direct"))
        optimizer.zero_grad()
        torch.autograd.backward(WEIGHT_DECAY * squared_norm - likelihoods.log().mean())
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEP_COUNT)
        optimizer.step()
    return {name: weight.detach().numpy() for name, weight in weights.items()}
