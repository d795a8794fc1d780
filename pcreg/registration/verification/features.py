"""The verifier's features of each hypothesis: overlap, violations, descriptor agreement and degeneracy."""

from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats, Mask
from pcreg.features.extraction import FeatureCloud
from pcreg.features.matching import TEMPERATURE
from pcreg.geometry.transforms import invert_transform, rotate_vectors, transform_points
from pcreg.registration.hypotheses.consensus import compute_inlier_weights
from pcreg.registration.hypotheses.initial import MIN_PARALLEL_COSINE
from pcreg.registration.hypotheses.types import HypothesisInputs
from pcreg.registration.verification.degeneracy import InformationMatrix, InlierPoints, compute_information_matrix

SAMPLE_COUNT = 1500  # approximate, per cloud
# Lengths are in voxels.
SEARCH_RADIUS = 2.0
MAX_TANGENTIAL_DISTANCE = 0.9  # to the nearest target point; beyond it, a point is outside the target's boundary
INLIER_DISTANCE, LOW_RESIDUAL_DISTANCE, OUTLIER_DISTANCE = 0.3, 0.06, 0.5  # along the normal
MAX_INTERSECTION_COSINE = 0.6  # between the normals
MIN_CURVED_VARIATION = 0.02  # surface variation


class OverlapStatistics(NamedTuple):
    """How a query cloud meets a target cloud under each of k hypotheses. Every field is (k,).

    The field order is the column order of the verifier's stored weights.
    """

    overlap: Floats  # the fraction of the points that are inliers
    inlier_count: Floats
    curved_inlier_count: Floats  # inliers at edges and on curved surfaces
    low_residual_ratio: Floats  # the fraction of the inliers within LOW_RESIDUAL_DISTANCE
    mean_residual: Floats  # the inliers' mean distance along the normal
    mean_plane_std: Floats  # the inliers' mean local plane residual: noise and curvature
    normal_error: Floats  # the inliers' mean squared sine between the normals
    offset_outlier_ratio: Floats  # points above or below the target surface, per inlier
    intersection_ratio: Floats  # points where the surfaces intersect, per inlier
    curved_inlier_ratio: Floats  # the inlier fraction among the curved points within the target's boundary
    similarity: Floats  # the inliers' mean descriptor similarity
    curved_similarity: Floats
    confident_match_count: Floats  # a soft count of points whose nearest neighbor is also their descriptor match
    log_match_probability: Floats  # the mean log dual softmax of the nearest neighbors


class VerificationFeatures(NamedTuple):
    source: OverlapStatistics
    reference: OverlapStatistics
    correspondence_inlier_counts: Floats  # (k,) soft counts
    correspondence_count: int
    information_matrices: list[InformationMatrix]

    @property
    def violation_ratio(self) -> Floats:
        """(k,) points that are offset from the other surface or intersect it, per inlier."""
        source, reference = self.source, self.reference
        forward = source.offset_outlier_ratio + source.intersection_ratio
        return (forward + reference.offset_outlier_ratio + reference.intersection_ratio) / 2

    @property
    def mean_overlap(self) -> Floats:
        return (self.source.overlap + self.reference.overlap) / 2

    @property
    def is_degenerate(self) -> Mask:
        return np.array([matrix.is_degenerate for matrix in self.information_matrices])

    @property
    def min_overlap(self) -> Floats:
        return np.minimum(self.source.overlap, self.reference.overlap)

    @property
    def max_overlap(self) -> Floats:
        return np.maximum(self.source.overlap, self.reference.overlap)


def compute_verification_features(reference_from_source: Floats, inputs: HypothesisInputs) -> VerificationFeatures:
    problem, _, source, reference, correspondences = inputs
    log_partitions = correspondences.source_log_partition, correspondences.reference_log_partition
    (inlier_points, forward), (_, backward) = problem.executor.map(
        compute_overlap_statistics,
        (reference_from_source, invert_transform(reference_from_source)),
        (source, reference),
        (reference, source),
        log_partitions,
        log_partitions[::-1],
    )
    points = correspondences.get_points(source, reference)
    inlier_counts = compute_inlier_weights(reference_from_source, *points, source.voxel_size).sum(1)
    information_matrices = list(map(compute_information_matrix, inlier_points))
    if problem.constraint.lock:
        information_matrices = [matrix.constrain(problem.constraint.dof_mask) for matrix in information_matrices]
    return VerificationFeatures(forward, backward, inlier_counts, len(correspondences), information_matrices)


