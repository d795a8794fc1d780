"""Progress reporting for long-running operations."""

from typing import NamedTuple


class ProgressEvent(NamedTuple):
    name: str
    completed_fraction: float  # from 0 to 1
    detail: str = ""
