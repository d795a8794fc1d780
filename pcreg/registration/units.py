"""Detection of scans that are in different units.

The size ratio alone cannot distinguish a unit mismatch from a part and its whole. It only suggests candidate factors,
and one is reported only if the scans are aligned with it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import permutations, product

from pcreg.options import DEFAULT_POINT_COUNT, Method, Unit
from pcreg.preprocessing.normalization import NormalizedPair
from pcreg.registration.levels import BASE_LEVEL
from pcreg.registration.result import Verdict
from pcreg.registration.search import SearchResult, search_hypotheses
from pcreg.registration.verification.checks import check_scale_observability
from pcreg.registration.verification.classification import Finding, ReasonCode

CANDIDATE_UNITS = (Unit.METER, Unit.MILLIMETER, Unit.CENTIMETER, Unit.INCH, Unit.FOOT, Unit.MICROMETER)
MAX_SIZE_RATIO_ERROR = 5.0  # the factor by which the sizes of two matching scans may differ in a common unit
UNIT_TOLERANCE = 1e-4  # relative; a fit cannot distinguish the international foot from the US survey foot
MAX_TRIAL_COUNT = 3
MAX_SIZE_RATIO = 100  # beyond this, the smaller scan fits in one voxel of the larger


@cache
def list_unit_pairs() -> dict[float, tuple[Unit, Unit]]:
    """For each conversion factor, the most common (source, reference) units that have it."""
    unit_pairs: dict[float, tuple[Unit, Unit]] = {}
    for units in sorted(permutations(CANDIDATE_UNITS, 2), key=lambda units: max(map(CANDIDATE_UNITS.index, units))):
        unit_pairs.setdefault(float(f"{units[0].meters / units[1].meters:.12g}"), units)
    return unit_pairs


def select_unit_pair(factor: float, declared_units: Sequence[Unit | None]) -> tuple[Unit, Unit]:
    """The (source, reference) units for a factor that fits: those that the files declare, if they agree with it."""
    source_units, reference_units = ([unit] if unit else list(Unit) for unit in declared_units)
    if any(declared_units):
        for source_unit, reference_unit in product(source_units, reference_units):
            if math.isclose(source_unit.meters / reference_unit.meters, factor, rel_tol=UNIT_TOLERANCE):
                return source_unit, reference_unit
    return list_unit_pairs()[factor]


def check_vertical_units(pair: NormalizedPair) -> list[Finding]:
    """Whether the files declare different ratios of height to horizontal units, which no uniform scale corrects."""
    (source_horizontal, source_vertical), (reference_horizontal, reference_vertical) = pair.get_declared_units()
    if not (source_horizontal and source_vertical and reference_horizontal and reference_vertical):
        return []
    source_ratio = source_vertical.meters / source_horizontal.meters
    if math.isclose(source_ratio, reference_vertical.meters / reference_horizontal.meters, rel_tol=UNIT_TOLERANCE):
        return []
    arguments = {"source_horizontal": source_horizontal, "source_vertical": source_vertical}
    arguments |= {"reference_horizontal": reference_horizontal, "reference_vertical": reference_vertical}
    return [Finding(ReasonCode.VERTICAL_UNIT_MISMATCH, arguments)]


def detect_unit_mismatch(search: SearchResult) -> list[Finding]:
    """For a pair that is not aligned, whether it fits in other units."""
    problem, pair, unit_pairs = search.problem, search.problem.pair, list_unit_pairs()
    size_ratio = pair.prepared_reference.rms_radius / pair.prepared_source.rms_radius
    log_ratio_errors = {factor: abs(math.log(size_ratio / factor)) for factor in unit_pairs}
    max_error = min(abs(math.log(size_ratio)), math.log(MAX_SIZE_RATIO_ERROR))
    factors = sorted(
        (factor for factor in unit_pairs if log_ratio_errors[factor] < max_error), key=log_ratio_errors.__getitem__
    )
    default_problem = replace(
        problem,
        pair=replace(pair, has_explicit_initial_transform=False),
        config=replace(problem.config, method=Method.AUTO, points=DEFAULT_POINT_COUNT, lock=None, preprocess=True),
    )
    confidences: dict[float, float] = {}
    for factor in factors[:MAX_TRIAL_COUNT]:
        trial = search_hypotheses(default_problem.scale_source(factor), (BASE_LEVEL,))
        if trial.assessment.verdict is Verdict.ALIGNED and not check_scale_observability(
            trial.scored, trial.selection.hypothesis_index
        ):
            confidences[factor] = trial.assessment.confidence
            if trial.is_conclusive(BASE_LEVEL):
                break

    if confidences:
        factor = max(confidences, key=confidences.__getitem__)
        source_unit, reference_unit = select_unit_pair(factor, [units[0] for units in pair.get_declared_units()])
        return [Finding(ReasonCode.UNIT_MISMATCH, {"source": source_unit, "reference": reference_unit})]
    if (ratio := max(size_ratio, 1 / size_ratio)) > MAX_SIZE_RATIO:
        larger, smaller = ("reference", "source") if size_ratio > 1 else ("source", "reference")
        return [Finding(ReasonCode.SIZE_MISMATCH, {"larger": larger, "smaller": smaller, "ratio": ratio})]
    return []
