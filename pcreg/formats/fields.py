"""Per-point fields: looking them up by name, combining them and choosing their types."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pcreg.arrays import Floats, Indices
from pcreg.file_errors import FormatError

# A column is a 1-D array, or a lazy sequence that returns one when indexed.
type Fields = Mapping[str, Any]
type Rows = slice | Indices
type Records = NDArray[np.void]

XYZ = ("x", "y", "z")
NORMAL = ("nx", "ny", "nz")
COLOR = ("red", "green", "blue")

ROWS_PER_BLOCK = 1 << 15  # a block's temporary arrays stay in the CPU's cache
UNIT_TOLERANCE = 0.01  # accepts normals saved with two decimals


def iterate_row_blocks(row_count: int, block_size: int = ROWS_PER_BLOCK) -> Iterator[slice]:
    return (slice(start, start + block_size) for start in range(0, row_count, block_size))


def find_field_group(names: Iterable[str], *aliases: Sequence[str]) -> list[str]:
    """Return the first group of `aliases` that is among `names`, ignoring case and separators, or an empty list."""
    names_by_key = {remove_separators(name): name for name in reversed(list(names))}
    return next(([names_by_key[key] for key in group] for group in aliases if names_by_key.keys() >= set(group)), [])


def remove_separators(name: str) -> str:
    """Return the lowercase letters and digits of `name`."""
    return re.sub(r"[\W_]", "", name.lower())


def stack_fields(fields: Fields, names: Sequence[str], rows: Rows = slice(None)) -> Floats:
    """Return `rows` of the fields `names` as a (row count, len(names)) array."""
    return np.stack([fields[name][rows] for name in names], axis=1, dtype=np.float64, casting="unsafe")


def compute_bounds(fields: Fields) -> Floats:
    """Return (2, 3): the minimum and maximum x, y and z of the finite points."""
    columns = [fields[name] for name in find_field_group(fields, XYZ)]
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    for rows in iterate_row_blocks(len(columns[0])):
        block = np.array([column[rows] for column in columns], np.float64)
        if not np.isfinite(block).all():
            block = block[:, np.isfinite(block).all(axis=0)]
        low, high = np.fmin(low, block.min(1, initial=np.inf)), np.fmax(high, block.max(1, initial=-np.inf))
    return np.array([low, high])


def make_named_fields(names: Iterable[str], table: NDArray[Any]) -> dict[str, Any]:
    """Return the columns of a 2-D array as fields."""
    return dict(zip(names, table.T, strict=True))


def get_record_fields(records: Records) -> dict[str, Any]:
    return {name: records[name] for name in records.dtype.names or () if records[name].ndim == 1}


def make_records(fields: Fields) -> Records:
    """Pack `fields` into little-endian records."""
    dtype = [(name, column.dtype.newbyteorder("<")) for name, column in fields.items()]
    records = np.empty(len(next(iter(fields.values()))), dtype)
    for name, column in fields.items():
        records[name] = column
    return records


def concatenate_fields(parts: Sequence[Fields]) -> tuple[dict[str, Any], list[str]]:
    """Concatenate the fields that all `parts` have. Also return the names that only some parts have."""
    if not parts:
        raise FormatError("holds no points")
    names = dict.fromkeys(name for part in parts for name in part)
    common_names = [name for name in names if all(name in part for part in parts)]
    fields = {name: np.concatenate([part[name] for part in parts]) for name in common_names}
    return fields, [name for name in names if name not in fields]


def is_exactly_representable(dtype: DTypeLike, column: NDArray[Any]) -> bool:
    if len(column) > ROWS_PER_BLOCK:  # stops at the first block that is not
        return all(is_exactly_representable(dtype, column[rows]) for rows in iterate_row_blocks(len(column)))
    cast = column.astype(dtype)
    is_int64 = column.dtype.kind in "iu" and column.itemsize == 8  # which NumPy rounds to compare with a float
    return bool((cast == column).all() and (not is_int64 or (cast.astype(column.dtype) == column).all()))


def narrow_to_integers(column: NDArray[Any]) -> NDArray[Any]:
    """Cast `column` to the smallest integer type of up to 32 bits that holds it exactly, if there is one."""
    dtype = next((dtype for dtype in ("u1", "u2", "i4") if is_exactly_representable(dtype, column)), None)
    return column.astype(dtype) if dtype else column


def infer_column_names(columns: Sequence[NDArray[Any]], *, has_intensity: bool = False) -> list[str]:
    """Name unnamed columns: x, y, z, then normals if three have unit length, then colors if three are bytes.

    With `has_intensity`, the fourth column is the intensity if the others form triples, as in Leica's formats.
    """
    names = [*XYZ, *(f"column_{index + 1}" for index in range(3, len(columns)))]
    unnamed_indices = list(range(3, len(columns)))
    if has_intensity and len(columns) % 3 == 1:
        names[unnamed_indices.pop(0)] = "intensity"
    for start in reversed(unnamed_indices[:-2]):
        if has_unit_length(columns[start : start + 3]):
            names[start : start + 3] = NORMAL
            unnamed_indices = [index for index in unnamed_indices if not start <= index < start + 3]
            break
    if len(unnamed_indices) == 3 and all(is_exactly_representable("u1", columns[index]) for index in unnamed_indices):
        for index, name in zip(unnamed_indices, COLOR, strict=True):
            names[index] = name
    return names


def has_unit_length(columns: Sequence[NDArray[Any]]) -> bool:
    """Whether most rows of three `columns` are unit vectors, and the others are zero or NaN (unknown normals)."""
    unit_count = finite_count = 0
    for rows in iterate_row_blocks(len(columns[0])):
        lengths = np.linalg.norm(np.array([column[rows] for column in columns], np.float64), axis=0)
        nonzero_lengths = lengths[lengths > 0]
        if not (abs(nonzero_lengths - 1) < UNIT_TOLERANCE).all():
            return False
        unit_count += len(nonzero_lengths)
        finite_count += int(np.isfinite(lengths).sum())
    return 2 * unit_count > finite_count
