"""The progress output of `pcreg batch`."""

import json
from typing import TYPE_CHECKING, Self

import typer

from pcreg.cli.terminal import print_warning, stderr, stdout

if TYPE_CHECKING:
    from pcreg.batch_processing.runner import BatchProgress


class BatchProgressDisplay:
    """A line for each pair on stderr, and on a terminal a bar below them."""

    def __init__(self, as_json: bool) -> None:
        from rich.progress import MofNCompleteColumn, Progress

        self.as_json, self.resumed_count = as_json, 0
        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        self._bar = Progress(
            *columns,
            console=stderr,
            transient=True,
            redirect_stdout=False,
            disable=not stderr.is_terminal or (as_json and stdout.is_terminal),
        )
        self._task = self._bar.add_task("aligning", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def __call__(self, progress: BatchProgress) -> None:
        result = progress.outcome
        self.resumed_count += progress.is_earlier
        if self.as_json:
            typer.echo(json.dumps(result))
        if progress.is_earlier:  # resumed pairs must not count toward the speed estimate
            self._bar.reset(self._task, total=progress.total, completed=progress.done)
            return
        self._bar.update(self._task, total=progress.total, completed=progress.done)
        details = [] if result["verdict"] == "aligned" else [result["reason"]]
        if (deviation := result.get("deviation")) and deviation["within"] is not None:
            from pcreg.reports.summary import format_fraction_within

            details.append(format_fraction_within(deviation["within"], deviation["measured"], deviation["tolerance"]))
        details += [f"note: {note}" for note in result.get("notes", ())]
        print_warning(
            f"[{progress.done}/{progress.total}] {result['verdict']:<9} {result['name']}"
            + f": {'; '.join(details)}" * bool(details)
        )
