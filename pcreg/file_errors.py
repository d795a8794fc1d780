"""Format errors, and context managers that convert errors to one line that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pcreg.errors import PcregError

MAX_EXCERPT_LENGTH = 40


class FormatError(Exception):
    """A file is invalid. The message is a predicate: `wrap_file_errors` prefixes it with the path."""


def quote_excerpt(text: bytes) -> str:
    """Return the start of `text`, quoted and escaped for an error message."""
    return repr(text.strip()[:MAX_EXCERPT_LENGTH].decode(errors="replace"))


def check_complete(actual_count: int, expected_count: int, item_name: str) -> None:
    if actual_count < expected_count:
        raise FormatError(
            f"is truncated: it holds {actual_count:,} of the {expected_count:,} {item_name} that its header declares"
        )


@contextmanager
def wrap_file_errors(path: object, error_type: type[PcregError]) -> Iterator[None]:
    """Re-raise format, OS and memory errors as `error_type` with the message `path: cause`."""
    try:
        with np.errstate(all="ignore"):  # NaN rows are ordinary in scans
            yield
    except FormatError as error:
        raise error_type(f"{path}: {error}") from error
    except OSError as error:
        raise error_type(f"{path}: {error.strerror or error}") from error
    except MemoryError as error:
        raise error_type(f"{path}: needs more memory than is free") from error


@contextmanager
def wrap_library_errors(format_name: str) -> Iterator[None]:
    """Convert a parser library's exceptions, which may have any type, to FormatError."""
    try:
        yield
    except FormatError, MemoryError:
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":  # from a Rust extension
            raise
        detail = str(error).strip().partition("\n")[0] or type(error).__name__
        raise FormatError(f"is truncated, damaged or not {format_name} ({detail})") from error
