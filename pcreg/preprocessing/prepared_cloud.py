"""One scan's samples with the cached data that registration derives from them."""

import math
import zlib
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats, Indices
from pcreg.cache import LruCache
from pcreg.geometry.kdtree import KdTree
from pcreg.geometry.mesh_distance import MeshBvh
from pcreg.geometry.pyramid import PyramidLevel
from pcreg.geometry.visibility import compute_exterior_mask
from pcreg.preprocessing.filters import SurfaceSamples

MAX_SPARSE_POINT_COUNT = 3000  # a sparse cloud has no finer detail than the hypothesis search uses
FEATURE_CACHE_SIZE = 12  # two search levels at several voxel sizes; 0.1 to 3 MB each at the default point count
GEOMETRY_CACHE_SIZE = 6  # normalized points, k-d trees and BVHs; up to 15 MB each
MIN_HIDDEN_FRACTION = 0.25  # of a mesh's surface; removing less is not worth a second search


class TriangleMesh(NamedTuple):
    vertices: Floats
    triangles: Indices


class PreparedCloud:
    """Thread-safe. `mesh` is in input coordinates, and `samples` in input coordinates times `scale_factor`."""

    def __init__(self, samples: SurfaceSamples, mesh: TriangleMesh | None = None, scale_factor: float = 1.0) -> None:
        self.samples, self.mesh, self.scale_factor = samples, mesh, scale_factor
        self.center = np.ascontiguousarray(samples.points.T).mean(1)
        offsets = samples.points - self.center
        squared_radii = np.einsum("ij,ij->i", offsets, offsets)
        self.max_radius, self.rms_radius = math.sqrt(squared_radii.max()), math.sqrt(squared_radii.mean())
        self.is_sparse = len(samples.points) <= MAX_SPARSE_POINT_COUNT
        self.is_coarse_mesh = samples.is_coarse_mesh
        self.fingerprint = zlib.crc32(samples.points[0].tobytes(), len(samples.points))
        self.feature_cache, self.geometry_cache = LruCache(FEATURE_CACHE_SIZE), LruCache(GEOMETRY_CACHE_SIZE)

    def scale(self, factor: float) -> PreparedCloud:
        """The cloud scaled about the origin of its input coordinates."""
        if factor == 1:
            return self
        samples = self.samples._replace(points=self.samples.points * factor)
        return PreparedCloud(samples, self.mesh, self.scale_factor * factor)

    def remove_hidden_points(self, seed: int) -> PreparedCloud:
        """A coarse mesh's samples without interior surfaces, or self if there are few."""

        def select_exterior() -> list[PreparedCloud]:
            is_exterior = compute_exterior_mask(self.samples.points, np.random.default_rng(seed))
            if 1 - is_exterior.mean() < MIN_HIDDEN_FRACTION:
                return []  # caching self would create a reference cycle
            return [PreparedCloud(self.samples.select(is_exterior), self.mesh, self.scale_factor)]

        if not self.is_coarse_mesh:
            return self
        return next(iter(self.geometry_cache.get(("exterior", seed), select_exterior)), self)


class NormalizedCloud(NamedTuple):
    """A prepared cloud translated to its center and divided by `length_unit`. Arrays are computed on first use."""

    prepared: PreparedCloud
    length_unit: float

    @property
    def points(self) -> Floats:
        """(n, 3) float32."""
        return self.prepared.geometry_cache.get(
            ("points", self.length_unit), lambda: self.normalize_points(self.prepared.samples.points).astype(np.float32)
        )

    @property
    def tree(self) -> KdTree:
        return self.prepared.geometry_cache.get(("tree", self.length_unit), lambda: KdTree(self.points))

    @property
    def bvh(self) -> MeshBvh:
        """Requires a mesh."""
        mesh, factor = self.prepared.mesh, self.prepared.scale_factor
        assert mesh is not None
        return self.prepared.geometry_cache.get(
            ("bvh", self.length_unit), lambda: MeshBvh(self.normalize_points(mesh.vertices * factor), mesh.triangles)
        )

    def normalize_points(self, points: Floats) -> Floats:
        return (points - self.prepared.center) / self.length_unit

    def denormalize_points(self, points: Floats) -> Floats:
        """Convert normalized points to input coordinates."""
        return (points * self.length_unit + self.prepared.center) / self.prepared.scale_factor

    def apply_stored_normals(self, level: PyramidLevel) -> PyramidLevel:
        """Use a sparse cloud's stored normals, which come from more detail than is left to estimate normals from."""
        normals = self.prepared.samples.normals
        return level.with_normals(self.tree, normals) if self.prepared.is_sparse and normals is not None else level
