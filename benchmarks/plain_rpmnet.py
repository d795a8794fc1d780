"""A direct torch implementation of the RPM-Net paper: the baseline for timing and for parity tests."""

import torch
from torch import Tensor, nn
from torch.nn import functional

NEIGHBOR_COUNT, RADIUS, EPSILON = 64, 0.3, 1e-5


def build_layers(layer: type[nn.Module], widths: list[int], groups: list[int]) -> nn.Sequential:
    """Stack layers, each followed by GroupNorm and ReLU if `groups` has an entry for it."""
    modules: list[nn.Module] = []
    for index in range(len(widths) - 1):
        modules.append(layer(*widths[index : index + 2], *([] if layer is nn.Linear else [1])))
        if index < len(groups):
            modules += [nn.GroupNorm(groups[index], widths[index + 1]), nn.ReLU()]
    return nn.Sequential(*modules)


def compute_angle(first: Tensor, second: Tensor) -> Tensor:
    return torch.atan2(torch.linalg.cross(first, second).norm(dim=-1), (first * second).sum(-1))


class FeatureNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.prepool = build_layers(nn.Conv2d, [10, 96, 96, 192], [8, 8, 8])
        self.postpool = build_layers(nn.Conv1d, [192, 192, 96, 96], [8, 8])

    def forward(self, points: Tensor, normals: Tensor) -> Tensor:
        point_count, point_indices = len(points), torch.arange(len(points))
        is_neighbor = (torch.cdist(points, points) <= RADIUS).fill_diagonal_(False)
        neighbor_indices = torch.where(is_neighbor, point_indices, point_count).sort(1).values[:, :NEIGHBOR_COUNT]
        neighbor_indices = torch.where(neighbor_indices == point_count, point_indices[:, None], neighbor_indices)
        offsets = points[neighbor_indices] - points[:, None]
        center_normals = normals[:, None]
        neighbor_normals = normals[neighbor_indices]
        angles = [
            compute_angle(center_normals, offsets),
            compute_angle(neighbor_normals, offsets),
            compute_angle(center_normals, neighbor_normals),
        ]
        parts = [points[:, None].expand_as(offsets), offsets, torch.stack([*angles, offsets.norm(dim=2)], dim=2)]
        pooled = self.prepool(torch.cat(parts, dim=2).permute(2, 1, 0)[None]).amax(2)
        return functional.normalize(self.postpool(pooled)[0].T, dim=1)


class ParameterNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.prepool = build_layers(nn.Conv1d, [4, 64, 64, 64, 128, 1024], [8, 8, 8, 8, 16])
        self.postpool = build_layers(nn.Linear, [1024, 512, 256, 2], [16, 16])

    def forward(self, source: Tensor, reference: Tensor) -> Tensor:
        rows = torch.cat([functional.pad(source, (0, 1)), functional.pad(reference, (0, 1), value=1)])
        return functional.softplus(self.postpool(self.prepool(rows.T[None]).amax(2)))[0]


class PlainRpmNet(nn.Module):
    """The state dict has the keys and shapes of the original authors' checkpoints."""

    def __init__(self) -> None:
        super().__init__()
        self.feat_extractor, self.weights_net = FeatureNet(), ParameterNet()

    def forward(self, source: Tensor, reference: Tensor, iterations: int = 5, cache: bool = True) -> Tensor:
        """Return the (3, 4) reference_from_source of (n, 6) clouds. `cache` computes the reference features once."""
        points, normals, reference_points = source[:, :3], source[:, 3:], reference[:, :3]
        rotation, translation = torch.eye(3), torch.zeros(3)
        for iteration in range(iterations):
            if not (cache and iteration):
                reference_features = self.feat_extractor(reference_points, reference[:, 3:])
            transformed = points @ rotation.T + translation
            beta, alpha = self.weights_net(transformed, reference_points)
            distances = torch.cdist(self.feat_extractor(transformed, normals @ rotation.T), reference_features).square()
            logits = functional.pad(-beta * (distances - alpha), (0, 1, 0, 1))
            for _ in range(5):
                logits = torch.cat([logits[:-1] - logits[:-1].logsumexp(1, keepdim=True), logits[-1:]])
                logits = torch.cat([logits[:, :-1] - logits[:, :-1].logsumexp(0), logits[:, -1:]], dim=1)
            matches = logits[:-1, :-1].exp()
            weights = matches.sum(1, keepdim=True)
            targets = matches @ reference_points / (weights + EPSILON)
            normalized_weights = weights / (weights.sum() + EPSILON)
            source_mean, target_mean = (normalized_weights * points).sum(0), (normalized_weights * targets).sum(0)
            left, _, right = torch.linalg.svd((normalized_weights * (points - source_mean)).T @ (targets - target_mean))
            rotation = right.T @ torch.diag(torch.tensor([1, 1, torch.det(right.T @ left.T).sign()])) @ left.T
            translation = target_mean - rotation @ source_mean
        return torch.cat([rotation, translation[:, None]], dim=1)
