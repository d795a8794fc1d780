"""RPM-Net: learned features and annealing, Sinkhorn with slack, and a weighted fit. `...` is an optional batch axis."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcreg.networks.bundled import make_header
from pcreg.networks.configs import RPMNET_FEATURE_SIZE, RpmNetConfig
from pcreg.networks.rpmnet_iteration import RpmNetIteration

EPSILON = 1e-5
SINKHORN_ITERATION_COUNT = 5
MIN_LOGIT = -50.0  # relative to the row maximum: lower logits have no effect and produce slow denormals
POWER_ITERATION_COUNT = 9  # the power 4^9 separates the eigenvalues even for a nearly collinear cloud
# Scale each input to about unit range, and beta to a range with sharp matches, for a good initialization.
INPUT_SCALES, BETA_GAIN = (2.0, 2.0, 2.0, 7.0, 7.0, 7.0, 1.5, 1.5, 1.5, 7.0), 20.0

type PoolingFunction = Callable[[Tensor], Tensor]


class LinearGroupNorm(nn.Module):
    """Per-row linear map, group normalization over all rows, and ReLU."""

    def __init__(self, input_channels: int, output_channels: int, group_count: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(input_channels, output_channels), nn.GroupNorm(group_count, output_channels)

    def forward(self, rows: Tensor, pool: PoolingFunction | None = None, chunk_count: int = 1) -> Tensor:
        """Map (..., rows, input_channels). Max pooling is applied before the bias and ReLU, which is faster.

        Moments are summed in `chunk_count` chunks, which fit in the cache and parallelize over threads.
        """
        chunks = rows.unflatten(-2, (chunk_count, -1))
        ones = rows.new_ones(1, chunks.shape[-2])
        sums, products = ((left @ chunks).float().sum(-3) / rows.shape[-2] for left in (ones, chunks.mT))
        weight, bias = self._fold_normalization(sums[..., 0, :], products)
        mapped = pool(rows @ weight) if pool else rows @ weight
        return (mapped + (bias if bias.ndim in (1, mapped.ndim) else bias[:, None]).to(mapped.dtype)).relu_()

    def _fold_normalization(self, mean: Tensor, moments: Tensor) -> tuple[Tensor, Tensor]:
        """Fold the normalization into the linear map, deriving the output statistics from the input moments."""

        def average_groups(values: Tensor) -> Tensor:
            grouped = values.unflatten(-1, (self.norm.num_groups, -1))
            return grouped.mean(-1, keepdim=True).expand_as(grouped).flatten(-2)

        with torch.autocast("cuda", enabled=False):
            weight, bias = self.linear.weight.T, self.linear.bias
            output_mean = mean @ weight
            centered_bias = bias - average_groups(output_mean + bias)
            variance = average_groups(
                (moments @ weight * weight).sum(-2) + (2 * output_mean + centered_bias) * centered_bias
            )
            scale = self.norm.weight * (variance.clamp(min=0) + self.norm.eps).rsqrt()
            return weight * scale[..., None, :], centered_bias * scale + self.norm.bias

    def forward_row(self, row: Tensor) -> Tensor:
        """Map one (..., input_channels) row directly, which is cheaper than folding."""
        mapped: Tensor = self.linear(row)
        return self.norm(mapped.reshape(-1, mapped.shape[-1])).reshape(mapped.shape).relu()


class PointNet(nn.Module):
    """Per-row layers, max pooling, and layers on the pooled row. Layers are (width, group count) pairs."""

    def __init__(
        self,
        input_channels: int,
        prepool_layers: list[tuple[int, int]],
        postpool_layers: list[tuple[int, int]],
        output_channels: int,
    ) -> None:
        super().__init__()
        layers = [
            LinearGroupNorm(width, *layer)
            for (width, _), layer in pairwise([(input_channels, 0), *prepool_layers, *postpool_layers])
        ]
        self.prepool = nn.ModuleList(layers[: len(prepool_layers)])
        self.postpool = nn.ModuleList(layers[len(prepool_layers) :])
        self.last = nn.Linear(postpool_layers[-1][0], output_channels)

    def run_prepool(self, rows: Tensor, pool: PoolingFunction, chunk_count: int = 1) -> Tensor:
        first_layer, *hidden_layers, last_layer = self.prepool
        rows = first_layer(rows, chunk_count=chunk_count)
        # GPU training is memory bound. Only the first layer needs the coordinates in full precision.
        with torch.autocast("cuda", torch.bfloat16, enabled=self.training and rows.is_cuda, cache_enabled=False):
            rows = rows.bfloat16() if torch.is_autocast_enabled("cuda") else rows
            for layer in hidden_layers:
                rows = layer(rows, chunk_count=chunk_count)
            return last_layer(rows, pool, chunk_count).float()


class RpmNet(nn.Module):
    input_scales: Tensor
    quaternion_form: Tensor

    def __init__(self, config: RpmNetConfig) -> None:
        super().__init__()
        self.config = config
        postpool_layers = [(config.widths[-1], 8), (96, 8)]
        self.features = PointNet(10, [(width, 8) for width in config.widths], postpool_layers, RPMNET_FEATURE_SIZE)
        if config.published:
            self.annealing = PointNet(4, [(64, 8)] * 3 + [(128, 8), (1024, 16)], [(512, 16), (256, 16)], 2)
        else:
            self.annealing = PointNet(4, [(32, 8), (64, 8), (128, 8)], [(128, 4), (64, 4)], 2)
        scales = torch.ones(10) if config.published else torch.tensor(INPUT_SCALES)
        self.register_buffer("input_scales", scales, persistent=False)
        self.register_buffer("quaternion_form", build_quaternion_form(), persistent=False)

    def make_header(self) -> dict[str, str]:
        return make_header("rpmnet", self.config)

    def compute_features(self, neighborhoods: Tensor) -> Tensor:
        """Return unit-length point features for (..., n, neighbor count, 10) neighborhood features."""
        rows, neighbor_count = (neighborhoods * self.input_scales).flatten(-3, -2), self.config.neighbours
        rows = self.features.run_prepool(
            rows, lambda mapped: reduce_max(mapped.unflatten(-2, (-1, neighbor_count))), chunk_count=neighbor_count
        )
        for layer in self.features.postpool:
            rows = layer(rows)
        return functional.normalize(self.features.last(rows), dim=-1)

    def predict_annealing(self, source: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
        """Predict the annealing parameters beta and alpha from the current alignment of the clouds."""
        rows = torch.cat([functional.pad(source, (0, 1)), functional.pad(reference, (0, 1), value=1)], dim=-2)
        row = self.annealing.run_prepool(rows, reduce_max)
        for layer in self.annealing.postpool:
            assert isinstance(layer, LinearGroupNorm)
            row = layer.forward_row(row)
        beta, alpha = functional.softplus(self.annealing.last(row)).unbind(-1)
        return beta * (1 if self.config.published else BETA_GAIN), alpha

    def forward(
        self,
        neighborhoods: Tensor,
        reference_from_source: Tensor,
        reference: Tensor,
        reference_features: Tensor,
    ) -> RpmNetIteration:
        """Run one iteration from the untransformed source's neighborhoods and the current (..., 3, 4) transform."""
        source = neighborhoods[..., 0, :3]
        transposed_rotation = reference_from_source[..., :3].mT.detach()
        translation = reference_from_source[..., None, :, 3].detach()
        transformed = source @ transposed_rotation + translation
        offsets = (neighborhoods[..., 3:6].flatten(-3, -2) @ transposed_rotation).reshape_as(neighborhoods[..., 3:6])
        features = self.compute_features(
            torch.cat([transformed[..., None, :].expand_as(offsets), offsets, neighborhoods[..., 6:]], dim=-1)
        )
        beta, alpha = self.predict_annealing(transformed, reference)

        # For unit features, -beta (|f - g|^2 - alpha) equals 2 beta f.g - slack.
        slack = (beta * (2 - alpha))[..., None, None]
        kernel, row_scales, column_scales, log_offsets = run_sinkhorn(
            (2 * beta[..., None, None] * features) @ reference_features.mT, slack
        )
        sums = row_scales * (kernel @ (column_scales * functional.pad(reference, (0, 1), value=1)))
        weights = sums[..., 3:]
        reference_from_source = self.estimate_transform(source, sums[..., :3] / (weights + EPSILON), weights)
        return RpmNetIteration(
            reference_from_source,
            weights[..., 0],
            1 - column_scales[..., 0],
            beta,
            alpha,
            features,
            (row_scales.log() - log_offsets)[..., 0],
        )

    def estimate_transform(self, source: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Weighted rigid fit by Horn's quaternion method, which, unlike an SVD, runs in ONNX and in CUDA graphs."""
        normalized_weights = weights / (weights.sum(-2, keepdim=True) + EPSILON)
        source_mean, target_mean = normalized_weights.mT @ source, normalized_weights.mT @ targets
        covariance = ((normalized_weights * (targets - target_mean)).mT @ (source - source_mean)).flatten(-2)
        covariance = functional.normalize(covariance, dim=-1, eps=1e-20)
        # The optimal quaternion q is the leading eigenvector of this matrix, so its powers converge to q q^T.
        identity = torch.eye(4, device=source.device)
        power = (covariance @ self.quaternion_form).unflatten(-1, (4, 4)) + 2 * identity
        for _ in range(POWER_ITERATION_COUNT):
            power = power @ power
            power = power @ power
            power = power / (power * identity).sum((-2, -1), keepdim=True)
        rotation = (power.flatten(-2) @ self.quaternion_form.T).unflatten(-1, (3, 3))
        return torch.cat([rotation, target_mean.mT - rotation @ source_mean.mT], dim=-1)


def reduce_max(values: Tensor) -> Tensor:
    """Return the maximum over axis -2, with the fastest kernel for the device and gradient mode."""
    if not values.requires_grad:
        return values.amax(-2)
    if values.is_cuda:
        return values.max(-2).values
    channels_last = values.detach().reshape(-1, 1, *values.shape[-2:]).permute(0, 3, 1, 2)
    _, max_indices = functional.max_pool2d(channels_last, (1, values.shape[-2]), return_indices=True)
    return values.gather(-2, max_indices.reshape(*values.shape[:-2], 1, -1)).squeeze(-2)


def run_sinkhorn(logits: Tensor, slack: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Normalize exp(logits - slack), padded with a row and a column of ones, using only scaling vectors.

    Returns (kernel, row_scales, column_scales, log_offsets). The match matrix is row_scales * kernel * column_scales^T.
    Each kernel row is divided by exp(log_offset) to prevent overflow.
    """
    row_maximum = torch.maximum(logits.detach().amax(-1, keepdim=True), slack.detach())
    kernel, slack_column = (logits - row_maximum).clamp(min=MIN_LOGIT).exp(), (slack - row_maximum).exp()
    column_scales = torch.ones_like(kernel[..., :1, :]).mT
    for _ in range(SINKHORN_ITERATION_COUNT):
        row_scales = 1 / (kernel @ column_scales + slack_column)
        column_scales = 1 / ((row_scales.mT @ kernel).mT + 1)
    return kernel, row_scales, column_scales, row_maximum - slack


def build_quaternion_form() -> Tensor:
    """Return the (9, 16) linear map from q q^T to the rotation matrix entries, for a unit quaternion q = (w, v)."""
    axes = torch.eye(3)
    scalar, vector = torch.eye(4)[0], torch.eye(4)[1:]
    cross = torch.linalg.cross(axes[:, None], axes[None])
    # R = (w^2 - v.v) I + 2 v v^T + 2 w [v]x
    form = torch.einsum("ij,ab->ijab", axes, torch.outer(scalar, scalar) - vector.T @ vector)
    form += 2 * torch.einsum("ia,jb->ijab", vector, vector) - 2 * torch.einsum("a,ijk,kb->ijab", scalar, cross, vector)
    return ((form + form.mT) / 2).reshape(9, 16)
