"""The description of a simulated acquisition, before any ray is cast."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from pcreg.arrays import Floats
from pcreg.simulator.sensor_models import Capture, Sensor, capture_scan
from pcreg.simulator.sensors import Scanner
from pcreg.simulator.shapes import Mesh, concatenate_meshes


@dataclass(frozen=True)
class ScanSetup:
    """A scene and the sensors of each of its scans, in the world frame and in meters."""

    mesh: Mesh
    sensors: Sequence[Sequence[Sensor]]  # per scan
    symmetries: Floats = field(default_factory=lambda: np.empty((0, 4, 4)))  # of `mesh`, without the identity
    # Per scan: a symmetry-breaking feature, or geometry that changes between the scans.
    extra_meshes: Sequence[Sequence[Mesh]] = ()
    uses_sensor_frames: bool = False  # whether the scans must be expressed in their sensors' frames
    is_planar: bool = False

    def build_scanners(self, rng: Generator) -> list[Scanner]:
        """Return one scanner per scan. Triangle indices from `len(mesh.triangles)` on belong to the extra meshes."""
        if not self.extra_meshes:
            return [Scanner(self.mesh, rng)] * len(self.sensors)
        return [Scanner(concatenate_meshes([self.mesh, *meshes]), rng) for meshes in self.extra_meshes]

    def capture_scans(self, scanners: Sequence[Scanner]) -> list[Capture]:
        return [capture_scan(scanner, sensors) for scanner, sensors in zip(scanners, self.sensors, strict=True)]
