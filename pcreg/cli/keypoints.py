"""`pcreg keypoints`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pcreg.cli.shared_options import AsJson, Columns, DeviceOption, Force, ReportPath, Seed, Show, Weights
from pcreg.cli.terminal import print_message, print_rows, show_spinner
from pcreg.options import DEFAULT_KEYPOINT_COUNT, MAX_KEYPOINT_COUNT, Device

FORMAT_VERSION = 1


def keypoints(
    file: Annotated[Path, typer.Argument(metavar="SCAN", help="A point cloud or mesh.", readable=False)],
    count: Annotated[
        int, typer.Option(min=1, max=MAX_KEYPOINT_COUNT, help="Number of keypoints.")
    ] = DEFAULT_KEYPOINT_COUNT,
    min_score: Annotated[float, typer.Option(min=0, max=1, help="Drop keypoints with a lower score.")] = 0.0,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .ply, .csv or .npz file.", show_default="SCAN_keypoints.ply"),
    ] = None,
    saliency: Annotated[
        Path | None, typer.Option(help="A .ply file for the whole scan, with saliency and descriptor colors.")
    ] = None,
    report: ReportPath = None,
    show: Show = False,
    as_json: AsJson = False,
    force: Force = False,
    columns: Columns = None,
    weights: Weights = None,
    device: DeviceOption = Device.AUTO,
    seed: Seed = 0,
) -> None:
    """Detect distinct, well-separated keypoints that repeat in other scans of the same surface.

    Example: pcreg keypoints scan.ply --count 256 -o keypoints.csv
    """
    with show_spinner("detecting keypoints"):
        import pcreg
        from pcreg.atomic_files import FileTransaction, validate_output_paths
        from pcreg.keypoint_detection.files import check_suffixes, get_file_rows, get_keypoint_arrays, stage_keypoints
        from pcreg.reports.summary import summarize_keypoints

        if report or show:
            from pcreg.reports import contents, window, writing

        scan, output = pcreg.read(file, columns=columns), output or Path(f"{file.stem}_keypoints.ply")
        output_paths = [path for path in (output, saliency, report) if path]
        validate_output_paths(output_paths, [file, *(weights or [])])
        check_suffixes(output, saliency)
        if report:
            writing.check_suffix(report)
        if show:
            window.check_viewer()
        result = pcreg.keypoints(scan, count, min_score=min_score, weights=weights, device=device, seed=seed)
        report_contents = contents.build_keypoint_report(scan, result) if report or show else None
        with FileTransaction(force=force) as transaction:
            stage_keypoints(transaction, scan, result, output, saliency)
            if report and report_contents:
                writing.stage_report(transaction, report_contents, report)
    if as_json:
        arrays = get_keypoint_arrays(result) | {"rows": get_file_rows(scan, result)}
        summary = {"format_version": FORMAT_VERSION, "count": len(result.points), "voxel": result.voxel}
        summary |= {name: array.tolist() for name, array in arrays.items()}
        typer.echo(json.dumps(summary | {"written": [str(path) for path in output_paths]}))
    else:
        print_message(f"{len(result.points)} keypoints of {scan.count:,} points", "bold")
        print_rows([*summarize_keypoints(result), *[("wrote", str(path)) for path in output_paths]])
    if show and report_contents:
        window.open_window(report_contents)
