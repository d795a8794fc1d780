"""Labeled scan pairs by kind name and seed."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from pcreg.arrays import Floats, Indices, Mask
from pcreg.errors import OptionError
from pcreg.geometry.transforms import invert_transform, make_transform, sample_random_rotation, transform_points
from pcreg.simulator.changed_scenes import build_changed_setup
from pcreg.simulator.distinctive_scenes import DISTINCTIVE_SETUP_BUILDERS, build_drive_setup, build_planar_setup
from pcreg.simulator.repetitive_scenes import UNIT_CELL_GENERATORS, build_repetitive_setup
from pcreg.simulator.scan_setup import ScanSetup
from pcreg.simulator.sensor_models import Capture
from pcreg.simulator.solvability import Solvability, analyze_pair
from pcreg.simulator.symmetric_parts import PART_GENERATORS, build_part_setup
from pcreg.simulator.symmetry_breaking import add_part_feature, add_scene_feature

SENSOR_FRAME_PROBABILITY = 0.5  # for kinds that do not require sensor frames

type PairSetupBuilder = Callable[[Generator], ScanSetup]


@dataclass(frozen=True)
class SimulatedScan:
    """A scan in its own frame, in meters."""

    points: Floats  # (n, 3)
    sensor_positions: Floats  # (k, 3)
    sensor_indices: Indices  # (n,) the sensor that measured each point
    is_feature: Mask  # (n,) whether a point is on the symmetry-breaking feature or on changed geometry


@dataclass(frozen=True)
class SimulatedPair:
    source: SimulatedScan
    reference: SimulatedScan
    reference_from_source: Floats  # the ground truth; for a changed scene, of the unchanged geometry
    solvability: Solvability
    overlap: float  # the larger of the two scans' overlapping fractions
    alternative_transforms: Floats  # (m, 4, 4) wrong reference_from_source transforms due to the scene's symmetry
    violation_counts: Indices  # (m,) feature points that each alternative moves into measured free space


def make_symmetry_variants(
    name: str, build_setup: PairSetupBuilder, add_feature: Callable[[ScanSetup, Generator], ScanSetup]
) -> dict[str, PairSetupBuilder]:
    return {name: lambda rng: add_feature(build_setup(rng), rng), f"{name}_symmetric": build_setup}


def list_setup_builders() -> dict[str, PairSetupBuilder]:
    builders: dict[str, PairSetupBuilder] = {}
    for name in UNIT_CELL_GENERATORS:
        builders |= make_symmetry_variants(name, partial(build_repetitive_setup, name), add_scene_feature)
    for name in PART_GENERATORS:
        builders |= make_symmetry_variants(name, partial(build_part_setup, name, False), add_part_feature)
        builders |= make_symmetry_variants(f"{name}_all_round", partial(build_part_setup, name, True), add_part_feature)
    for change in ("moved", "added", "removed"):
        builders[f"changed_{change}"] = partial(build_changed_setup, change)
    builders |= {"road": partial(build_drive_setup, False), "street": partial(build_drive_setup, True)}
    builders["planar"] = build_planar_setup
    return builders | {name: partial(build_distinctive_pair_setup, name) for name in DISTINCTIVE_SETUP_BUILDERS}


def build_distinctive_pair_setup(name: str, rng: Generator) -> ScanSetup:
    return DISTINCTIVE_SETUP_BUILDERS[name](rng, (), 2)


SETUP_BUILDERS = list_setup_builders()
PAIR_KINDS = tuple(SETUP_BUILDERS)


def simulate_pair(kind: str, seed: int) -> SimulatedPair:
    """Simulate a pair of one of PAIR_KINDS. `KIND` and `KIND_symmetric` share the scene and sensors for a seed."""
    if kind not in SETUP_BUILDERS:
        raise OptionError(f"kind {kind!r} is not one of {', '.join(PAIR_KINDS)}")
    scene_rng, noise_rng, frame_rng = np.random.default_rng(
        [seed, zlib.crc32(kind.removesuffix("_symmetric").encode())]
    ).spawn(3)
    setup = SETUP_BUILDERS[kind](scene_rng)
    scanners = setup.build_scanners(noise_rng)
    captures = setup.capture_scans(scanners)
    extra_masks = [capture.triangle_indices >= len(setup.mesh.triangles) for capture in captures]
    analysis = analyze_pair(setup, scanners, captures, extra_masks)

    uses_sensor_frames = setup.uses_sensor_frames or frame_rng.random() < SENSOR_FRAME_PROBABILITY
    source_from_world, reference_from_world = (
        select_scan_frame(capture, uses_sensor_frames, frame_rng) for capture in captures
    )
    world_from_source = invert_transform(source_from_world)
    return SimulatedPair(
        make_simulated_scan(captures[0], extra_masks[0], source_from_world),
        make_simulated_scan(captures[1], extra_masks[1], reference_from_world),
        reference_from_world @ world_from_source,
        analysis.solvability,
        analysis.overlap,
        reference_from_world @ setup.symmetries[analysis.alternative_indices] @ world_from_source,
        analysis.violation_counts,
    )


def select_scan_frame(capture: Capture, uses_sensor_frame: bool, rng: Generator) -> Floats:
    """Return scan_from_world: the frame of a scan's only sensor if requested, and otherwise a random frame."""
    if uses_sensor_frame and len(capture.sensors) == 1:
        return invert_transform(capture.sensors[0].world_from_sensor)
    return make_transform(sample_random_rotation(rng), rng.normal(0, np.ptp(capture.points, axis=0).max(), 3))


def make_simulated_scan(capture: Capture, is_feature: Mask, scan_from_world: Floats) -> SimulatedScan:
    sensor_positions = transform_points(scan_from_world, np.array([sensor.position for sensor in capture.sensors]))
    return SimulatedScan(
        transform_points(scan_from_world, capture.points), sensor_positions, capture.sensor_indices, is_feature
    )
