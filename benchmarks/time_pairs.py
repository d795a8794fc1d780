"""Time one tool on the pairs that peers.py has saved, and print each transform and its seconds as JSON.

python benchmarks/time_pairs.py pcreg|open3d|kiss PAIRS.npz VOXEL_SIZE

Each tool may run in its own Python environment, so only NumPy is imported at the top.
"""

import json
import sys
import time
from typing import Any

import numpy as np

KISS_VOXEL_SIZE = 0.3  # KISS-Matcher's default, for which its other defaults are tuned


def register_with_pcreg(source: Any, reference: Any, voxel_size: float) -> Any:
    import pcreg

    return pcreg.align(source, reference).transform


def register_with_open3d(source: Any, reference: Any, voxel_size: float) -> Any:
    from pcreg.evaluation.open3d_baselines import make_open3d_cloud, refine_with_icp, register_ransac

    clouds = make_open3d_cloud(source), make_open3d_cloud(reference)
    return refine_with_icp(register_ransac(*clouds, voxel_size), *clouds, voxel_size)


def register_with_kiss(source: Any, reference: Any, voxel_size: float) -> Any:
    """Both clouds are centered, and scaled so that `voxel_size` becomes KISS_VOXEL_SIZE."""
    import kiss_matcher
    import small_gicp

    scale = KISS_VOXEL_SIZE / voxel_size
    scaled_from_source, scaled_from_reference = np.diag([scale, scale, scale, 1]), np.diag([scale, scale, scale, 1])
    scaled_from_source[:3, 3], scaled_from_reference[:3, 3] = -scale * source.mean(0), -scale * reference.mean(0)
    source, reference = source * scale + scaled_from_source[:3, 3], reference * scale + scaled_from_reference[:3, 3]
    matcher = kiss_matcher.KISSMatcher(kiss_matcher.KISSMatcherConfig(KISS_VOXEL_SIZE))
    coarse = matcher.estimate(source.astype(np.float32), reference.astype(np.float32))
    reference_from_source = np.vstack([np.column_stack([coarse.rotation, coarse.translation]), [0, 0, 0, 1]])
    options = {"downsampling_resolution": KISS_VOXEL_SIZE / 2, "max_correspondence_distance": 1.5 * KISS_VOXEL_SIZE}
    refined = small_gicp.align(reference, source, reference_from_source, num_threads=2, **options)
    return np.linalg.inv(scaled_from_reference) @ refined.T_target_source @ scaled_from_source


register = {"pcreg": register_with_pcreg, "open3d": register_with_open3d, "kiss": register_with_kiss}[sys.argv[1]]
clouds, results = list(np.load(sys.argv[2]).values()), []
for source, reference in [clouds[:2], *zip(clouds[::2], clouds[1::2], strict=True)]:
    start_time = time.perf_counter()
    results.append((register(source, reference, float(sys.argv[3])).tolist(), time.perf_counter() - start_time))
print(json.dumps(results[1:]))  # the first run is a warm-up
