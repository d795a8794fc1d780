"""`pcreg.report`, `pcreg.report_keypoints` and `pcreg.show`."""

from importlib import import_module
from pathlib import Path

from pcreg.atomic_files import FileTransaction
from pcreg.errors import OutputError
from pcreg.formats import validate_output_paths
from pcreg.inputs.scans import ScanLike, load_scan
from pcreg.inspection.measuring import Deviation
from pcreg.keypoint_detection.detector import Keypoints
from pcreg.registration.result import Alignment
from pcreg.reports.contents import build_alignment_report, build_keypoint_report
from pcreg.reports.model import Report
from pcreg.reports.window import open_window
from pcreg.validation import FilePath

# Imported on use, since each loads its own plotting library.
RENDERER_MODULES = {".html": "html_report", ".htm": "html_report", ".png": "png_report"}


def write_report(
    path: FilePath,
    source: ScanLike,
    reference: ScanLike,
    result: Alignment,
    *,
    deviation: Deviation | None = None,
    force: bool = False,
) -> None:
    """Write an .html or .png report of the `result` of aligning `source` to `reference`.

    Pass the result of `pcreg.deviation` to display its tolerance. Raises OutputError, and the errors of `read`.
    """
    scans = load_scan(source, "source"), load_scan(reference, "reference")
    check_suffix(Path(path))
    validate_output_paths([path], [scan.path for scan in scans])
    with FileTransaction(force=force) as transaction:
        stage_report(transaction, build_alignment_report(*scans, result, deviation), Path(path))


def write_keypoint_report(path: FilePath, scan: ScanLike, found: Keypoints, *, force: bool = False) -> None:
    """Like `report`, for the keypoints `found` that `pcreg.keypoints` returned for `scan`."""
    loaded_scan = load_scan(scan, "scan")
    check_suffix(Path(path))
    validate_output_paths([path], [loaded_scan.path])
    with FileTransaction(force=force) as transaction:
        stage_report(transaction, build_keypoint_report(loaded_scan, found), Path(path))


def show_alignment(
    source: ScanLike, reference: ScanLike, result: Alignment, *, deviation: Deviation | None = None
) -> None:
    """Open the views of a report in Open3D's viewer, and wait until it is closed."""
    open_window(
        build_alignment_report(load_scan(source, "source"), load_scan(reference, "reference"), result, deviation)
    )


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in RENDERER_MODULES:
        raise OutputError(f"{path}: the name of a report must end in .html or .png")


def stage_report(transaction: FileTransaction, report: Report, path: Path) -> None:
    file_bytes = import_module(f"pcreg.reports.{RENDERER_MODULES[path.suffix.lower()]}").render_report(report)
    with transaction.open(path) as stream:
        stream.write(file_bytes)
