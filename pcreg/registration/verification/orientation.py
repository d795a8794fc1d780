"""Detection of hypotheses under which the stored normals or face windings of the two scans are opposed.

Geometry alone cannot distinguish two scans of one surface from two surfaces that face each other. Stored normals are
often wrong, so they are used only where they are locally consistent.
"""

import numpy as np

from pcreg.arrays import Floats, Mask
from pcreg.features.extraction import FeatureCloud
from pcreg.geometry.sampling import sample_strided_points
from pcreg.geometry.transforms import rotate_vectors, transform_points
from pcreg.preprocessing.prepared_cloud import NormalizedCloud
from pcreg.registration.hypotheses.initial import MIN_PARALLEL_COSINE
from pcreg.registration.hypotheses.types import HypothesisInputs

ORIENTATION_NEIGHBOR_COUNT = 6  # stored normals that orient one downsampled normal
MIN_ORIENTATION_COSINE = 0.7  # their mean cosine with it; below this, its orientation is unknown
SAMPLE_COUNT = 400  # approximate, of the source
MIN_ORIENTED_FRACTION = 0.5  # of the overlap
MIN_OPPOSED_FRACTION = 0.9  # of the oriented part of the overlap
MAX_CLOSED_MEAN_NORMAL = 0.25  # the length of a closed surface's mean normal; a hemisphere's is 0.5
MAX_INVERTED_COSINE = -0.3  # the mean cosine between normals and radial directions; a sphere's is 1, a box's 0.6


def find_opposed_normals(reference_from_source: Floats, inputs: HypothesisInputs) -> Mask:
    """Which of the (k, 4, 4) transforms put the surfaces face to face."""
    problem, features = inputs.problem, (inputs.source, inputs.reference)
    none_opposed = np.zeros(len(reference_from_source), bool)
    if any(cloud.prepared.samples.normals is None for cloud in problem.pair.clouds):
        return none_opposed
    source_normals, reference_normals = problem.executor.map(orient_normals, problem.pair.clouds, features)
    if is_inverted(inputs.source.points, source_normals) or is_inverted(inputs.reference.points, reference_normals):
        return none_opposed
    points, normals = (sample_strided_points(rows, SAMPLE_COUNT) for rows in (inputs.source.points, source_normals))
    transformed_points = transform_points(reference_from_source, points)
    distances, indices = inputs.reference.tree.query_nearest(transformed_points, inputs.source.voxel_size)
    is_overlapping = np.isfinite(distances)
    cosines = np.vecdot(rotate_vectors(reference_from_source, normals), reference_normals[indices]) * is_overlapping
    is_opposed, oriented_counts = cosines < -MIN_PARALLEL_COSINE, (np.abs(cosines) > MIN_PARALLEL_COSINE).sum(1)
    is_oriented = oriented_counts > MIN_ORIENTED_FRACTION * is_overlapping.sum(1)
    # Two bodies cannot face each other over a closed surface, so in that case one file's normals are flipped.
    is_open = [not is_closed_surface(normals[mask]) for mask in is_opposed]
    return is_oriented & (is_opposed.sum(1) > MIN_OPPOSED_FRACTION * oriented_counts) & is_open


def orient_normals(cloud: NormalizedCloud, features: FeatureCloud) -> Floats:
    """The downsampled normals with the signs of the stored ones, and zero where those are inconsistent."""
    stored_normals = cloud.prepared.samples.normals
    assert stored_normals is not None
    with np.errstate(all="ignore"):
        neighbors = stored_normals.take(cloud.tree.query_knn(features.points, ORIENTATION_NEIGHBOR_COUNT)[1], axis=0)
        cosines = np.nan_to_num(np.matvec(neighbors, features.normals) / np.linalg.norm(neighbors, axis=2)).mean(1)
    return features.normals * (np.sign(cosines) * (np.abs(cosines) > MIN_ORIENTATION_COSINE))[:, None]


def is_closed_surface(normals: Floats) -> bool:
    return bool(np.linalg.norm(normals.sum(0)) < MAX_CLOSED_MEAN_NORMAL * normals.any(1).sum())


def is_inverted(points: Floats, normals: Floats) -> bool:
    """True for a closed, centered surface whose normals point inward."""
    radial_sum = np.linalg.norm(points, axis=1).sum()
    return is_closed_surface(normals) and np.vdot(points, normals) < MAX_INVERTED_COSINE * radial_sum
