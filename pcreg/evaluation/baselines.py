"""Baseline registration methods. They receive the same filtered and centered points as pcreg's methods."""

import numpy as np

from pcreg.arrays import Floats
from pcreg.evaluation.choices import BenchmarkMethod
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.sampling import sample_random_points
from pcreg.geometry.transforms import compute_pose_rmse, estimate_rigid_transform, transform_points
from pcreg.geometry.voxel_size import select_voxel_size
from pcreg.preprocessing.normalization import NormalizedPair

POINT_COUNT = 5000  # per cloud: about that of a 3DMatch fragment at the customary 5 cm voxel size
MAX_ICP_ITERATIONS = 100  # point-to-point ICP converges slowly
CONVERGENCE_THRESHOLD = 1e-6  # RMS displacement of one iteration, in normalized coordinates


def run_plain_icp(pair: NormalizedPair, seed: int) -> Floats:
    """Run Besl and McKay's point-to-point ICP from the identity, without rejecting correspondences."""
    points = sample_random_points(pair.source.points, POINT_COUNT, np.random.default_rng(seed)).astype(float)
    tree, reference_from_source = KdTree(pair.reference.points.astype(float)), pair.initial_transform
    for _ in range(MAX_ICP_ITERATIONS):
        nearest_points = tree.points[tree.query_nearest_index(transform_points(reference_from_source, points))]
        previous_reference_from_source = reference_from_source
        reference_from_source = estimate_rigid_transform(points, nearest_points, np.ones(len(points)))
        if compute_pose_rmse(reference_from_source, previous_reference_from_source, points) < CONVERGENCE_THRESHOLD:
            break
    return pair.denormalize_transform(reference_from_source)


def run_open3d_baseline(
    method: BenchmarkMethod, pair: NormalizedPair, voxel_size: float | None, use_icp: bool, seed: int
) -> Floats:
    """`voxel_size` is in the files' unit. If it is None, it is chosen to give about POINT_COUNT points."""
    import open3d

    from pcreg.evaluation.open3d_baselines import make_open3d_cloud, refine_with_icp, register_fgr, register_ransac

    clouds, rng = [pair.source.points, pair.reference.points], np.random.default_rng(seed)
    voxel_size = voxel_size / pair.length_unit if voxel_size else select_voxel_size(clouds, POINT_COUNT, rng)
    source, reference = map(make_open3d_cloud, clouds)
    register = register_fgr if method is BenchmarkMethod.FGR else register_ransac
    open3d.utility.random.seed(seed % 2**31)
    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)  # its warnings go to stdout
    # A pair for which the method returns no finite transform is scored with the identity.
    try:
        reference_from_source = register(source, reference, voxel_size)
        if use_icp:
            reference_from_source = refine_with_icp(reference_from_source, source, reference, voxel_size)
    except RuntimeError:  # too few correspondences to sample from
        reference_from_source = pair.initial_transform
    return pair.denormalize_transform(
        reference_from_source if np.isfinite(reference_from_source).all() else pair.initial_transform
    )
