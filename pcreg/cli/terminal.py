"""Terminal output. User-supplied text is printed literally, never as markup or control codes."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

from rich.console import Console
from rich.text import Text

from pcreg.text import escape_unprintable

VERDICT_COLORS = {"aligned": "bold green", "ambiguous": "bold yellow", "failed": "bold red", "error": "bold red"}

stdout = Console(soft_wrap=True)
stderr = Console(stderr=True, soft_wrap=True)


def make_plain_text(text: str, style: str = "") -> Text:
    return Text(escape_unprintable(text), style=style)


def print_message(text: str, style: str = "") -> None:
    stdout.print(make_plain_text(text, style))


def print_warning(text: str) -> None:
    stderr.print(make_plain_text(text))


def show_spinner(text: str) -> AbstractContextManager[object]:
    """Show a spinner on a terminal while the block runs."""
    return stderr.status(make_plain_text(text)) if stderr.is_terminal else nullcontext()


def print_rows(rows: Iterable[tuple[str, str]]) -> None:
    """Print labels and values in two columns. Long values are not wrapped, so that paths can be copied."""
    rows = list(rows)
    width = max(len(label) for label, _ in rows)
    for label, value in rows:
        stdout.print(make_plain_text(f"  {label:<{width}}  ", "dim"), make_plain_text(value), sep="")
