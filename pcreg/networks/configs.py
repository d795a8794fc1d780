"""Architecture configs of both networks. Field names are stored in checkpoint headers. Does not import torch."""

from dataclasses import dataclass

NODE_COLUMN_COUNT = 7  # position in voxels, normal, square root of the surface variation
RPMNET_FEATURE_SIZE = 96


@dataclass(frozen=True)
class GraphiteConfig:
    """The defaults are the `ours` preset. Convolutions are (channels, hop count) pairs."""

    published: bool = False  # use the paper's PCA frame, trunk without ReLU, max pooling and score
    rings: tuple[int, ...] = (16, 24, 24)  # node counts from the levels with cells of 1, 2 and 4 voxels
    edge_radius: float = 5.6  # in voxels; relative to the patch size if `published`
    trunk: tuple[tuple[int, int], ...] = ((32, 1), (64, 1))
    hidden: tuple[int, ...] = (256, 256)  # layer widths between the pooling and the descriptor
    saliency_radius: float = 1.8  # edge radius of the saliency head, in the unit of `edge_radius`
    saliency: tuple[tuple[int, int], ...] = ((32, 0), (16, 1), (1, 0))


GRAPHITE_PRESETS = {
    "ours": GraphiteConfig(),
    "published": GraphiteConfig(
        published=True,
        rings=(81,),
        edge_radius=0.4,
        trunk=((8, 1), (16, 2), (32, 3)),
        hidden=(),
        saliency_radius=0.4,
        saliency=((16, 3), (8, 2), (1, 1)),
    ),
}


@dataclass(frozen=True)
class RpmNetConfig:
    """The defaults are the `ours` preset."""

    published: bool = False  # use the paper's wide annealing network, and unscaled inputs and beta
    neighbours: int = 24
    widths: tuple[int, ...] = (32, 48, 128)  # of the per-neighbor layers, which dominate the run time
    radius: float = 0.3  # for clouds in the unit sphere
    signed_normals: bool = False  # whether the normals are consistently oriented


RPMNET_PRESETS = {
    "ours": RpmNetConfig(),
    "published": RpmNetConfig(published=True, neighbours=64, widths=(96, 96, 192), signed_normals=True),
}
