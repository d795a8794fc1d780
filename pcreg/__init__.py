"""Align two 3D scans in any unit and any pose, with no settings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pcreg.errors import InputError, MissingExtraError, OptionError, OutputError, PcregError

if TYPE_CHECKING:
    from pcreg.api import align_scans as align
    from pcreg.batch_processing.jobs import Job, read_pairs
    from pcreg.batch_processing.runner import BatchProgress as Step
    from pcreg.batch_processing.runner import run_batch as batch
    from pcreg.formats import Scan
    from pcreg.formats import read_scan as read
    from pcreg.inputs.scans import PreparedScan, prepare_scan
    from pcreg.inspection.measuring import Deviation
    from pcreg.inspection.measuring import compute_deviation as deviation
    from pcreg.keypoint_detection.detector import Keypoints
    from pcreg.keypoint_detection.detector import detect_keypoints as keypoints
    from pcreg.registration.result import Alignment, FreeMotion, Inliers, Verdict
    from pcreg.reports.writing import show_alignment as show
    from pcreg.reports.writing import write_keypoint_report as report_keypoints
    from pcreg.reports.writing import write_report as report

__all__ = [
    "Alignment",
    "Deviation",
    "FreeMotion",
    "Inliers",
    "InputError",
    "Job",
    "Keypoints",
    "MissingExtraError",
    "OptionError",
    "OutputError",
    "PcregError",
    "PreparedScan",
    "Scan",
    "Step",
    "Verdict",
    "align",
    "batch",
    "deviation",
    "keypoints",
    "prepare_scan",
    "read",
    "read_pairs",
    "report",
    "report_keypoints",
    "show",
]

# Public name -> "module.attribute". Imported on first use, so that `pcreg --help` loads no numeric library.
_LAZY_EXPORTS = {
    "align": "api.align_scans",
    "Alignment": "registration.result.Alignment",
    "FreeMotion": "registration.result.FreeMotion",
    "Inliers": "registration.result.Inliers",
    "Verdict": "registration.result.Verdict",
    "prepare_scan": "inputs.scans.prepare_scan",
    "PreparedScan": "inputs.scans.PreparedScan",
    "read": "formats.read_scan",
    "Scan": "formats.Scan",
    "keypoints": "keypoint_detection.detector.detect_keypoints",
    "Keypoints": "keypoint_detection.detector.Keypoints",
    "deviation": "inspection.measuring.compute_deviation",
    "Deviation": "inspection.measuring.Deviation",
    "report": "reports.writing.write_report",
    "report_keypoints": "reports.writing.write_keypoint_report",
    "show": "reports.writing.show_alignment",
    "batch": "batch_processing.runner.run_batch",
    "Step": "batch_processing.runner.BatchProgress",
    "Job": "batch_processing.jobs.Job",
    "read_pairs": "batch_processing.jobs.read_pairs",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("pcreg")
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module 'pcreg' has no attribute {name!r}")
    module_name, _, attribute = _LAZY_EXPORTS[name].rpartition(".")
    return getattr(import_module(f"pcreg.{module_name}"), attribute)
