"""Conversion to another format: a writer takes the fields that it supports, and the remainder is reported."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcreg.arrays import Floats, Indices
from pcreg.formats.colors import COLOR_ALIASES, normalize_colors, quantize_colors, unpack_colors
from pcreg.formats.crs import Crs
from pcreg.formats.fields import COLOR, NORMAL, XYZ, Fields, find_field_group, stack_fields
from pcreg.formats.scan import Scan
from pcreg.formats.transform_writer import TransformWriter
from pcreg.formats.vector_fields import find_normal_names

INTENSITY_ALIASES = [("intensity",), ("scalarintensity",)]
SAMPLE_ROW_COUNT = 1_000


class Export:
    """The transformed fields of `scan` under canonical names. `as_text` rounds them for a text format."""

    def __init__(self, scan: Scan, writer: TransformWriter, *, as_text: bool, finite_only: bool) -> None:
        self.scan, self.writer = scan, writer
        fields = {name: _cast_to_portable_type(column[:]) for name, column in scan.content.fields.items()}
        fields |= _normalize_integer_normals(fields)
        normal_names, coordinate_names = find_normal_names(fields), find_field_group(fields, XYZ)
        transformed = writer.transform_text_fields(fields) if as_text else writer.transform_fields(fields)
        for name, column in transformed.items():
            is_float32 = not as_text and fields[name].dtype.str[1:] == "f4"
            is_float32 &= name not in coordinate_names or writer.can_store_coordinates(np.dtype("f4"))
            fields[name] = column.astype(np.float32) if is_float32 else column
        self._triangles = scan.triangles if finite_only else scan.content.polygons.triangulate()
        self._crs, self._viewpoint = scan.content.frame
        self._dropped = list(scan.content.extra_elements)
        if finite_only and scan.count < len(scan.finite):
            fields = {name: column[scan.finite] for name, column in fields.items()}
            self._dropped.append(f"{len(scan.finite) - scan.count:,} rows that are not finite")
        self._fields = _canonicalize_names(unpack_colors(fields), normal_names)

    def take(self, names: Sequence[str]) -> list[NDArray[Any]]:
        """Remove and return the columns of `names`, or an empty list if any is missing."""
        return [self._fields.pop(name) for name in names] if set(names) <= set(self._fields) else []

    def take_matching(self, predicate: Callable[[NDArray[Any]], bool] = lambda _: True) -> dict[str, NDArray[Any]]:
        return {name: self._fields.pop(name) for name, column in list(self._fields.items()) if predicate(column)}

    def take_colors(self) -> list[Floats]:
        """Remove and return red, green and blue in [0, 1], or an empty list."""
        return normalize_colors(self.take(COLOR))

    def take_color_bytes(self) -> list[NDArray[Any]]:
        """Remove and return red, green and blue as uint8, or an empty list."""
        channels, is_lossless = quantize_colors(self.take(COLOR))
        if not is_lossless:
            self.writer.warnings.append("reduced the colors to 8 bits")
        return channels

    def take_triangles(self) -> Indices:
        triangles, self._triangles = self._triangles, self._triangles[:0]
        return triangles

    def take_crs(self) -> Crs | None:
        crs, self._crs = self._crs, None
        return crs

    def take_viewpoint(self) -> str | None:
        viewpoint, self._viewpoint = self._viewpoint, None
        return viewpoint

    def list_dropped(self) -> list[str]:
        """Name everything that the format's writer has not taken."""
        names = list(self._fields)
        if len(self._triangles):
            names.append("faces")
        if self._crs:
            names.append("CRS")
        if self._viewpoint:
            names.append(f"VIEWPOINT {self._viewpoint} (a sensor pose or global shift, not applied to the points)")
        return names + self._dropped


def _cast_to_portable_type(column: NDArray[Any]) -> NDArray[Any]:
    """Cast float16 and longdouble, which no output format has, to float64."""
    return column.astype(np.float64) if column.dtype.char in "eg" else column


def _normalize_integer_normals(fields: Fields) -> dict[str, Floats]:
    """Return unit normals if they are stored as scaled integers, such as int8 from -127 to 127, else nothing."""
    names = find_normal_names(fields)
    if not names or fields[names[0]].dtype.kind == "u":
        return {}
    sample = stack_fields(fields, names, slice(None, None, len(fields[names[0]]) // SAMPLE_ROW_COUNT + 1))
    if (sample % 1).any() or abs(sample).max() <= 1:
        return {}
    normals = stack_fields(fields, names)
    lengths = np.linalg.norm(normals, axis=1)
    return dict(zip(names, normals.T / np.where(lengths > 0, lengths, 1), strict=True))


def _canonicalize_names(fields: dict[str, NDArray[Any]], normal_names: Sequence[str]) -> dict[str, NDArray[Any]]:
    """Rename fields to ASCII identifiers, with coordinates, normals, colors and intensity first."""
    renamed = {}
    for canonical_names, names in (
        (XYZ, find_field_group(fields, XYZ)),
        (NORMAL, normal_names),
        (COLOR, find_field_group(fields, *COLOR_ALIASES)),
        (("intensity",), find_field_group(fields, *INTENSITY_ALIASES)),
    ):
        for canonical_name, name in zip(canonical_names, names, strict=False):
            renamed[canonical_name] = fields.pop(name)
    for name, column in fields.items():
        identifier = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "field"
        while identifier in renamed:
            identifier += "_"
        renamed[identifier] = column
    return renamed
