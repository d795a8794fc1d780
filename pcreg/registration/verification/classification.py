"""The only source of verdicts, reasons and confidences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from pcreg.arrays import Floats
from pcreg.registration.result import Verdict
from pcreg.registration.verification.degeneracy import InformationMatrix

MIN_ALIGNED_CONFIDENCE = 0.9
MIN_ALTERNATIVE_PROBABILITY = 0.05


class ReasonCode(Enum):
    """The verdict, an upper bound on the confidence, and the reason's template. Earlier members take precedence."""

    VERTICAL_UNIT_MISMATCH = (
        Verdict.FAILED,
        0.0,
        "the source declares x and y in {source_horizontal} and heights in {source_vertical}, but the reference "
        "{reference_horizontal} and {reference_vertical}; no rigid transform fits until the heights are converted",
    )
    UNIT_MISMATCH = (
        Verdict.FAILED,
        0.0,
        "the scans seem to be in different units: they fit if the source is in {source} and the reference in "
        "{reference}; give --source-unit {source} --reference-unit {reference}",
    )
    SIZE_MISMATCH = (
        Verdict.FAILED,
        0.0,
        "the {larger} is {ratio:.0f} times as large as the {smaller}, too large to find it in",
    )
    UNREFINED_DRIFT = Verdict.FAILED, 0.0, "the pose is near one that fits, but needs ICP to get there"
    UNINFORMATIVE_OVERLAP = (
        Verdict.FAILED,
        MIN_ALTERNATIVE_PROBABILITY,
        "the scans share only a surface that could lie anywhere, such as a plane",
    )
    METHOD_MISSED = Verdict.FAILED, 1.0, "{method} did not reach the pose that fits; the auto method finds it"
    WEAK_EVIDENCE = Verdict.FAILED, 1.0, "the best pose may be right, but the scans share too little shape to tell"
    NO_MATCH = Verdict.FAILED, 1.0, "no pose was found in which the scans share a distinctive surface"
    DEGENERATE = Verdict.AMBIGUOUS, 0.0, "the surfaces fit, but can slide or spin on each other"
    ROTATED_ALTERNATIVE = Verdict.AMBIGUOUS, 1.0, "another pose, rotated by {degrees:.0f} degrees, fits about as well"
    TRANSLATED_ALTERNATIVE = Verdict.AMBIGUOUS, 1.0, "another pose, translated along the surface, fits about as well"
    # The next two leave two explanations with no evidence between them.
    OPPOSED_NORMALS = (
        Verdict.AMBIGUOUS,
        0.5,
        "the surfaces fit face to face, as upper and lower teeth do; "
        "the pose is right only if the normals or faces of one file are flipped",
    )
    REFINEMENT_DRIFT = (
        Verdict.AMBIGUOUS,
        0.5,
        "the scans' overall shapes and their fine detail fit best in different poses",
    )
    UNOBSERVABLE_SCALE = (
        Verdict.AMBIGUOUS,
        0.0,
        "the surfaces fit, but would at other scales too, as a corner or a cone does",
    )
    CONSTRAINED_FIT = Verdict.ALIGNED, 1.0, "the whole surfaces match, and the lock leaves no other pose"
    UNREFUTED_FIT = (
        Verdict.ALIGNED,
        1.0,
        "the surfaces match in detail, and contradict each other in every similar pose",
    )
    UNIQUE_FIT = Verdict.ALIGNED, 1.0, "the surfaces match, and no other pose comes close"


@dataclass(frozen=True, eq=False)
class Finding:
    """What a check observed about the selected hypothesis."""

    code: ReasonCode
    arguments: Mapping[str, object] = field(default_factory=dict)  # of the reason's template
    alternatives: Sequence[Floats] = ()  # normalized `reference_from_source` transforms
    degeneracy: InformationMatrix | None = None


class Assessment(NamedTuple):
    verdict: Verdict
    reason: str
    confidence: float
    finding: Finding  # the decisive one


def classify_registration(probability: float, findings: Sequence[Finding]) -> Assessment:
    """Classify a hypothesis that is correct with `probability`, by the finding of highest precedence."""
    finding = min(findings, key=lambda finding: list(ReasonCode).index(finding.code))
    verdict, max_confidence, template = finding.code.value
    # A lock or a detailed comparison can accept a pose on evidence that the verifier does not have.
    min_confidence = MIN_ALIGNED_CONFIDENCE if verdict is Verdict.ALIGNED else 0.0
    confidence = min(max(probability, min_confidence), max_confidence)
    return Assessment(verdict, template.format_map(finding.arguments), confidence, finding)
