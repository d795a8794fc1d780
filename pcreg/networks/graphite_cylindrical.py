"""Input features and heads of the default Graphite, in cylindrical coordinates about the center's normal.

The outputs are invariant to rotation and to the sign of every normal, so they depend on neither the sensor position
nor the pose of the cloud. They are not invariant to reflection.
"""

from itertools import chain, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcreg.networks.graphs import LocalPatch

INPUT_CHANNELS = 16
RING_RADII = (2.3, 5.5, 11.0)  # in voxels: the extent of each ring on a complete plane
HARMONIC_COUNT = 2  # azimuthal Fourier orders kept by the pooling
PHASE_PAIR_COUNT = 32  # per order
DIRECTION_COUNT = 8  # learned in-plane directions that are passed to the saliency head


class RingModule(nn.Module):
    """Base class that stores the ring membership of each node."""

    rings: Tensor  # (rings, n) one-hot
    radii: Tensor  # (n,)

    def __init__(self, ring_sizes: tuple[int, ...]) -> None:
        super().__init__()
        rings = torch.repeat_interleave(torch.eye(len(ring_sizes)), torch.tensor(ring_sizes), dim=1)
        self.register_buffer("rings", rings, persistent=False)
        self.register_buffer("radii", torch.tensor(RING_RADII) @ rings, persistent=False)


class CylindricalFrame(RingModule):
    tangent_seed: Tensor

    def __init__(self, ring_sizes: tuple[int, ...]) -> None:
        super().__init__(ring_sizes)
        self.register_buffer("tangent_seed", torch.tensor([[0.36, 0.48, 0.8]]), persistent=False)

    def forward(self, nodes: Tensor) -> LocalPatch:
        """Compute local features from (b, n, 7) nodes, center first."""
        columns = nodes.mT.contiguous()
        offsets, normals, root_variation = columns[:, :3] - columns[:, :3, :1], columns[:, 3:6], columns[:, 6]
        squared_distances = (offsets * offsets).sum(1)
        distance = (squared_distances + 1e-4).sqrt()

        # Orient the axis toward the concave side, which is the same in every scan of a curved surface.
        axis = normals[:, :, 0]
        curvature = ((axis[:, None] @ offsets)[:, 0] / (squared_distances + 2)).sum(1, keepdim=True)
        axis = torch.where(curvature < 0, -axis, axis)
        tangent = functional.normalize(torch.linalg.cross(axis, self.tangent_seed), dim=1)
        frame = torch.stack([tangent, torch.linalg.cross(axis, tangent), axis], dim=1)
        positions = frame @ offsets
        (x, y, height), (normal_x, normal_y, axial) = positions.unbind(1), (frame @ normals).unbind(1)

        radius = (x * x + y * y + 0.01).sqrt()
        radial, azimuthal = (normal_x * x + normal_y * y) / radius, (normal_y * x - normal_x * y) / radius
        outward = (radial * radius + axial * height) / distance
        # Normals appear only in sign-invariant products. The factors scale each input to about unit range.
        features = [
            2 * (radius / self.radii).clamp(max=2) - 1.3,
            2 * (distance / self.radii).clamp(max=2) - 1.3,
            (3 * height / self.radii).clamp(-4, 4),
            2 * height / distance,
            torch.tanh(2 * height),
            2 * axial * axial - 1,
            3 * axial * radial,
            3 * axial * azimuthal,
            3 * radial * azimuthal,
            1.5 * (radial * radial - azimuthal * azimuthal),
            2 * outward.abs() - 0.5,
            3 * outward * axial,
            6 * root_variation - 1,
        ]
        stacked = torch.cat([torch.stack(features, dim=1), self.rings.expand(nodes.shape[0], -1, -1)], dim=1)
        return LocalPatch(stacked.mT.contiguous(), positions)


class HarmonicPooling(RingModule):
    """Pools the nodes of each ring into a Fourier series over azimuth.

    Mean or max pooling discards the angular layout. A rotation about the normal adds the same phase to all
    coefficients of one order, so phase differences keep the layout and are rotation invariant.
    `mixers` (harmonic projections) and `pointers` (direction projection) are state-dict keys.
    """

    def __init__(self, ring_sizes: tuple[int, ...], channels: int, hidden: tuple[int, ...], output_size: int) -> None:
        super().__init__(ring_sizes)
        self.candidate_count, pooled_channels = ring_sizes[0], len(ring_sizes) * channels
        self.mixers = nn.ModuleList(
            nn.Linear(pooled_channels, 2 * PHASE_PAIR_COUNT, bias=False) for _ in range(HARMONIC_COUNT)
        )
        self.pointers = nn.Linear(pooled_channels, DIRECTION_COUNT, bias=False)
        widths = [pooled_channels + channels + 2 * PHASE_PAIR_COUNT * HARMONIC_COUNT, *hidden]
        layers = [(nn.Linear(*pair), nn.LayerNorm(pair[1]), nn.ReLU()) for pair in pairwise(widths)]
        self.mlp = nn.Sequential(*chain(*layers), nn.Linear(widths[-1], output_size))

    def forward(self, nodes: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the unnormalized descriptor, and the first ring's features with their direction projections."""
        x, y, height = positions.unbind(1)
        squared_distances = x * x + y * y + 0.01
        relative_distance = (squared_distances + height * height) / (1.7 * self.radii * self.radii)
        falloff = 1 / (1 + relative_distance * relative_distance)  # downweights outlying nodes
        radius = squared_distances.sqrt()
        harmonics, cosine, sine = [falloff], 4 * falloff, torch.zeros_like(falloff)
        for _ in self.mixers:
            cosine, sine = (cosine * x - sine * y) / radius, (sine * x + cosine * y) / radius
            harmonics += [cosine, sine]
        basis = torch.stack(harmonics, dim=1)[:, :, None] * (2 * self.rings / self.rings.sum(1, keepdim=True))
        mean, *series = (basis.flatten(1, 2) @ nodes).reshape(nodes.shape[0], len(harmonics), -1).unbind(1)

        pooled = [mean, nodes.max(1).values if nodes.requires_grad else nodes.amax(1)]  # fastest in each mode
        for projection, real, imaginary in zip(self.mixers, series[::2], series[1::2], strict=True):
            (a, c), (b, d) = projection(real).chunk(2, dim=1), projection(imaginary).chunk(2, dim=1)
            in_phase, out_of_phase = a * c + b * d, b * c - a * d
            normalizer = (in_phase * in_phase + out_of_phase * out_of_phase + 1e-4).sqrt().sqrt()
            pooled += [in_phase / normalizer, out_of_phase / normalizer]
        direction_features = positions[:, :2, : self.candidate_count].mT @ self.pointers(torch.stack(series[:2], dim=1))
        candidate_features = torch.cat([nodes[:, : self.candidate_count], direction_features], dim=2)
        return self.mlp(torch.cat(pooled, dim=1)), candidate_features


class PooledScore(nn.Module):
    """Predicts the keypoint score from the saliency-weighted node features and the descriptor."""

    def __init__(self, channels: int, descriptor_size: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(channels + descriptor_size, 32), nn.ReLU(), nn.Linear(32, 1), nn.Sigmoid())

    def forward(self, nodes: Tensor, saliency: Tensor, descriptors: Tensor) -> Tensor:
        scores: Tensor = self.mlp(torch.cat([(saliency[:, None] @ nodes)[:, 0], descriptors.detach()], dim=1))
        return scores[:, 0]
