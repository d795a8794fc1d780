"""Converting scans to cloud pairs as `align` passes them to RPM-Net: downsampled, with estimated normals."""

import numpy as np
from numpy.random import Generator

from pcreg.arrays import Floats
from pcreg.options import DEFAULT_POINT_COUNT
from pcreg.simulator.pairs import find_overlapping_pairs
from pcreg.simulator.scenes import build_scan_pyramids
from pcreg.training.dataset import CloudRecord

POINT_COUNT = 720  # per cloud
MIN_OVERLAP = 0.35
PAIRS_PER_SCENE = 4
CROP_COUNT, MIN_CROP_FRACTION = 4, 0.6  # for shapes that are given as point clouds


def build_cloud_records(scans: list[Floats], rng: Generator) -> list[CloudRecord]:
    """Build records for up to PAIRS_PER_SCENE pairs of scans that overlap by more than MIN_OVERLAP."""
    pairs = find_overlapping_pairs(scans, MIN_OVERLAP)
    return [downsample_pair(*pairs[index], rng) for index in rng.permutation(len(pairs))[:PAIRS_PER_SCENE]]


def downsample_pair(first: Floats, second: Floats, rng: Generator) -> CloudRecord:
    radius = max(np.linalg.norm(scan[:, :3] - scan[:, :3].mean(0), axis=1).max() for scan in (first, second))
    levels = [
        pyramid.base
        for pyramid in build_scan_pyramids([first, second], DEFAULT_POINT_COUNT, rng, second[:, :3].mean(0), radius)
    ]
    clouds = [rng.permutation(np.column_stack([level.points, level.normals])) for level in levels]
    return CloudRecord(
        np.array([np.resize(cloud, (POINT_COUNT, 6)) for cloud in clouds], np.float16)
    )  # pads by repeating


def sample_cropped_views(cloud: Floats, rng: Generator) -> list[Floats]:
    """Approximate scans of a shape without faces by random halves of its points, cropped by planes."""
    scans = []
    for direction in rng.normal(size=(CROP_COUNT, 3)):
        heights = cloud @ direction
        is_kept = heights <= np.quantile(heights, rng.uniform(MIN_CROP_FRACTION, 1))
        scans.append(cloud[is_kept & (rng.random(len(cloud)) < 0.5)].astype(np.float32))
    return scans
