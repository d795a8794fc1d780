"""Constraints on the degrees of freedom of a fit."""

from dataclasses import dataclass, field

import numpy as np

from pcreg.arrays import Floats, Mask
from pcreg.geometry.transforms import convert_rotation_vector, make_transform, project_to_rotation
from pcreg.options import Lock

FREE_ROTATION_AXES: dict[str | None, tuple[bool, bool, bool]] = {
    None: (True, True, True),
    Lock.YAW: (False, False, True),
    Lock.TRANSLATION: (False, False, False),
}


@dataclass(frozen=True, eq=False)
class MotionConstraint:
    lock: str | None = None
    initial_rotation: Floats = field(default_factory=lambda: np.eye(3))  # `lock` is relative to this rotation
    allow_scale: bool = False

    @property
    def dof_mask(self) -> Mask:
        """The free parameters among rotation about the reference's x, y and z, translation, and scale if allowed."""
        return np.array([*FREE_ROTATION_AXES[self.lock], *[True] * (3 + self.allow_scale)])

    def project_rotation(self, matrices: Floats) -> Floats:
        """The allowed rotation that is closest to each (..., 3, 3) matrix."""
        if self.lock is None:
            return project_to_rotation(matrices)
        relative = matrices @ self.initial_rotation.T
        yaw = np.arctan2(relative[..., 1, 0] - relative[..., 0, 1], relative[..., 0, 0] + relative[..., 1, 1])
        return convert_rotation_vector(yaw[..., None] * FREE_ROTATION_AXES[self.lock]) @ self.initial_rotation

    def project_transform(self, transforms: Floats) -> Floats:
        """The closest allowed (..., 4, 4) transforms that map the source's center to the same point."""
        if self.lock is None:
            return transforms
        return make_transform(self.project_rotation(transforms[..., :3, :3]), transforms[..., :3, 3])


UNCONSTRAINED = MotionConstraint()
