"""Parsing of prior knowledge: a region of the source, and an initial transform."""

import math
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from pcreg.arrays import Floats
from pcreg.errors import OptionError
from pcreg.formats import read_matrix
from pcreg.geometry.transforms import (
    RIGID_TOLERANCE,
    InvalidTransformError,
    get_scale_factor,
    make_transform,
    project_to_rotation,
    validate_transform,
)
from pcreg.validation import FilePath


def parse_array(name: str, value: ArrayLike, shapes: list[tuple[int, ...]], expected: str) -> Floats:
    try:
        array = np.array(value, np.float64)
    except TypeError, ValueError:
        raise OptionError(f"{name} must be {expected}") from None
    if array.shape not in shapes or np.isnan(array).any():
        raise OptionError(f"{name} must be {expected}")
    return array


def parse_region(value: ArrayLike | None) -> Floats | None:
    """The (2, 3) minimum and maximum corners. An infinite bound leaves that side open."""
    if value is None:
        return None
    corners = parse_array("region", value, [(6,), (2, 3)], "six numbers: xmin ymin zmin xmax ymax zmax").reshape(2, 3)
    for axis, low, high in zip("xyz", *corners, strict=True):
        if low >= high:
            order = "the order is xmin ymin zmin xmax ymax zmax"
            raise OptionError(f"region has {axis}min {low:.10g}, not below {axis}max {high:.10g}; {order}")
    return corners


def parse_initial_transform(
    init: FilePath | ArrayLike | None, unit_factor: float, allow_scale: bool
) -> tuple[float, Floats]:
    """Split `init` into the source's scale factor and the rigid `reference_from_source` that follows the scaling.

    The matrix may include `unit_factor`, as a result of `align` does, or omit it.
    """
    if init is None:
        return unit_factor, np.eye(4)
    value = read_matrix(init, allow_scale=True) if isinstance(init, str | PathLike) else init
    matrix = parse_array("init", value, [(4, 4)], "a 4x4 matrix of numbers, or the path of a file with one")
    try:
        validate_transform(matrix, allow_scale=True)
    except InvalidTransformError as error:
        raise OptionError(f"init {error}") from None
    scale = float(get_scale_factor(matrix))
    is_explained = any(math.isclose(scale, expected, rel_tol=RIGID_TOLERANCE) for expected in (1, unit_factor))
    if not (is_explained or allow_scale):
        raise OptionError(f"init scales by {scale:.6g}, which needs --estimate-scale or the units that explain it")
    rotation = matrix[:3, :3] / scale
    if not np.allclose(rotation @ rotation.T, np.eye(3), rtol=0, atol=1e-14):
        rotation = project_to_rotation(rotation)
    return unit_factor if is_explained else scale, make_transform(rotation, matrix[:3, 3])
