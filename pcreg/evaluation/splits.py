"""The type that all ModelNet-style shape datasets share."""

from collections.abc import Callable
from typing import NamedTuple

from pcreg.arrays import Floats, Indices

CLASS_COUNT = 40


class Split(NamedTuple):
    """Shapes that are loaded or generated on demand, so that a run with `--limit` samples only the meshes it uses."""

    labels: Indices
    cloud: Callable[[int], Floats]  # shape index -> (n, 3) points, or (n, 6) with normals
    has_normals: bool
    description: str
