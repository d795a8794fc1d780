"""The result types of `align`."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, Literal

from pcreg.arrays import Floats
from pcreg.options import Method

FORMAT_VERSION = 1  # of `Alignment.to_dict`


class Verdict(StrEnum):
    ALIGNED = "aligned"
    AMBIGUOUS = "ambiguous"  # an alternative transform fits about as well, or the overlap is degenerate
    FAILED = "failed"


@dataclass(frozen=True)
class FreeMotion:
    """A degenerate direction: a motion that the overlap does not constrain, in the reference's coordinates."""

    kind: Literal["slide", "spin"]  # a translation or a rotation
    direction: tuple[float, ...]  # the unit direction of the translation, or the rotation axis
    through: tuple[float, ...]  # a point on the rotation axis; for a translation, the centroid of the overlap


@dataclass(frozen=True, eq=False)
class Inliers:
    """The history of k RPM-Net iterations on n source and m reference points, in input coordinates."""

    source_points: Floats  # (n, 3) untransformed
    reference_points: Floats  # (m, 3)
    transforms: Floats  # (k, 4, 4) from source to reference, after each iteration
    source_weights: Floats  # (k, n) row sums of the match matrix: near 1 for inliers, near 0 for outliers
    reference_weights: Floats  # (k, m) column sums of the match matrix
    beta: Floats  # (k,) the predicted annealing parameter
    alpha: Floats  # (k,) the predicted outlier threshold, a squared feature distance


@dataclass(frozen=True, eq=False)
class Alignment:
    """The best transform found, whatever the verdict. Lengths are in the reference's unit."""

    transform: Floats  # 4x4, read-only, from source to reference
    scale: float  # the transform's scale factor: 1 unless units or `estimate_scale` were given
    verdict: Verdict
    reason: str
    confidence: float  # the estimated probability that the transform is correct
    rivals: tuple[Floats, ...]  # if ambiguous: alternative transforms that fit about as well
    free_directions: tuple[FreeMotion, ...]  # if ambiguous: the degenerate directions
    overlap: float  # the fraction of the source's surface that lies on the reference
    reference_overlap: float  # the fraction of the reference's surface that lies on the source
    rmse: float | None  # of the point-to-plane residuals in the overlap; None without overlap
    method: Method  # the generator of the selected hypothesis
    voxel: float  # the voxel size of the last search level
    seconds: float
    inliers: Inliers | None = None  # if RPM-Net generated the transform, or `inliers=True` was given

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON types."""
        fields = {name: value for name, value in vars(self).items() if name != "inliers"}
        return {"format_version": FORMAT_VERSION, **fields} | {
            "iterations": [] if self.inliers is None else self.inliers.transforms.tolist(),
            "transform": self.transform.tolist(),
            "rivals": [alternative.tolist() for alternative in self.rivals],
            "free_directions": [asdict(motion) for motion in self.free_directions],
        }
