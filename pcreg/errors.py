"""The errors that pcreg raises. Each message is one line for the user to read."""

import re

# ONNX Runtime, torch, the dynamic loader and `threading` report a failed allocation only in the message.
ALLOCATION_FAILURE = re.compile(
    r"out of memory|bad.alloc|(failed to|can't|cannot) allocate|failed to map segment|can't start new thread",
    re.IGNORECASE,
)


class PcregError(Exception):
    """The base class of every error that pcreg raises deliberately."""


class InputError(PcregError):
    """A file or array cannot be used. The message names it and the cause."""


class OutputError(PcregError):
    """A file cannot or must not be written. The message names it and the cause."""


class OptionError(PcregError, ValueError):
    """An option has an invalid value."""


class MissingExtraError(PcregError):
    """A feature needs an optional dependency. The message says how to install it."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or ALLOCATION_FAILURE.search(str(error)) is not None
