"""Graphite's losses. Patches are (scenes, m, 2, nodes, 7), where `[s, i, 0]` corresponds to `[s, i, 1]`."""

import torch
from torch import Tensor
from torch.nn import functional

from pcreg.networks.graphite import GraphiteOutput

TEMPERATURE = 0.05
MIN_NEGATIVE_DISTANCE = 2.0  # in voxels: closer patches are not used as negatives
MAX_NEIGHBOR_DISTANCE = 2.5  # in voxels: closer patches can contain the same keypoint
AGREEMENT_SCALE = 0.7  # in voxels: the keypoint distance at which the agreement is 0.5
KEYPOINT_WEIGHT = 2.0


def compute_squared_distances(positions: Tensor) -> Tensor:
    """Return (scenes, m, m) squared distances between the two sides of (scenes, m, 2, 3) positions."""
    return (positions[:, :, None, 0] - positions[:, None, :, 1]).square().sum(3)


def compute_center_distances(patches: Tensor) -> Tensor:
    return compute_squared_distances(patches[..., 0, :3]).sqrt()


def compute_similarities(output: GraphiteOutput) -> Tensor:
    return output.descriptors[:, :, 0] @ output.descriptors[:, :, 1].mT


def compute_info_nce_loss(output: GraphiteOutput, patches: Tensor) -> Tensor:
    """Symmetric InfoNCE loss, with all sufficiently distant patches of the scene as negatives."""
    is_positive = torch.eye(patches.shape[1], dtype=torch.bool, device=patches.device)
    is_excluded = (compute_center_distances(patches) < MIN_NEGATIVE_DISTANCE) & ~is_positive
    logits = (compute_similarities(output) / TEMPERATURE).masked_fill(is_excluded, -torch.inf)
    return ((logits.logsumexp(1) + logits.logsumexp(2)) / 2 - logits.diagonal(dim1=1, dim2=2)).mean()


def compute_triplet_loss(output: GraphiteOutput) -> Tensor:
    """The published loss d+ / (d+ + m d-), with m = 1 and a random patch as the negative."""
    anchors, positives = output.descriptors.unbind(2)
    positive_distance, negative_distance = (
        (anchors - targets).norm(dim=2) for targets in (positives, positives.roll(1, 1))
    )
    loss: Tensor = (positive_distance / (positive_distance + negative_distance + 1e-6)).mean()
    return loss


def compute_corner_loss(output: GraphiteOutput, patches: Tensor, corners: Tensor) -> Tensor:
    """Pretraining loss: saliency decays with the distance from the corner, and the score regresses sphericity."""
    candidates = patches[..., : output.saliency.shape[3], :3]
    corner_distances = (candidates - corners[:, :, None, None]).norm(dim=4)  # in voxels, which approximate graph hops
    expected = torch.exp(-0.5 * (corner_distances - corner_distances.amin(3, keepdim=True)))
    saliency_loss = functional.mse_loss(output.saliency / output.saliency.amax(3, keepdim=True), expected)
    offsets = candidates - candidates.mean(3, keepdim=True)
    min_eigenvalue, _, max_eigenvalue = torch.linalg.eigvalsh((offsets.mT @ offsets).cpu()).to(patches.device).unbind(3)
    score_loss = functional.mse_loss(output.scores, 2 * (min_eigenvalue / (max_eigenvalue + 1e-6)).clamp(0, 0.5))
    return saliency_loss + score_loss + compute_triplet_loss(output)


def compute_keypoint_agreement(output: GraphiteOutput, patches: Tensor) -> tuple[Tensor, Tensor]:
    """Return the agreement (0 to 1) between the keypoints of neighboring patches, and the scores' squared error.

    Corresponding patches are excluded: they share a center, so predicting the center would be a trivial solution.
    """
    keypoints = (output.saliency[..., None] * patches[..., : output.saliency.shape[3], :3]).sum(3)
    distances = compute_center_distances(patches)
    is_neighbor = (distances < MAX_NEIGHBOR_DISTANCE) & (distances > 1)
    normalized_weights = is_neighbor / is_neighbor.sum((1, 2), keepdim=True).clamp(min=1) / len(patches)
    agreement = 1 / (1 + compute_squared_distances(keypoints) / AGREEMENT_SCALE**2)
    scores = output.scores[:, :, None, 0], output.scores[:, None, :, 1]
    query_error, target_error = ((score - agreement.detach()).square() for score in scores)
    return (normalized_weights * agreement).sum(), (normalized_weights * (query_error + target_error)).sum()


def compute_matching_loss(output: GraphiteOutput, patches: Tensor, published: bool) -> Tensor:
    """Main loss: descriptors and keypoints are consistent between scans."""
    agreement, score_error = compute_keypoint_agreement(output, patches)
    descriptor_loss = compute_triplet_loss(output) if published else compute_info_nce_loss(output, patches)
    return descriptor_loss + (1 if published else KEYPOINT_WEIGHT) * (1 - agreement) + score_error
