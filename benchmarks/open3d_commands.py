"""Open3D equivalents of `pcreg align` and `pcreg keypoints`, with a tuned voxel size.

python benchmarks/open3d_commands.py VOXEL_SIZE OUTPUT SOURCE REFERENCE   FPFH, RANSAC and point-to-plane ICP
python benchmarks/open3d_commands.py VOXEL_SIZE OUTPUT SCAN               ISS keypoints, with FPFH descriptors
"""

import sys

import numpy as np
import open3d

from pcreg.evaluation.open3d_baselines import compute_fpfh, downsample_with_normals, refine_with_icp, register_ransac

voxel_size, output_path = float(sys.argv[1]), sys.argv[2]
source, *references = (open3d.io.read_point_cloud(path) for path in sys.argv[3:])
if references:
    reference_from_source = refine_with_icp(
        register_ransac(source, references[0], voxel_size), source, references[0], voxel_size
    )
    open3d.io.write_point_cloud(output_path, source.transform(reference_from_source))
    np.savetxt(f"{output_path}.txt", reference_from_source)
else:
    keypoints = open3d.geometry.keypoint.compute_iss_keypoints(source)
    cloud = downsample_with_normals(source, voxel_size)
    tree = open3d.geometry.KDTreeFlann(cloud)
    nearest_indices = [tree.search_knn_vector_3d(point, 1)[1][0] for point in keypoints.points]
    open3d.io.write_point_cloud(output_path, keypoints)
    np.save(f"{output_path}.npy", compute_fpfh(cloud, voxel_size).data[:, nearest_indices])
