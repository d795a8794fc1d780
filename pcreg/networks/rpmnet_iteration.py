"""RPM-Net's neighborhood features and iteration loop. `xp` is NumPy or torch, and `...` are batch axes."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from pcreg.networks.configs import RpmNetConfig

type Array = Any  # a NumPy array or a torch tensor


class RpmNetIteration(NamedTuple):
    """Outputs of one iteration, for n source points and m reference points."""

    reference_from_source: Array  # (..., 3, 4) cumulative transform from the input source to the reference
    source_weights: Array  # (..., n) row sums of the match matrix: near 1 for inliers
    reference_weights: Array  # (..., m) column sums
    beta: Array  # (...) inverse temperature of the matches
    alpha: Array  # (...) outlier threshold on the squared feature distance
    features: Array  # (..., n, 96) source features at the start of the iteration
    log_row_scales: Array  # (..., n) log of Sinkhorn's row scales


class RpmNetLayers(Protocol):
    @property
    def config(self) -> RpmNetConfig: ...

    def compute_features(self, neighborhoods: Array) -> Array: ...

    def __call__(
        self, neighborhoods: Array, reference_from_source: Array, reference: Array, reference_features: Array
    ) -> RpmNetIteration: ...


def run_iterations(
    layers: RpmNetLayers,
    neighborhoods: Array,
    reference: Array,
    reference_features: Array,
    reference_from_source: Array,
    iteration_count: int,
) -> Iterator[RpmNetIteration]:
    """Register the source's neighborhoods to the reference, from a (..., 3, 4) initial `reference_from_source`."""
    for _ in range(iteration_count):
        iteration = layers(neighborhoods, reference_from_source, reference[..., :3], reference_features)
        reference_from_source = iteration.reference_from_source
        yield iteration


def compute_cloud_features(xp: ModuleType, layers: RpmNetLayers, cloud: Array) -> Array:
    return layers.compute_features(compute_neighborhood_features(xp, cloud, layers.config))


def compute_neighborhood_features(xp: ModuleType, cloud: Array, config: RpmNetConfig) -> Array:
    """Return (..., n, neighbor count, 10): center, offset to the neighbor, three point-pair angles and distance.

    A rigid transform changes only the first six columns, linearly, so all iterations share this result.
    """
    neighbors = cloud.reshape(-1, 6)[query_radius_neighbors(xp, cloud[..., :3], config)]
    centers, center_normals, normals = cloud[..., None, :3], cloud[..., None, 3:], neighbors[..., 3:]
    offsets = neighbors[..., :3] - centers
    if not config.signed_normals:  # estimated normals are unoriented: orient them toward the convex side
        center_normals = xp.where(
            compute_dot_product(center_normals, offsets).sum(-1)[..., None, None] > 0, -center_normals, center_normals
        )
        normals = xp.where(compute_dot_product(center_normals, normals)[..., None] < 0, -normals, normals)
    pairs = (center_normals, offsets), (normals, offsets), (center_normals, normals)
    # Adding 0.0 converts -0.0 to 0.0, so that atan2 returns 0 instead of pi.
    angles = [xp.atan2(compute_norm(xp.linalg.cross(*pair)), compute_dot_product(*pair) + 0.0) for pair in pairs]
    return xp.concat(
        [xp.broadcast_to(centers, offsets.shape), offsets, xp.stack([*angles, compute_norm(offsets)], -1)], -1
    )


def query_radius_neighbors(xp: ModuleType, points: Array, config: RpmNetConfig) -> Array:
    """Return flat indices of the first neighbors within `config.radius` of each point, padded with its own index."""
    point_count, squared_norms = points.shape[-2], compute_dot_product(points, points)
    is_neighbor = (
        points @ points.mT - squared_norms[..., None, :] / 2 >= (squared_norms[..., None] - config.radius**2) / 2
    )
    is_neighbor &= ~xp.eye(point_count, dtype=xp.bool, device=points.device)
    cumulative_counts = xp.cumsum(is_neighbor.reshape(-1), 0, dtype=xp.int32)
    row_ends = cumulative_counts[point_count - 1 :: point_count, None]
    ranks = (
        xp.concat([0 * row_ends[:1], row_ends[:-1]])
        + xp.arange(config.neighbours, dtype=xp.int32, device=points.device)
        + 1
    )
    rows = xp.arange(len(row_ends), device=points.device)[:, None]
    indices = xp.where(
        ranks <= row_ends,
        xp.searchsorted(cumulative_counts, ranks) % point_count + rows // point_count * point_count,
        rows,
    )
    return indices.reshape(*points.shape[:-1], -1)


def compute_dot_product(first: Array, second: Array) -> Array:
    return first[..., 0] * second[..., 0] + first[..., 1] * second[..., 1] + first[..., 2] * second[..., 2]


def compute_norm(vectors: Array) -> Array:
    return compute_dot_product(vectors, vectors) ** 0.5
