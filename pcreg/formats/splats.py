"""Transforming Gaussian splats: orientations, scales and the spherical harmonics of view-dependent color."""

import numpy as np

from pcreg.arrays import Floats
from pcreg.file_errors import FormatError
from pcreg.formats.fields import Fields, Rows, make_named_fields, stack_fields
from pcreg.geometry.quaternions import rotate_quaternions

ORIENTATION = ("rot_0", "rot_1", "rot_2", "rot_3")
LOG_SCALES = ("scale_0", "scale_1", "scale_2")  # flat splats have only the first two
COEFFICIENT_COUNTS = (0, 3, 8, 15)  # per color channel, without the constant term, for degrees 0 to 3
FIT_DIRECTION_COUNT = 64  # 15 in general position determine the harmonics' rotation; more improve the conditioning


def rotate_splats(fields: Fields, rows: Rows, rotation: Floats) -> dict[str, Floats]:
    """Return the rotated orientation and harmonics fields, or nothing if the points are not splats."""
    if not all(name in fields for name in ORIENTATION):
        return {}
    changed = make_named_fields(ORIENTATION, rotate_quaternions(rotation, stack_fields(fields, ORIENTATION, rows)))
    names = [f"f_rest_{index}" for index in range(sum(name.startswith("f_rest_") for name in fields))]
    if len(names) / 3 not in COEFFICIENT_COUNTS or not all(name in fields for name in names):
        raise FormatError(f"cannot rotate splats with {len(names)} f_rest fields: only harmonics up to degree 3")
    if coefficient_count := len(names) // 3:
        directions = np.random.default_rng(0).normal(size=(FIT_DIRECTION_COUNT, 3))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        harmonic_rotation = np.linalg.lstsq(
            _evaluate_harmonics(directions)[:, :coefficient_count],
            _evaluate_harmonics(directions @ rotation)[:, :coefficient_count],
        )[0]
        coefficients = stack_fields(fields, names, rows).reshape(-1, coefficient_count)
        changed |= make_named_fields(names, (coefficients @ harmonic_rotation.T).reshape(-1, len(names)))
    return changed


def scale_splats(fields: Fields, rows: Rows, scale: float) -> dict[str, Floats]:
    """Return the log-scale fields for a scale factor of `scale`, or nothing if they do not change."""
    if scale == 1 or not all(name in fields for name in ORIENTATION):
        return {}
    return {name: fields[name][rows].astype(np.float64) + np.log(scale) for name in LOG_SCALES if name in fields}


def _evaluate_harmonics(directions: Floats) -> Floats:
    """The real spherical harmonics of degrees 1 to 3, with the Condon-Shortley sign that splat files use."""
    x, y, z = directions.T
    terms = [  # each with 4 pi times the square of its normalization factor
        (3, -y),
        (3, z),
        (3, -x),
        (15, x * y),
        (15, -y * z),
        (5 / 4, 3 * z * z - 1),
        (15, -x * z),
        (15 / 4, x * x - y * y),
        (35 / 8, -y * (3 * x * x - y * y)),
        (105, x * y * z),
        (21 / 8, -y * (5 * z * z - 1)),
        (7 / 4, z * (5 * z * z - 3)),
        (21 / 8, -x * (5 * z * z - 1)),
        (105 / 4, z * (x * x - y * y)),
        (35 / 8, -x * (x * x - 3 * y * y)),
    ]
    return np.column_stack([np.sqrt(weight) * term for weight, term in terms])
