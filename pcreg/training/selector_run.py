"""Self-supervised training of the selector: each scan's targets are the keypoints selected in the other scans."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcreg.arrays import Floats, Indices, Mask
from pcreg.atomic_files import replace_file
from pcreg.errors import InputError
from pcreg.geometry.kdtree import KdTree
from pcreg.keypoint_detection.peaks import compute_suppression_radius, find_keypoint_candidates, suppress_non_maxima
from pcreg.keypoint_detection.point_features import CONFIDENT_VOTES_COLUMN, build_pyramid_pair, compute_point_features
from pcreg.keypoint_detection.selector import compute_selector_logits
from pcreg.networks.runtime import GraphiteRunner, load_graphite
from pcreg.options import DEFAULT_KEYPOINT_COUNT, Device
from pcreg.progress import ProgressEvent
from pcreg.simulator.furniture import MeshCollection
from pcreg.simulator.scenes import simulate_detailed_scans, simulate_scene
from pcreg.training.scene_cache import load_cached_scenes, load_meshes

CHANNEL_COUNT, LAYER_COUNT = 32, 4
LEARNING_RATE = 0.01
SCANS_PER_SCENE = 4
# Unregularized, the selector concentrates keypoints on thin parts. So Graphite's votes alone select them for
# GUIDED_STEPS and keep VOTE_WEIGHT afterward, and the local keypoint density reduces the reward.
GUIDED_STEPS, VOTE_WEIGHT, DENSITY_PENALTY = 60, 0.15, 0.1
# In units of the keypoint suppression radius.
VISIBILITY_RADIUS, REWARD_SIGMA, DENSITY_SIGMA = 0.9, 0.8, 2.3
OFFSET_ITERATION_COUNT, CALIBRATION_RATE = 4, 0.02
MIN_SAMPLE_WEIGHT = 0.1  # loss weight of points with a selection probability near zero
SCENE_STREAM = 2  # random stream, distinct from those of Graphite and the verifier


class SelectorRecord(NamedTuple):
    points: Floats
    voxel_size: float
    suppression_radius: float
    inputs: Floats
    is_visible: Mask  # (scans, n) visibility of each point in the other scans of the scene
    neighbor_indices: Indices
    weights: Floats


def train_selector(
    output_directory: Path,
    scene_count: int,
    step_count: int,
    mesh_directory: Path | None,
    weights: list[Path],
    seed: int,
) -> Iterator[ProgressEvent]:
    """Train the selector and write `selector.npz`, yielding progress events."""
    graphite, meshes = load_graphite(weights, Device.CPU), load_meshes(mesh_directory)
    scene_records = load_cached_scenes(
        output_directory / "data",
        scene_count,
        SelectorRecord,
        lambda scene_index: build_selector_records(scene_index, seed, meshes, graphite),
        inputs=[seed, meshes, graphite.path],
    )

    usable_scenes = []
    for scene_index, scans in enumerate(scene_records):
        yield ProgressEvent("computing features", scene_index / scene_count)
        usable_scenes += [scans] if any(scan.is_visible.any() for scan in scans) else []
    if not usable_scenes:
        raise InputError(f"{output_directory / 'data'}: too few usable scenes to train on")

    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    parameters = initialize_weights(np.concatenate([scans[0].inputs for scans in usable_scenes]))
    optimizer = torch.optim.Adam([weight for weight in parameters.values() if weight.requires_grad])
    for step in range(step_count):
        yield ProgressEvent("training", step / step_count)
        optimizer.zero_grad()
        loss, offset = compute_scene_loss(
            usable_scenes[rng.integers(len(usable_scenes))], parameters, step < GUIDED_STEPS
        )
        torch.autograd.backward(loss)
        parameters["output_bias"] += CALIBRATION_RATE * offset
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 1.5 * (1 - step / step_count))
        optimizer.step()
    with replace_file(output_directory / "selector.npz") as stream:
        np.savez(stream, allow_pickle=False, **{name: weight.detach().numpy() for name, weight in parameters.items()})


def build_selector_records(
    scene_index: int, seed: int, meshes: MeshCollection, graphite: GraphiteRunner
) -> list[SelectorRecord]:
    rng = np.random.default_rng([seed, scene_index, SCENE_STREAM])
    clouds = [
        scan[:, :3] for scan in simulate_scene(scene_index, rng, meshes, (simulate_detailed_scans,))[:SCANS_PER_SCENE]
    ]
    trees, scans = list(map(KdTree, clouds)), []
    for scan_index, cloud in enumerate(clouds):
        pyramid, _ = build_pyramid_pair(cloud, DEFAULT_KEYPOINT_COUNT, rng)
        points = pyramid.base.points
        suppression_radius = compute_suppression_radius(cloud, pyramid.voxel_size, DEFAULT_KEYPOINT_COUNT)
        is_visible = np.array(
            [np.isfinite(tree.query_nearest(points, VISIBILITY_RADIUS * suppression_radius)[0]) for tree in trees]
        )
        is_visible[scan_index] = False
        graph, inputs, _ = compute_point_features(graphite, pyramid)
        scans.append(
            SelectorRecord(
                points,
                pyramid.voxel_size,
                suppression_radius,
                inputs,
                is_visible,
                graph.neighbor_indices,
                graph.weights,
            )
        )
    return scans


def initialize_weights(inputs: Floats) -> dict[str, Tensor]:
    width = inputs.shape[1]
    parameters = {
        "input": 0.5 * torch.randn(width, CHANNEL_COUNT) / width**0.5,
        "input_bias": torch.zeros(CHANNEL_COUNT),
        "own": 0.4 * torch.randn(LAYER_COUNT, CHANNEL_COUNT, CHANNEL_COUNT) / CHANNEL_COUNT**0.5,
        "around": 0.4 * torch.randn(LAYER_COUNT, CHANNEL_COUNT, CHANNEL_COUNT) / CHANNEL_COUNT**0.5,
        "bias": torch.zeros(LAYER_COUNT, CHANNEL_COUNT),
        "output": 0.05 * torch.randn(CHANNEL_COUNT),
    }
    rows = torch.from_numpy(inputs)
    fixed = {"mean": rows.mean(0), "spread": rows.std(0) + 1e-3, "output_bias": torch.zeros(())}
    return {name: weight.requires_grad_() for name, weight in parameters.items()} | fixed


def compute_scene_loss(
    scans: list[SelectorRecord], weights: dict[str, Tensor], is_guided: bool
) -> tuple[Tensor, float]:
    """Return the loss and the mean logit offset.

    Each scan's logits get a fitted offset, so that the network does not learn the overall difficulty of a scene
    from its noise level.
    """
    scan_logits = [
        compute_selector_logits(torch.from_numpy(scan.inputs), partial(aggregate_neighbors, scan), weights)
        for scan in scans
    ]
    scene_keypoints = [
        select_keypoints(scan, logits.detach().numpy(), is_guided)
        for scan, logits in zip(scans, scan_logits, strict=True)
    ]
    loss, offsets = torch.zeros(()), []
    for scan, logits, scan_keypoints in zip(scans, scan_logits, scene_keypoints, strict=True):
        if not scan.is_visible.any():
            continue
        expected = torch.from_numpy(compute_rewards(scan, scan_keypoints, scene_keypoints)).float()
        visibility_counts = torch.from_numpy(scan.is_visible.sum(0))
        offset = 0.0
        for _ in range(OFFSET_ITERATION_COUNT):
            probabilities = (logits.detach() + offset).sigmoid()
            sample_weights = visibility_counts * (MIN_SAMPLE_WEIGHT + probabilities)
            offset += float((((sample_weights @ expected) + 0.1) / ((sample_weights @ probabilities) + 0.1)).log())
        loss = loss + functional.binary_cross_entropy_with_logits(logits + offset, expected, sample_weights)
        offsets.append(offset)
    return loss, float(np.mean(offsets))


def compute_rewards(scan: SelectorRecord, scan_keypoints: KdTree, scene_keypoints: list[KdTree]) -> Floats:
    """Return each point's reward in [0, 1]: proximity to the other scans' keypoints, reduced by keypoint density."""
    proximity, width = np.zeros(len(scan.points)), REWARD_SIGMA * float(scan.suppression_radius)
    for is_visible, keypoints in zip(scan.is_visible, scene_keypoints, strict=True):
        proximity[is_visible] += np.exp(
            -0.5 * (keypoints.query_nearest(scan.points[is_visible], 3 * width)[0] / width) ** 2
        )
    density = np.exp(
        -0.5 * (scan_keypoints.query_knn(scan.points, 8)[0] / (DENSITY_SIGMA * scan.suppression_radius)) ** 2
    ).sum(1)
    return np.asarray(
        proximity / scan.is_visible.sum(0).clip(min=1) / (1 + DENSITY_PENALTY * (density - 1).clip(min=0))
    )


def aggregate_neighbors(scan: SelectorRecord, values: Tensor) -> Tensor:
    neighbor_indices, weights = torch.from_numpy(scan.neighbor_indices), torch.from_numpy(scan.weights)
    return functional.embedding_bag(neighbor_indices, values, mode="sum", per_sample_weights=weights)


def select_keypoints(scan: SelectorRecord, logits: Floats, is_guided: bool) -> KdTree:
    votes = scan.inputs[:, CONFIDENT_VOTES_COLUMN]
    positions, _ = find_keypoint_candidates(
        scan.points, float(scan.voxel_size), votes if is_guided else logits + VOTE_WEIGHT * votes
    )
    return KdTree(positions[suppress_non_maxima(positions, float(scan.suppression_radius), DEFAULT_KEYPOINT_COUNT)])
