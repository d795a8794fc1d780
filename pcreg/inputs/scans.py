"""Loading and preparation of scan arguments."""

from dataclasses import dataclass
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from pcreg.arrays import Floats
from pcreg.errors import InputError
from pcreg.formats import Scan, make_scan_from_array, read_scan, validate_projected_coordinates
from pcreg.inputs.priors import parse_region
from pcreg.inputs.sampling import sample_scan
from pcreg.options import MAX_RPMNET_POINT_COUNT
from pcreg.preprocessing.prepared_cloud import PreparedCloud, TriangleMesh
from pcreg.validation import MAX_SEED, FilePath, validate_range


@dataclass(frozen=True, eq=False)
class PreparedScan:
    """A scan with its samples, k-d tree and descriptors cached for later calls of `align`. Thread-safe."""

    scan: Scan
    cloud: PreparedCloud
    seed: int
    region: Floats | None


type ScanLike = FilePath | Scan | PreparedScan | ArrayLike


def load_scan(value: ScanLike, name: str) -> Scan:
    """The whole scan. Error messages refer to an array as `name`."""
    if isinstance(value, PreparedScan):
        return value.scan
    if isinstance(value, str | PathLike):
        value = read_scan(value)
    scan = value if isinstance(value, Scan) else make_scan_from_array(value, name)
    validate_projected_coordinates(scan)
    return scan


def prepare_scan(scan: ScanLike, seed: int = 0, name: str = "scan", region: ArrayLike | None = None) -> PreparedScan:
    """Read and filter a scan once, for many calls of `align` with this seed. Their results are unchanged.

    Args:
        scan: A path, a scan or an array. A prepared scan keeps its region, intersected with `region`.
        seed: The seed of the `align` calls. With another seed, `align` prepares the scan again.
        name: What error messages call an array.
        region: xmin, ymin, zmin, xmax, ymax, zmax of the only part to register.
    """
    validate_range("seed", seed, 0, MAX_SEED)
    corners = parse_region(region)
    if isinstance(scan, PreparedScan):
        if scan.seed == seed and corners is None:
            return scan
        corners = intersect_regions(scan.region, corners)
    loaded = load_scan(scan, name)
    samples = sample_scan(loaded, seed, corners)
    mesh = TriangleMesh(loaded.points, loaded.triangles) if samples.face_indices is not None else None
    return PreparedScan(loaded, PreparedCloud(samples, mesh), seed, corners)


def intersect_regions(first: Floats | None, second: Floats | None) -> Floats | None:
    if first is None or second is None:
        return second if first is None else first
    return np.array([np.maximum(first[0], second[0]), np.minimum(first[1], second[1])])


def get_unprocessed_cloud(scan: Scan) -> Floats:
    """The (n, 6) points and stored normals, for RPM-Net without preprocessing."""
    if scan.count > MAX_RPMNET_POINT_COUNT:
        limit = f"the limit without preprocessing is {MAX_RPMNET_POINT_COUNT:,}"
        raise InputError(f"{scan.path}: has {scan.count:,} points; {limit}")
    if scan.normals is None or not np.isfinite(scan.normals).all():
        raise InputError(f"{scan.path}: needs a normal at every point, which only preprocessing can estimate")
    return np.c_[scan.points, scan.normals]
