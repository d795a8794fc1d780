"""Patch graphs and graph convolutions. Shapes are for b patches of n nodes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn


class LocalPatch(NamedTuple):
    """A patch in its local reference frame."""

    features: Tensor  # (b, n, channels)
    positions: Tensor  # (b, 3, n)


def build_adjacency(positions: Tensor, radius: float) -> Tensor:
    """Return (b, n, n) edge weights r / (r + d) for distances d < r, with symmetric degree normalization."""
    scaled = positions / radius
    squared_norms = (scaled * scaled).sum(1, keepdim=True)
    ones = torch.ones_like(squared_norms)
    distances = (
        (torch.cat([-2 * scaled, squared_norms, ones], 1).mT @ torch.cat([scaled, ones, squared_norms], 1)).abs().sqrt()
    )
    weights = (distances < 1) / (1 + distances)
    scale = weights.sum(2, keepdim=True).rsqrt()
    return weights * (scale @ scale.mT)


class TagConvolution(nn.Module):
    """Topology-adaptive graph convolution: a linear map of the features propagated over 0 to `hop_count` hops."""

    def __init__(self, input_channels: int, output_channels: int, hop_count: int) -> None:
        super().__init__()
        self.hop_count = hop_count
        self.linear = nn.Linear(input_channels * (hop_count + 1), output_channels)

    def forward(self, features: Tensor, adjacency: Tensor, relu: bool) -> Tensor:
        propagated = [features]
        for _ in range(self.hop_count):
            propagated.append(adjacency @ propagated[-1])
        # On a 2D input, ONNX Runtime fuses the product, the bias and the ReLU.
        output: Tensor = self.linear((torch.cat(propagated, dim=2) if self.hop_count else features).flatten(0, 1))
        return (output.relu_() if relu else output).unflatten(0, (-1, features.shape[1]))


def build_tag_layers(input_channels: int, layers: Sequence[tuple[int, int]]) -> nn.ModuleList:
    """Build a stack of convolutions from (channels, hop count) pairs."""
    widths = [input_channels, *(channels for channels, _ in layers)]
    return nn.ModuleList(TagConvolution(width, *layer) for width, layer in zip(widths, layers, strict=False))
