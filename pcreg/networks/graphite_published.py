"""Modules of the published Graphite architecture: PCA frame, max pooling and an order-dependent score."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcreg.networks.graphs import LocalPatch

INPUT_CHANNELS = 6
SQUARING_COUNT = 7  # the 128th power is dominated by the leading eigenvector


class PcaFrame(nn.Module):
    def forward(self, nodes: Tensor) -> LocalPatch:
        """Compute local features from (b, n, 7) nodes. The signs of the PCA axes are arbitrary."""
        offsets = nodes[:, :, :3] - nodes[:, :, :3].mean(1, keepdim=True)
        covariance = offsets.mT @ offsets
        first_axis = compute_leading_eigenvector(covariance)
        deflation = torch.eye(3, device=nodes.device) - first_axis[:, :, None] * first_axis[:, None]
        second_axis = compute_leading_eigenvector(deflation @ covariance @ deflation)
        frame = torch.stack([first_axis, second_axis, torch.linalg.cross(first_axis, second_axis)], dim=2)
        positions = offsets @ frame
        positions = positions / positions.abs().amax((1, 2), keepdim=True).clamp(min=1e-6)
        return LocalPatch(torch.cat([(nodes[:, :, 3:6] @ frame).abs(), positions], dim=2), positions.mT)


def compute_leading_eigenvector(matrices: Tensor) -> Tensor:
    """Use repeated squaring, because ONNX has no eigensolver."""
    for _ in range(SQUARING_COUNT):
        matrices = matrices @ matrices
        matrices = matrices / matrices.abs().amax((1, 2), keepdim=True).clamp(min=1e-12)
    return functional.normalize(matrices.sum(2), dim=1)


class MaxPooling(nn.Module):
    def __init__(self, channels: int, output_size: int) -> None:
        super().__init__()
        self.linears = nn.Sequential(nn.Linear(channels, output_size), nn.Linear(output_size, output_size))

    def forward(self, nodes: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        return self.linears(nodes.amax(1)), nodes


class OrderedScore(nn.Module):
    """Computes one scalar per node, then a linear map over the ordered nodes."""

    def __init__(self, channels: int, node_count: int) -> None:
        super().__init__()
        self.per_node = nn.Sequential(nn.Linear(channels, channels), nn.ReLU(), nn.Linear(channels, 1), nn.ReLU())
        self.across = nn.Linear(node_count, 1)
        nn.init.constant_(self.across.bias, 0.3)  # keeps the final ReLU active at initialization

    def forward(self, nodes: Tensor, saliency: Tensor, descriptors: Tensor) -> Tensor:
        scores: Tensor = self.across(self.per_node(nodes)[:, :, 0]).relu()
        return scores[:, 0]
