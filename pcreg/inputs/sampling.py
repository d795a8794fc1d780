"""Sampling of the points of a scan that registration uses."""

import numpy as np

from pcreg.arrays import Floats
from pcreg.errors import InputError
from pcreg.formats import Scan
from pcreg.geometry.sampling import sample_faces
from pcreg.preprocessing.filters import SurfaceSamples, compute_outlier_mask, compute_unique_mask

MIN_SAMPLE_COUNT = 20  # fewer points do not fill one patch
MAX_SAMPLE_COUNT = 300_000  # more points do not measurably improve a transform
MIN_MESH_SAMPLE_COUNT = 60_000  # between this and MAX_SAMPLE_COUNT, two samples per triangle
MAX_MESH_DRAW_COUNT = 2_000_000  # when a region covers a small part of large faces
MAX_COORDINATE = 1e100  # squared sums of such coordinates still fit a float64


def sample_scan(scan: Scan, seed: int, region: Floats | None = None) -> SurfaceSamples:
    """At most about MAX_SAMPLE_COUNT unique points without outliers, from the box with (2, 3) corners `region`."""
    rng = np.random.default_rng(seed)
    samples = sample_mesh(scan, region, rng) if len(scan.triangles) else sample_cloud(scan, region, rng)
    if len(samples.points) >= MIN_SAMPLE_COUNT:
        samples = samples.select(compute_unique_mask(samples.points))
    if len(samples.points) >= MIN_SAMPLE_COUNT:
        samples = samples.select(~compute_outlier_mask(samples.points))
    if len(samples.points) < MIN_SAMPLE_COUNT:
        counts = f"{len(samples.points)} distinct, and {MIN_SAMPLE_COUNT} are needed"
        if region is None:
            raise InputError(f"{scan.path}: too few points: {counts}")
        bounds = " ".join(f"{value:.10g}" for value in scan.bounds.flat)
        raise InputError(f"{scan.path}: too few points in the region: {counts}; the scan's bounding box is {bounds}")
    if np.abs(samples.points).max() > MAX_COORDINATE:
        raise InputError(f"{scan.path}: has coordinates beyond {MAX_COORDINATE:g}")
    return samples


def sample_usable_points(scan: Scan, seed: int) -> Floats:
    """The (n, 3) points that registration uses, in file order."""
    return sample_scan(scan, seed).points


def sample_cloud(scan: Scan, region: Floats | None, rng: np.random.Generator) -> SurfaceSamples:
    samples = SurfaceSamples(*scan.sample_points(MAX_SAMPLE_COUNT, rng))
    if region is None:
        return samples
    draw_count = MAX_SAMPLE_COUNT**2 // (len(samples.crop(region).points) + 1)
    return limit_sample_count(SurfaceSamples(*scan.sample_points(draw_count, rng)).crop(region), rng)


def sample_mesh(scan: Scan, region: Floats | None, rng: np.random.Generator) -> SurfaceSamples:
    triangles = scan.triangles
    if region is not None:
        is_outside = np.column_stack([scan.points < region[0], scan.points > region[1]])
        triangles = triangles[~is_outside[triangles].all(1).any(1)]
        if not len(triangles):
            return SurfaceSamples(np.empty((0, 3)))
    sample_count = min(max(2 * len(triangles), MIN_MESH_SAMPLE_COUNT), MAX_SAMPLE_COUNT)
    samples = SurfaceSamples(*sample_faces(scan.points, triangles, sample_count, rng))
    if region is None:
        return samples
    draw_count = min(sample_count**2 // (len(samples.crop(region).points) + 1), MAX_MESH_DRAW_COUNT)
    points, normals, _ = sample_faces(scan.points, triangles, draw_count, rng)
    # Face indices are dropped, because faces extend beyond the region.
    return limit_sample_count(SurfaceSamples(points, normals).crop(region), rng)


def limit_sample_count(samples: SurfaceSamples, rng: np.random.Generator) -> SurfaceSamples:
    return samples.select(rng.random(len(samples.points)) * len(samples.points) < MAX_SAMPLE_COUNT)
