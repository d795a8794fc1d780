"""`pcreg align`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pcreg.cli import shared_options as shared
from pcreg.cli.align_options import add_align_options
from pcreg.cli.terminal import VERDICT_COLORS, print_message, print_rows, print_warning, show_spinner
from pcreg.config import AlignOptions

if TYPE_CHECKING:
    from pcreg.outputs import AlignedPair


@add_align_options
def align(
    source: Annotated[Path, typer.Argument(help="The scan to transform.", readable=False)],
    reference: Annotated[Path, typer.Argument(help="The fixed scan.", readable=False)],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The transformed source.", show_default="SOURCE_to_REFERENCE")
    ] = None,
    transform: Annotated[
        Path | None, typer.Option(help="The 4x4 matrix.", show_default="OUTPUT's stem + .transform.txt")
    ] = None,
    as_json: shared.AsJson = False,
    force: shared.Force = False,
    report: shared.ReportPath = None,
    show: shared.Show = False,
    deviation: Annotated[
        Path | None,
        typer.Option(
            help="The transformed source, with a signed distance at each point.",
            rich_help_panel=shared.INSPECTION_PANEL,
        ),
    ] = None,
    tolerance: shared.Tolerance = None,
    inliers: Annotated[
        Path | None, typer.Option(help="A .ply of RPM-Net's inlier weights.", rich_help_panel=shared.INSPECTION_PANEL)
    ] = None,
    columns: shared.Columns = None,
    source_columns: shared.SourceColumns = None,
    reference_columns: shared.ReferenceColumns = None,
    **options: Any,
) -> None:
    """Register SOURCE to REFERENCE, and report whether the result can be trusted.

    Example: pcreg align scan.ply model.stl -o aligned.ply --tolerance 0.5 --report check.html

    Exit codes: 0 aligned, 1 bad input, 2 bad usage, 3 ambiguous, 4 failed (no scan or matrix is written).
    """
    align_options = AlignOptions(**options)
    with show_spinner("aligning"):
        import pcreg
        from pcreg.formats.pair_columns import parse_pair_columns
        from pcreg.outputs import AlignedPair, OutputPlan, list_option_files, make_output_name, make_sibling_path

        if show:
            from pcreg.reports import window

            window.check_viewer()
        pair_columns = parse_pair_columns(columns, source_columns, reference_columns)
        source_scan = pcreg.read(source, columns=pair_columns.source)
        reference_scan = pcreg.read(reference, columns=pair_columns.reference)
        output = output or make_output_name(source, reference)
        outputs = OutputPlan(
            output, transform or make_sibling_path(output, "transform.txt"), deviation, report, tolerance, inliers
        )
        outputs.validate_outputs([source, reference, *list_option_files(align_options)])
        result = pcreg.align(source_scan, reference_scan, inliers=show or outputs.needs_inliers, **options)
        pair = AlignedPair(source_scan, reference_scan, result, outputs, align_options)
        pair.write_files(force=force)
        summary = pair.to_dict()
    if as_json:
        typer.echo(json.dumps(summary))
    else:
        print_summary(pair)
    for warning in pair.warnings:
        print_warning(f"note: {warning}")
    if show:
        window.open_window(pair.report)
    raise typer.Exit(shared.EXIT_CODES[pair.result.verdict])


def print_summary(pair: AlignedPair) -> None:
    from pcreg.reports.summary import summarize_alignment, summarize_deviation

    print_message(f"{pair.result.verdict}: {pair.result.reason}", VERDICT_COLORS[pair.result.verdict])
    deviation_rows = summarize_deviation(pair.deviation) if pair.deviation else []
    print_rows(
        [
            *summarize_alignment(pair.result, pair.source),
            *deviation_rows,
            *[("wrote", str(path)) for path in pair.written_paths],
        ]
    )
