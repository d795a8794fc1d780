"""The output files of one registered pair, written in one transaction by `pcreg align` and by batches."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pcreg
from pcreg.atomic_files import FileTransaction
from pcreg.config import AlignOptions
from pcreg.errors import OutputError
from pcreg.formats import Scan, check_writable_suffix, get_output_suffix, validate_output_paths
from pcreg.formats.writing import stage_matrix, stage_transformed_scan
from pcreg.networks.runtime import ModelRegistry
from pcreg.options import Device
from pcreg.registration.result import Alignment, Verdict
from pcreg.validation import parse_paths

if TYPE_CHECKING:
    from pcreg.inspection.measuring import Deviation
    from pcreg.reports.model import Report


def make_output_name(source: Path, reference: Path) -> Path:
    return Path(f"{source.stem}_to_{reference.stem}{get_output_suffix(source)}")


def make_sibling_path(output_path: Path, suffix: str) -> Path:
    """Replace the suffix of the transformed source's path, to name another output of the same pair."""
    return output_path.parent / f"{output_path.stem}.{suffix}"


def list_option_files(options: AlignOptions) -> list[Path]:
    """Return the input files that `weights` and `init` name."""
    init = options.init
    return [*parse_paths(options.weights), *([Path(init)] if isinstance(init, str | PathLike) else [])]


def describe_stale_files(unwritten_paths: Iterable[Path]) -> list[str]:
    """Return a warning for each output that exists although this run has not written it."""
    return [f"{path} is from a previous run, and was left unchanged" for path in unwritten_paths if path.exists()]


class OutputPlan(NamedTuple):
    """What to write and measure. The code for deviations and reports is imported only if they are requested."""

    transformed_source: Path | None
    matrix: Path
    deviation: Path | None = None
    report: Path | None = None
    tolerance: float | None = None
    inliers: Path | None = None

    def list_paths(self, verdict: str = Verdict.ALIGNED) -> list[Path]:
        """Return the files written for `verdict`. A report and inlier weights are written even after a failure."""
        transform_paths = () if verdict == Verdict.FAILED else (self.transformed_source, self.matrix, self.deviation)
        return [path for path in (*transform_paths, self.report, self.inliers) if path]

    @property
    def needs_deviation(self) -> bool:
        return self.deviation is not None or self.tolerance is not None

    @property
    def needs_inliers(self) -> bool:
        return bool(self.report or self.inliers)

    def validate_outputs(self, inputs: Iterable[Path]) -> None:
        """Raise the errors that can be detected before the registration runs."""
        validate_output_paths(self.list_paths(), inputs)
        self.validate_options()

    def validate_options(self) -> None:
        if self.transformed_source:
            check_writable_suffix(self.transformed_source)
        if self.needs_deviation:
            from pcreg.inspection import measuring

            measuring.check_tolerance(self.tolerance)
            if self.deviation:
                measuring.check_suffix(self.deviation)
        if self.inliers and self.inliers.suffix.lower() != ".ply":
            raise OutputError(f"{self.inliers}: its name must end in .ply")
        if self.report:
            from pcreg.reports import writing

            writing.check_suffix(self.report)


@dataclass(eq=False)
class AlignedPair:
    source: Scan
    reference: Scan
    result: Alignment
    outputs: OutputPlan
    options: AlignOptions
    warnings: list[str] = field(default_factory=list)  # the "notes" of the JSON result

    @cached_property
    def deviation(self) -> Deviation | None:
        if not self.outputs.needs_deviation or self.result.verdict is Verdict.FAILED:
            return None
        return pcreg.deviation(self.source, self.reference, self.result, tolerance=self.outputs.tolerance)

    @cached_property
    def report(self) -> Report:
        from pcreg.reports.contents import build_alignment_report

        models = ModelRegistry(parse_paths(self.options.weights), Device(self.options.device))
        weights, seed = models.checkpoint_paths.get("graphite"), self.options.seed
        detect_keypoints = partial(pcreg.keypoints, weights=weights, device=models.device, seed=seed)
        return build_alignment_report(self.source, self.reference, self.result, self.deviation, detect_keypoints)

    @property
    def written_paths(self) -> list[Path]:
        return self.outputs.list_paths(self.result.verdict)

    def write_files(self, *, force: bool) -> None:
        outputs, reference_from_source = self.outputs, self.result.transform
        self.warnings += describe_stale_files(path for path in outputs.list_paths() if path not in self.written_paths)
        with FileTransaction(force=force) as transaction:
            if self.result.verdict is not Verdict.FAILED:
                if outputs.transformed_source:
                    self.warnings += stage_transformed_scan(
                        transaction, self.source, reference_from_source, outputs.transformed_source, self.reference
                    )
                stage_matrix(transaction, reference_from_source, outputs.matrix)
            if outputs.deviation and self.deviation:
                self.warnings += [
                    f"{outputs.deviation}: {warning}"
                    for warning in self.deviation.stage(transaction, outputs.deviation)
                ]
            if outputs.report:
                from pcreg.reports.writing import stage_report

                stage_report(transaction, self.report, outputs.report)
            if outputs.inliers and self.result.inliers:
                from pcreg.reports.inlier_file import write_inliers

                with transaction.open(outputs.inliers) as stream:
                    write_inliers(self.result.inliers, reference_from_source, stream)

    def to_dict(self) -> dict[str, Any]:
        deviation_fields = (
            {"deviation": self.deviation and self.deviation.to_dict()} if self.outputs.needs_deviation else {}
        )
        return (
            self.result.to_dict()
            | deviation_fields
            | {"written": list(map(str, self.written_paths)), "notes": self.warnings}
        )
