"""The header of a PCD file."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from pcreg.file_errors import FormatError

MAX_HEADER_SIZE = 1 << 16  # bytes
MAX_VALUES_PER_POINT = 10_000  # for each point; PCL's longest descriptor has 1,980
TYPES = {"f4", "f8", *(type_code + size for type_code in "iu" for size in "1248")}
IDENTITY_VIEWPOINT = "0 0 0 1 0 0 0"  # a translation and a (w, x, y, z) quaternion
DATA_LINE = re.compile(rb"(?im)^[ \t]*DATA[ \t]+(ascii|binary|binary_compressed)[ \t]*\r?\n")


class PcdHeader(NamedTuple):
    text: bytes
    encoding: str
    point_count: int
    columns: list[list[str]]  # for each field, a unique name for each of its values
    dtype: np.dtype[np.void]
    entries: dict[str, list[str]]
    viewpoint: str | None  # None if it is absent or the identity

    def rewrite(self, widened_names: Collection[str], viewpoint: str | None) -> bytes:
        """Return the header with the fields `widened_names` as float64, and with `viewpoint`."""
        text, changes = self.text, {}
        for key, widened_value in (("SIZE", "8"), ("TYPE", "F")) if widened_names else ():
            changes[key] = " ".join(
                widened_value if names and names[0] in widened_names else value
                for names, value in zip(self.columns, self.entries[key], strict=True)
            )
        if viewpoint != self.viewpoint and "VIEWPOINT" in self.entries:
            changes["VIEWPOINT"] = viewpoint or IDENTITY_VIEWPOINT
        elif viewpoint != self.viewpoint:
            text = re.sub(rb"(?im)^(?=[ \t]*(?:POINTS|DATA)\s)", f"VIEWPOINT {viewpoint}\n".encode(), text, count=1)
        for key, value in changes.items():
            text = re.sub(rb"(?im)^([ \t]*%b[ \t]+)[^\r\n]*" % key.encode(), rb"\g<1>" + value.encode(), text)
        return text


def parse_header(data: bytes) -> PcdHeader:
    data_line = DATA_LINE.search(data, 0, MAX_HEADER_SIZE)
    if not data_line:
        raise FormatError("is truncated or not a PCD file: it has no DATA line that names an encoding")
    text = data[: data_line.end()]
    lines = (line.split() for line in text.decode("utf-8-sig", errors="replace").splitlines())
    entries = {tokens[0].upper(): tokens[1:] for tokens in lines if tokens}
    try:
        names = entries["FIELDS"]
        types = [type_code.lower() + size for type_code, size in zip(entries["TYPE"], entries["SIZE"], strict=True)]
        counts = [int(count) for count in entries.get("COUNT", ["1"] * len(names))]
        grid_size = int(entries["WIDTH"][0]) * int(entries.get("HEIGHT", ["1"])[0]) if "WIDTH" in entries else None
        point_count = int(entries["POINTS"][0]) if "POINTS" in entries or grid_size is None else grid_size
        viewpoint = _parse_viewpoint(entries["VIEWPOINT"]) if "VIEWPOINT" in entries else None
        if not (
            set(types) <= TYPES and min(counts) >= 0 and 0 < sum(counts) <= MAX_VALUES_PER_POINT and point_count >= 0
        ):
            raise ValueError(entries)
        columns = _make_column_names(names, counts)
        dtype = np.dtype(
            [(name, "<" + type_code) for group, type_code in zip(columns, types, strict=True) for name in group]
        )
    except KeyError as error:
        raise FormatError(f"its header has no {error.args[0]} line") from None
    except ValueError, IndexError:
        raise FormatError(
            "its header is damaged: the fields, sizes, types, counts or viewpoint are inconsistent"
        ) from None
    if grid_size and grid_size != point_count:
        raise FormatError(f"its header gives {point_count:,} points, but a width and height that make {grid_size:,}")
    return PcdHeader(text, data_line[1].decode().lower(), point_count, columns, dtype, entries, viewpoint)


def _parse_viewpoint(values: list[str]) -> str | None:
    *translation, _, x, y, z = np.array(values, float).reshape(7)
    return " ".join(values) if any((*translation, x, y, z)) else None


def _make_column_names(names: list[str], counts: list[int]) -> list[list[str]]:
    """Name each value of each field. All padding fields are named "_", so their values are numbered per point."""
    columns, value_count = [], 0
    for name, count in zip(names, counts, strict=True):
        first_index = value_count if name == "_" else 0
        columns.append([name] if count == 1 and name != "_" else [f"{name} {first_index + n}" for n in range(count)])
        value_count += count
    return columns
