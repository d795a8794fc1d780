"""Parsing and validation of the plain arguments that public functions take."""

from collections.abc import Sequence
from enum import StrEnum
from numbers import Integral
from os import PathLike
from pathlib import Path

from pcreg.errors import OptionError

type FilePath = str | PathLike[str]

MAX_SEED = 2**63


def parse_paths(value: FilePath | Sequence[FilePath] | None) -> list[Path]:
    return [Path(path) for path in ([value] if isinstance(value, str | PathLike) else value or [])]


def parse_enum[Member: StrEnum](name: str, value: str, enum_type: type[Member]) -> Member:
    if value not in enum_type:
        raise OptionError(f"{name} is {value!r}, and must be one of {', '.join(enum_type)}")
    return enum_type(value)


def validate_range(name: str, value: int, minimum: int, maximum: int) -> None:
    if not (isinstance(value, Integral) and minimum <= value <= maximum):
        raise OptionError(f"{name} is {value!r}, and must be an integer from {minimum} to {maximum}")
