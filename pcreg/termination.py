"""Cleanup on SIGTERM and SIGHUP, whose default action ends the process without running `finally` blocks."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread

TERMINATION_SIGNALS = (signal.SIGTERM,) if sys.platform == "win32" else (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def unwind_on_termination(*, reraise: bool = True) -> Iterator[None]:
    """Unwind the block when a termination signal arrives, then let the signal take its default action.

    With `reraise=False`, the block raises SystemExit(128 + signal number) instead, so exit handlers run too.
    A signal that is ignored (as under nohup) or already has a handler is left alone, so blocks can be nested.
    Python allows handlers only on the main thread; on other threads this does nothing.
    """
    is_main_thread = current_thread() is main_thread()
    handled_signals = [
        number for number in TERMINATION_SIGNALS if is_main_thread and signal.getsignal(number) is signal.SIG_DFL
    ]
    received_signals: list[int] = []

    def handle_signal(number: int, _frame: object) -> None:
        received_signals.append(number)
        if len(received_signals) == 1:  # a second signal must not interrupt the cleanup
            raise SystemExit(128 + number)

    try:
        for number in handled_signals:
            signal.signal(number, handle_signal)
        yield
    finally:
        for number in handled_signals:
            signal.signal(number, signal.SIG_DFL)
        if received_signals and reraise:
            signal.raise_signal(received_signals[0])
