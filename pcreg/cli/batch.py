"""`pcreg batch`."""

import logging
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from pcreg.cli import shared_options as shared
from pcreg.cli.align_options import add_align_options
from pcreg.cli.batch_progress import BatchProgressDisplay
from pcreg.cli.terminal import VERDICT_COLORS, print_message, print_rows


@add_align_options
def batch(
    files: Annotated[
        list[Path],
        typer.Argument(help="A CSV of pairs; or, with --reference, scans and directories of scans.", readable=False),
    ],
    reference: Annotated[
        Path | None, typer.Option("--reference", "-r", help="The scan to align all others to.", readable=False)
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The output directory.")] = Path("aligned"),
    moved: Annotated[bool, typer.Option(help="Write each transformed source as well as its matrix.")] = True,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Number of worker processes.", show_default="one per core")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each pair's JSON line as it completes.")] = False,
    force: shared.Force = False,
    report: Annotated[
        str | None,
        typer.Option(metavar="html|png", help="Write a report of each pair.", rich_help_panel=shared.INSPECTION_PANEL),
    ] = None,
    deviation: Annotated[
        str | None,
        typer.Option(
            metavar="ply|las|csv|...",
            help="Write each source with signed distances.",
            rich_help_panel=shared.INSPECTION_PANEL,
        ),
    ] = None,
    tolerance: shared.Tolerance = None,
    columns: shared.Columns = None,
    source_columns: shared.SourceColumns = None,
    reference_columns: shared.ReferenceColumns = None,
    **options: Any,
) -> None:
    """Align many pairs on every core. Run it again to resume.

    Examples: pcreg batch scans/ --reference model.stl, or pcreg batch pairs.csv

    The exit code is the worst pair's: 0 aligned, 3 ambiguous, 4 failed, 1 bad file. Bad usage is 2.
    """
    if reference is None and (len(files) > 1 or files[0].is_dir()):
        raise typer.BadParameter("give one CSV of pairs, or scans and --reference")
    import pcreg
    from pcreg.batch_processing import journal
    from pcreg.batch_processing.jobs import list_jobs_for_reference

    if scheduler:
        logging.disable(logging.ERROR)  # Dask logs a traceback for each error that we report in one line
    pairs = list_jobs_for_reference(files, reference) if reference else files[0]
    with BatchProgressDisplay(as_json) as progress:
        results = pcreg.batch(
            pairs,
            output,
            jobs=jobs,
            scheduler=scheduler,
            moved=moved,
            deviation=deviation,
            report=report,
            tolerance=tolerance,
            columns=columns,
            source_columns=source_columns,
            reference_columns=reference_columns,
            force=force,
            progress=progress,
            **options,
        )
    verdict_counts = Counter(result["verdict"] for result in results)
    verdicts = [verdict for verdict in shared.EXIT_CODES if verdict_counts[verdict]]
    if not as_json:
        print_message(
            ", ".join(f"{verdict_counts[verdict]:,} {verdict}" for verdict in verdicts), VERDICT_COLORS[verdicts[-1]]
        )
        resumed_row = "resumed", f"{progress.resumed_count:,} of {len(results):,} were already complete"
        print_rows(
            [*([resumed_row] if progress.resumed_count else []), ("results", str(output / journal.JOURNAL_NAME))]
        )
    raise typer.Exit(shared.EXIT_CODES[verdicts[-1]])
