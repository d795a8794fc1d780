"""Rotations stored as (w, x, y, z) quaternions."""

import numpy as np

from pcreg.arrays import Floats


def rotate_quaternions(rotation: Floats, quaternions: Floats) -> Floats:
    """Left-multiply (..., 4) `quaternions` by the 3x3 `rotation`. Their norms are preserved."""
    trace, skew = np.trace(rotation), rotation - rotation.T
    # Four times the outer product of the rotation's quaternion with itself: its largest row is the most accurate.
    outer = np.empty((4, 4))
    outer[0, 0] = 1 + trace
    outer[0, 1:] = outer[1:, 0] = skew[2, 1], skew[0, 2], skew[1, 0]
    outer[1:, 1:] = rotation + rotation.T + (1 - trace) * np.eye(3)
    row = outer[outer.diagonal().argmax()]
    w, x, y, z = row / np.copysign(np.linalg.norm(row), row[0])
    return np.asarray(quaternions @ [[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]])


def convert_quaternion(quaternion: Floats) -> Floats:
    """Return the 3x3 rotation of a nonzero `quaternion`."""
    w, *vector = quaternion / np.linalg.norm(quaternion)
    skew = np.cross(np.eye(3), vector)
    return np.eye(3) + 2 * w * skew + 2 * skew @ skew
