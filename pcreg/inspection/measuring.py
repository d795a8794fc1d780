"""`pcreg.deviation`: the signed distance from every point of an aligned scan to its reference."""

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pcreg.arrays import Floats
from pcreg.atomic_files import FileTransaction
from pcreg.errors import OptionError, OutputError
from pcreg.formats import Scan, validate_output_paths
from pcreg.formats.fields import iterate_row_blocks
from pcreg.formats.writing import stage_transformed_scan
from pcreg.geometry.sampling import compute_spatial_order
from pcreg.geometry.transforms import transform_points
from pcreg.inputs.scans import ScanLike, load_scan
from pcreg.inspection.signed_distance import make_distance_function
from pcreg.parallel import map_in_threads
from pcreg.registration.result import Alignment, Verdict
from pcreg.validation import FilePath

FIELD_NAME = "deviation"
SUPPORTED_SUFFIXES = (
    ".ply",
    ".pcd",
    ".las",
    ".laz",
    ".csv",
    ".txt",
)  # formats that can store an extra scalar field
PERCENTILES = (50, 90, 95, 99, 100)


@dataclass(frozen=True, eq=False)
class Deviation:
    """Lengths are in the reference's unit. Statistics cover the measured points, and are None if there are none."""

    distances: Floats  # (n,) signed, one for each of the source's points; NaN beyond a reference cloud's boundary
    tolerance: float | None
    source: Scan = field(repr=False)
    reference: Scan = field(repr=False)
    reference_from_source: Floats = field(repr=False)

    @cached_property
    def measured(self) -> Floats:
        """`distances` without the NaNs."""
        return self.distances[np.isfinite(self.distances)]

    @property
    def mean(self) -> float | None:
        return float(self.measured.mean()) if len(self.measured) else None

    @property
    def rms(self) -> float | None:
        return float(np.sqrt(np.square(self.measured).mean())) if len(self.measured) else None

    @cached_property
    def percentiles(self) -> dict[int, float]:
        """The 50th, 90th, 95th, 99th and 100th percentiles of the absolute distance."""
        if not len(self.measured):
            return {}
        return dict(zip(PERCENTILES, np.percentile(abs(self.measured), PERCENTILES).tolist(), strict=True))

    @property
    def within(self) -> float | None:
        """The fraction of measured points whose absolute distance is at most `tolerance`, if that is set."""
        if self.tolerance is None or not len(self.measured):
            return None
        return float(np.mean(abs(self.measured) <= self.tolerance))

    def to_dict(self) -> dict[str, Any]:
        """Return the statistics as plain JSON types."""
        return {
            "points": len(self.distances),
            "measured": len(self.measured),
            "mean": self.mean,
            "rms": self.rms,
            "percentiles": {str(percent): distance for percent, distance in self.percentiles.items()},
            "tolerance": self.tolerance,
            "within": self.within,
        }

    def write(self, path: FilePath, *, force: bool = False) -> list[str]:
        """Write the aligned source with a `deviation` field. Returns warnings for the user; raises OutputError."""
        check_suffix(Path(path))
        validate_output_paths([path], [self.source.path, self.reference.path])
        with FileTransaction(force=force) as transaction:
            return self.stage(transaction, Path(path))

    def stage(self, transaction: FileTransaction, path: Path) -> list[str]:
        """Like `write`, but add the file to `transaction`."""
        column, content = np.full(len(self.source.finite), np.nan, np.float32), self.source.content
        column[self.source.finite] = self.distances
        extended = content._replace(fields={**content.fields, FIELD_NAME: column}, write_back=None)
        scan = Scan(self.source.path, extended)
        warnings = stage_transformed_scan(transaction, scan, self.reference_from_source, path, self.reference)
        return warnings + [f"replaced the source's existing {FIELD_NAME} field"] * (FIELD_NAME in content.fields)


def compute_deviation(
    source: ScanLike, reference: ScanLike, pose: Alignment | ArrayLike | None = None, *, tolerance: float | None = None
) -> Deviation:
    """Compute the signed distance from each point of `source` to the surface of `reference`.

    Args:
        source, reference: As for `align`. Of a source mesh, the vertices are measured.
        pose: The result of `align`, or a 4x4 source-to-reference matrix. The default is the identity.
        tolerance: The maximum acceptable absolute distance, in the reference's unit.

    Raises:
        InputError: A scan cannot be used.
        OptionError: The alignment failed, or the matrix or tolerance is not valid.
    """
    check_tolerance(tolerance)
    reference_from_source = parse_pose(pose)
    source_scan, reference_scan = load_scan(source, "source"), load_scan(reference, "reference")
    compute_distances, points = make_distance_function(reference_scan), source_scan.points
    order, distances = compute_spatial_order(points), np.empty(len(points))
    distance_blocks = map_in_threads(
        lambda rows: compute_distances(transform_points(reference_from_source, points.take(order[rows], axis=0))),
        iterate_row_blocks(len(points)),
    )
    distances[order] = np.concatenate(list(distance_blocks))
    tolerance = None if tolerance is None else float(tolerance)
    return Deviation(distances, tolerance, source_scan, reference_scan, reference_from_source)


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 < tolerance < np.inf):
        raise OptionError(f"tolerance is {tolerance!r}, and must be a length above 0")


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUPPORTED_SUFFIXES:
        raise OutputError(f"{path}: the name of a deviation file must end in {', '.join(SUPPORTED_SUFFIXES)}")


def parse_pose(pose: Alignment | ArrayLike | None) -> Floats:
    if isinstance(pose, Alignment):
        if pose.verdict is Verdict.FAILED:
            raise OptionError("pose has the verdict failed; to compute deviations anyway, pass pose.transform")
        return pose.transform
    matrix = np.eye(4) if pose is None else np.asarray(pose)
    if matrix.shape != (4, 4) or matrix.dtype.kind not in "fiu" or not np.isfinite(matrix).all():
        raise OptionError("pose must be the result of `align`, or a 4x4 matrix of finite numbers")
    return matrix.astype(np.float64)
