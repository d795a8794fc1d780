"""Progress bars for long-running commands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pcreg.cli.terminal import print_warning, stderr
from pcreg.progress import ProgressEvent

LOG_LINES_PER_STAGE = 20


@contextmanager
def show_progress_bar(logged: bool = False) -> Iterator[Callable[[ProgressEvent], None]]:
    """Yield a progress callback. It draws a bar on a terminal; elsewhere, if `logged`, it prints a line every 5%."""
    from rich.progress import Progress

    with Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as bar:
        task, last_state = bar.add_task("starting", total=1), ("", 0)

        def update_bar(event: ProgressEvent) -> None:
            nonlocal last_state
            if event.name != last_state[0]:
                bar.reset(task)
            bar.update(task, description=f"{event.name} {event.detail}", completed=event.completed_fraction)
            if (
                last_state != (last_state := (event.name, int(LOG_LINES_PER_STAGE * event.completed_fraction)))
                and logged
                and bar.disable
            ):
                print_warning(f"{event.name} {min(event.completed_fraction, 1):.0%} {event.detail}")

        yield update_bar
