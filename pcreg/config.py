"""The options of `align`, each declared once. The API, the CLI and batches all derive their parameters from here.

No numeric library is imported, so that `--help` stays fast.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pcreg.errors import OptionError
from pcreg.options import (
    DEFAULT_ITERATIONS,
    DEFAULT_POINT_COUNT,
    MAX_ITERATIONS,
    MAX_POINT_COUNT,
    MIN_POINT_COUNT,
    Device,
    Lock,
    Method,
    Sampling,
    Unit,
)
from pcreg.validation import MAX_SEED, FilePath, parse_enum, validate_range

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
else:
    type ArrayLike = Any  # lets `inspect` and `typing` evaluate the annotations


@dataclass(frozen=True, kw_only=True, eq=False)
class RegistrationConfig:
    """The options that the registration core reads. Field names are public; `align_scans` documents them."""

    lock: str | None = None
    estimate_scale: bool = False
    method: str = Method.AUTO
    icp: bool = True
    iterations: int = DEFAULT_ITERATIONS
    preprocess: bool = True
    inliers: bool = False
    points: int = DEFAULT_POINT_COUNT
    sampling: str = Sampling.EVEN
    seed: int = 0

    def __post_init__(self) -> None:
        parse_enum("method", self.method, Method)
        parse_enum("sampling", self.sampling, Sampling)
        if self.lock is not None:
            parse_enum("lock", self.lock, Lock)
        validate_range("points", self.points, MIN_POINT_COUNT, MAX_POINT_COUNT)
        validate_range("seed", self.seed, 0, MAX_SEED)
        validate_range("iterations", self.iterations, 1, MAX_ITERATIONS)


@dataclass(frozen=True, kw_only=True, eq=False)
class AlignOptions(RegistrationConfig):
    """Adds the options that `align_scans` resolves into arrays and loaded models before it calls the core."""

    init: FilePath | ArrayLike | None = None
    region: ArrayLike | None = None
    source_unit: str | None = None
    reference_unit: str | None = None
    weights: FilePath | Sequence[FilePath] | None = None
    device: str = Device.AUTO

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_enum("device", self.device, Device)
        has_prior = self.unit_factor != 1 or self.lock or self.region is not None or self.estimate_scale
        if not self.preprocess and (self.method != Method.RPMNET or has_prior):
            raise OptionError("preprocess=False requires method rpmnet, and no lock, region or scaling")

    @property
    def unit_factor(self) -> float:
        """The factor that converts lengths from `source_unit` to `reference_unit`."""
        if self.source_unit is None and self.reference_unit is None:
            return 1.0
        if self.source_unit is None or self.reference_unit is None:
            raise OptionError("give the units of both scans: --source-unit and --reference-unit")
        source_unit = parse_enum("source_unit", self.source_unit, Unit)
        return source_unit.meters / parse_enum("reference_unit", self.reference_unit, Unit).meters
