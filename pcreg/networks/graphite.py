"""Graphite: maps the graph of a patch to a descriptor, per-node saliency and a keypoint score."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from pcreg.networks import graphite_cylindrical as cylindrical
from pcreg.networks import graphite_published as published
from pcreg.networks.bundled import make_header
from pcreg.networks.configs import GraphiteConfig
from pcreg.networks.graphs import build_adjacency, build_tag_layers

DESCRIPTOR_SIZE = 32


class GraphiteOutput(NamedTuple):
    descriptors: Tensor  # (b, 32) unit length
    saliency: Tensor  # (b, first ring size) sums to 1; the weighted mean node position is the keypoint
    scores: Tensor  # (b,) predicted repeatability of the keypoint


class Graphite(nn.Module):
    def __init__(self, config: GraphiteConfig) -> None:
        super().__init__()
        self.config = config
        channels, saliency_channels = config.trunk[-1][0], config.saliency[-2][0]
        self.frame: nn.Module
        self.pooling: nn.Module
        self.score: nn.Module
        if config.published:
            self.frame, input_channels, extra_channels = published.PcaFrame(), published.INPUT_CHANNELS, 0
            self.pooling = published.MaxPooling(channels, DESCRIPTOR_SIZE)
            self.score = published.OrderedScore(saliency_channels, config.rings[0])
        else:
            self.frame = cylindrical.CylindricalFrame(config.rings)
            input_channels = cylindrical.INPUT_CHANNELS
            extra_channels = cylindrical.DIRECTION_COUNT
            self.pooling = cylindrical.HarmonicPooling(config.rings, channels, config.hidden, DESCRIPTOR_SIZE)
            self.score = cylindrical.PooledScore(saliency_channels, DESCRIPTOR_SIZE)
        self.trunk = build_tag_layers(input_channels, config.trunk)
        self.saliency = build_tag_layers(channels + extra_channels, config.saliency)

    def make_header(self) -> dict[str, str]:
        return make_header("graphite", self.config)

    def forward(self, patches: Tensor, keypoint_indices: Tensor | None = None) -> GraphiteOutput:
        """Run on (b, n, 7) nodes, center first. `keypoint_indices` limits the keypoint heads to those patches."""
        config = self.config
        nodes, positions = self.frame(patches)
        adjacency = build_adjacency(positions, config.edge_radius)
        for convolution in self.trunk:
            nodes = convolution(nodes, adjacency, relu=not config.published)
        descriptors, nodes = self.pooling(nodes, positions)
        descriptors = functional.normalize(descriptors, dim=1)

        score_inputs = descriptors
        if keypoint_indices is not None:
            nodes, positions, score_inputs = (
                tensor.index_select(0, keypoint_indices) for tensor in (nodes, positions, descriptors)
            )
        adjacency = build_adjacency(positions[:, :, : config.rings[0]], config.saliency_radius)
        *hidden, last = self.saliency
        for convolution in hidden:
            nodes = convolution(nodes, adjacency, relu=True)
        logits = last(nodes, adjacency, relu=config.published)[:, :, 0]
        saliency = logits.softmax(1)
        return GraphiteOutput(descriptors, saliency, self.score(nodes, saliency, score_inputs))
