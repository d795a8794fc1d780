"""Open3D's global registration, with its tutorial's parameters in multiples of the voxel size.

Timed Open3D scripts use this module, so it must not import any slow module of pcreg.
"""

from typing import Any

import numpy as np
import open3d

from pcreg.arrays import Floats

type Open3dCloud = Any  # an open3d.geometry.PointCloud

registration, HybridSearch = open3d.pipelines.registration, open3d.geometry.KDTreeSearchParamHybrid


def make_open3d_cloud(points: Floats) -> Open3dCloud:
    return open3d.geometry.PointCloud(open3d.utility.Vector3dVector(np.array(points, float)))


def downsample_with_normals(cloud: Open3dCloud, voxel_size: float, normal_radius_voxels: float = 2) -> Open3dCloud:
    """Normals are oriented toward the centroid, since the sensor position is unknown."""
    downsampled = cloud.voxel_down_sample(voxel_size)
    downsampled.estimate_normals(HybridSearch(normal_radius_voxels * voxel_size, 30))
    downsampled.orient_normals_towards_camera_location(downsampled.get_center())
    return downsampled


def compute_fpfh(cloud: Open3dCloud, voxel_size: float) -> Any:
    return registration.compute_fpfh_feature(cloud, HybridSearch(5 * voxel_size, 100))


def register_ransac(source: Open3dCloud, reference: Open3dCloud, voxel_size: float) -> Floats:
    clouds = [downsample_with_normals(cloud, voxel_size) for cloud in (source, reference)]
    return registration.registration_ransac_based_on_feature_matching(
        *clouds,
        *(compute_fpfh(cloud, voxel_size) for cloud in clouds),
        mutual_filter=True,
        max_correspondence_distance=1.5 * voxel_size,
        checkers=[
            registration.CorrespondenceCheckerBasedOnEdgeLength(0.9),
            registration.CorrespondenceCheckerBasedOnDistance(1.5 * voxel_size),
        ],
        criteria=registration.RANSACConvergenceCriteria(100_000, 0.999),
    ).transformation


def register_fgr(source: Open3dCloud, reference: Open3dCloud, voxel_size: float) -> Floats:
    clouds = [downsample_with_normals(cloud, voxel_size) for cloud in (source, reference)]
    option = registration.FastGlobalRegistrationOption(maximum_correspondence_distance=voxel_size / 2)
    features = [compute_fpfh(cloud, voxel_size) for cloud in clouds]
    return registration.registration_fgr_based_on_feature_matching(*clouds, *features, option).transformation


def refine_with_icp(
    reference_from_source: Floats, source: Open3dCloud, reference: Open3dCloud, voxel_size: float
) -> Floats:
    """Run point-to-plane ICP at half the voxel size, with the same absolute radius for normals."""
    clouds = [downsample_with_normals(cloud, voxel_size / 2, normal_radius_voxels=4) for cloud in (source, reference)]
    estimation = registration.TransformationEstimationPointToPlane()
    return registration.registration_icp(*clouds, voxel_size, reference_from_source, estimation).transformation