def compute_overlap_statistics(
    target_from_query: Floats,
    query: FeatureCloud,
    target: FeatureCloud,
    query_log_partition: Floats,
    target_log_partition: Floats,
) -> tuple[list[InlierPoints], OverlapStatistics]:
    stride, voxel_size = max(1, round(len(query.points) / SAMPLE_COUNT)), query.voxel_size
    transforms = target_from_query.astype(np.float32)
    points = transform_points(transforms, query.points[::stride])
    distances, nearest_indices = target.tree.query_nearest(points, SEARCH_RADIUS * voxel_size)

    # From here on, arrays have one row for each (hypothesis, sample) that has a neighbor.
    rows = np.nonzero(np.isfinite(distances))
    hypothesis_indices, query_indices, target_indices = rows[0], rows[1] * stride, nearest_indices[rows]
    points, normals = points[rows], rotate_vectors(transforms, query.normals[::stride])[rows]
    target_normals = target.normals.take(target_indices, axis=0)
    cosines = np.einsum("ij,ij->i", normals, target_normals)
    normals, cosines = normals * np.copysign(1, cosines)[:, None], np.abs(cosines)
    offsets = (target.points.take(target_indices, axis=0) - points) / voxel_size
    residuals = np.abs(np.einsum("ij,ij->i", offsets, normals + target_normals)) / np.sqrt(2 + 2 * cosines)
    squared_tangential = np.einsum("ij,ij->i", offsets, offsets) - np.einsum("ij,ij->i", offsets, target_normals) ** 2
    is_interior = squared_tangential < MAX_TANGENTIAL_DISTANCE**2
    is_inlier = is_interior & (residuals < INLIER_DISTANCE) & (cosines > MIN_PARALLEL_COSINE)
    is_intersecting = is_interior & (residuals < OUTLIER_DISTANCE) & (cosines < MAX_INTERSECTION_COSINE)
    is_curved = query.planes.surface_variation[query_indices] > MIN_CURVED_VARIATION
    descriptors = query.descriptors.take(query_indices, axis=0), target.descriptors.take(target_indices, axis=0)
    similarities = np.einsum("ij,ij->i", *descriptors)
    log_probabilities = (
        2 * similarities / TEMPERATURE - query_log_partition[query_indices] - target_log_partition[target_indices]
    )

    def compute_sums(values: Floats) -> Floats:
        return np.bincount(hypothesis_indices, values, len(transforms)) * float(stride)

    def compute_means(values: Floats, mask: Floats) -> Floats:
        return compute_sums(values * mask) / (compute_sums(mask) + 1)

    inlier_counts = compute_sums(is_inlier)
    inlier_masks = is_inlier & (hypothesis_indices == np.c_[: len(transforms)])
    inlier_points = [InlierPoints(points[mask], normals[mask], target_normals[mask]) for mask in inlier_masks]
    return inlier_points, OverlapStatistics(
        overlap=inlier_counts / len(query.points),
        inlier_count=inlier_counts,
        curved_inlier_count=compute_sums(is_inlier & is_curved),
        low_residual_ratio=compute_means(residuals < LOW_RESIDUAL_DISTANCE, is_inlier),
        mean_residual=compute_means(residuals, is_inlier),
        mean_plane_std=compute_means(query.planes.residual_std[query_indices] / voxel_size, is_inlier),
        normal_error=compute_means(1 - cosines**2, is_inlier),
        offset_outlier_ratio=compute_sums(is_interior & (residuals > OUTLIER_DISTANCE)) / (inlier_counts + 1),
        intersection_ratio=compute_sums(is_intersecting) / (inlier_counts + 1),
        curved_inlier_ratio=compute_means(is_inlier, is_interior & is_curved),
        similarity=compute_means(similarities, is_inlier),
        curved_similarity=compute_means(similarities, is_interior & is_curved),
        confident_match_count=compute_sums(is_interior * np.exp(np.minimum(log_probabilities, 0) / 2)),
        log_match_probability=compute_means(np.maximum(log_probabilities, -25), is_interior),
    )


def find_parallel_neighbors(
    reference_from_source: Floats, source: FeatureCloud, reference: FeatureCloud
) -> InlierPoints:
    """The source points that have a reference point with a parallel normal within one voxel."""
    points = transform_points(reference_from_source, source.points)
    normals = rotate_vectors(reference_from_source, source.normals)
    distances, indices = reference.tree.query_nearest(points, source.voxel_size)
    cosines = np.vecdot(normals, reference.normals[indices])
    mask = np.isfinite(distances) & (np.abs(cosines) > MIN_PARALLEL_COSINE)
    return InlierPoints(points[mask], normals[mask] * np.sign(cosines[mask])[:, None], reference.normals[indices[mask]])
