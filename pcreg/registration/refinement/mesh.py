"""Point-to-mesh ICP, which uses a coarse mesh's exact faces instead of samples of them."""

from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats
from pcreg.geometry.mesh_distance import MeshBvh
from pcreg.geometry.statistics import compute_quantile
from pcreg.geometry.transforms import invert_transform, make_transform, rotate_vectors, transform_points
from pcreg.registration.constraints import MotionConstraint
from pcreg.registration.refinement.dense import SAMPLE_COUNT
from pcreg.registration.refinement.icp import DEFAULT_DAMPING, IcpState, compute_plane_jacobian, run_icp
from pcreg.registration.refinement.robust import FINE_SCHEDULE, PlaneCorrespondences, make_robust_residuals

RESTART_SAMPLE_COUNT = 400  # for detecting thin walls, and for selecting a wall side
MIN_FACE_COSINE = 0.9  # between a face's normal and the offset to it; below this, the point is beyond an edge
MAX_WALL_THICKNESS = 1.0  # in voxels; downsampling merged the two sides of a thinner wall
MIN_THIN_WALL_FRACTION = 0.1  # of the samples
INNER_SIDE_MARGIN = 0.02  # the inlier fraction by which an inner wall side must exceed the outer one


class MeshMatcher(NamedTuple):
    """One scan's mesh, and points of the other scan."""

    bvh: MeshBvh
    is_reference_mesh: bool
    points: Floats
    voxel_size: float

    def transform_to_mesh(self, reference_from_source: Floats) -> Floats:
        """`points` in the mesh's frame."""
        mesh_from_cloud = reference_from_source if self.is_reference_mesh else invert_transform(reference_from_source)
        return transform_points(mesh_from_cloud, self.points)

    def find_correspondences(self, reference_from_source: Floats, max_distance: float) -> PlaneCorrespondences:
        points = self.transform_to_mesh(reference_from_source)
        closest = self.bvh.query_closest_points(points, max_distance)
        distances = np.vecdot(closest.points - points, closest.normals)
        is_valid, plane_stds = np.abs(distances) >= MIN_FACE_COSINE * closest.distances - 1e-9, np.zeros(len(points))
        if self.is_reference_mesh:
            return PlaneCorrespondences(points, closest.normals, distances, is_valid, plane_stds)
        normals = rotate_vectors(reference_from_source, closest.normals)
        return PlaneCorrespondences(self.points, normals, -distances, is_valid, plane_stds)

    def run_icp(self, reference_from_source: Floats, constraint: MotionConstraint) -> Floats:
        compute_residuals = make_robust_residuals(self.find_correspondences, self.voxel_size, self.voxel_size / 8)
        state = run_icp(IcpState(reference_from_source), compute_residuals, FINE_SCHEDULE, constraint)
        return state.reference_from_source


def run_mesh_icp(
    reference_from_source: Floats, matcher: MeshMatcher, constraint: MotionConstraint, rng: np.random.Generator
) -> Floats:
    points = sample_by_leverage(matcher, reference_from_source, rng)
    if not len(points):
        return reference_from_source
    subsample = matcher._replace(points=points[:RESTART_SAMPLE_COUNT])
    reference_from_source = subsample.run_icp(reference_from_source, constraint)
    if has_thin_walls(subsample, reference_from_source):
        reference_from_source = restart_from_both_sides(subsample, reference_from_source, constraint)
    return matcher._replace(points=points[:SAMPLE_COUNT]).run_icp(reference_from_source, constraint)


def sample_by_leverage(matcher: MeshMatcher, reference_from_source: Floats, rng: np.random.Generator) -> Floats:
    """The points near the mesh, in a random order weighted by statistical leverage.

    With uniform sampling, large planar faces would outweigh the small features that constrain motion along them.
    """
    points, normals, _, is_valid, _ = matcher.find_correspondences(reference_from_source, matcher.voxel_size / 2)
    if not is_valid.any():
        return matcher.points[is_valid]
    offsets = points[is_valid] - points[is_valid].mean(0)
    jacobian = compute_plane_jacobian(offsets / (offsets.std() + 1e-12), normals[is_valid])
    hessian = jacobian.T @ jacobian / len(jacobian) + DEFAULT_DAMPING * np.eye(6)
    leverages = np.vecdot(jacobian @ np.linalg.inv(hessian), jacobian)
    return matcher.points[is_valid][np.argsort(rng.exponential(size=len(leverages)) / leverages)]


def has_thin_walls(matcher: MeshMatcher, reference_from_source: Floats) -> bool:
    """Whether many points project onto a face that has a parallel face within MAX_WALL_THICKNESS."""
    projections = matcher.bvh.query_closest_points(matcher.transform_to_mesh(reference_from_source))
    thickness, is_thin = MAX_WALL_THICKNESS * matcher.voxel_size, np.zeros(len(matcher.points), bool)
    for offset in (thickness, -thickness):
        opposite = matcher.bvh.query_closest_points(projections.points + offset * projections.normals, 0.95 * thickness)
        is_parallel = np.abs(np.vecdot(opposite.normals, projections.normals)) > MIN_FACE_COSINE
        is_thin |= np.isfinite(opposite.distances) & is_parallel
    return bool(is_thin.mean() > MIN_THIN_WALL_FRACTION)


def restart_from_both_sides(
    matcher: MeshMatcher, reference_from_source: Floats, constraint: MotionConstraint
) -> Floats:
    """A one-sided scan fits either side of a thin wall, and ICP converges to the nearer one. Try both, on each axis."""
    _, normals, _, is_valid, _ = matcher.find_correspondences(reference_from_source, matcher.voxel_size)
    for axis in np.linalg.eigh(normals[is_valid].T @ normals[is_valid]).eigenvectors.T[::-1]:
        offsets = [sign * MAX_WALL_THICKNESS * matcher.voxel_size / 2 * axis for sign in (1, -1)]
        restarts = [
            matcher.run_icp(make_transform(np.eye(3), offset) @ reference_from_source, constraint) for offset in offsets
        ]
        reference_from_source = select_wall_side(matcher, [reference_from_source, *restarts])
    return reference_from_source


def select_wall_side(matcher: MeshMatcher, transforms: list[Floats]) -> Floats:
    """The transform with the most inliers; among equals the outermost, since a scanner sees the outer side."""
    clouds = [matcher.transform_to_mesh(transform) for transform in transforms]
    distances = np.array([matcher.bvh.query_closest_points(cloud, matcher.voxel_size).distances for cloud in clouds])
    distances = distances.clip(max=matcher.voxel_size)
    inlier_distance = 5 * compute_quantile(distances.T).min() + 0.01 * matcher.voxel_size
    inlier_fractions = np.exp(-np.square(distances / inlier_distance)).mean(1)
    squared_radii = np.array([np.square(cloud).sum(1).mean() for cloud in clouds])
    is_best = inlier_fractions >= inlier_fractions.max() - INNER_SIDE_MARGIN
    return transforms[int(np.where(is_best, squared_radii, -1).argmax())]
