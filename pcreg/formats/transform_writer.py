"""Transforming a file's fields, and choosing the precision in which to store them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pcreg.arrays import Floats
from pcreg.formats.crs import CoordinateFrame
from pcreg.formats.fields import Fields, Records, Rows, get_record_fields, iterate_row_blocks
from pcreg.formats.splats import rotate_splats, scale_splats
from pcreg.formats.tokens import TokenEdit
from pcreg.formats.vector_fields import VectorKind, match_vector_names, transform_vector_fields
from pcreg.geometry.transforms import get_scale_factor, transform_points

SAMPLE_POINT_COUNT = 2_000  # for estimating a scan's extent and its rounding error
OUTLIER_RATIO = 0.01  # of the points, at each end of an axis, excluded from the extent
BINARY_TOLERANCE = 1e-6  # of the extent: float32 meets it up to about 16 extents from the origin
TEXT_DIGITS = 8  # decimal digits after the leading digit of the extent: finer than float32
UNIT_SCALE_TOLERANCE = 1e-9  # a scale factor this close to 1 is rounding error in a rotation
MAX_DECIMALS = 22  # larger powers of ten are not exact in float64


class TransformWriter:
    """Applies `transform` to one scan's fields for one output file. Format modules append to `warnings`.

    `sample` is (n, 3) points of the scan. `reference_frame` is None if the output has no reference scan.
    """

    def __init__(
        self,
        transform: Floats,
        sample: Floats,
        source_path: Path,
        output_path: Path,
        reference_frame: CoordinateFrame | None,
    ) -> None:
        self.transform, self.reference_frame = transform, reference_frame
        self.source_path, self.output_path = source_path, output_path
        self.warnings: list[str] = []
        scale = float(get_scale_factor(transform))
        self.scale = 1.0 if abs(scale - 1) < UNIT_SCALE_TOLERANCE else scale
        self.rotation = transform[:3, :3] / self.scale
        self._transformed_sample = transform_points(transform, sample)
        self._outlier_count = int(OUTLIER_RATIO * len(sample))
        sorted_sample = np.sort(sample, axis=0)
        self.extent = self.scale * float(
            (sorted_sample[-1 - self._outlier_count] - sorted_sample[self._outlier_count]).max()
        )

    def transform_fields(self, fields: Fields, rows: Rows = slice(None)) -> dict[str, Floats]:
        """Return float64 values of the fields that the transform changes. Non-finite rows are unchanged."""
        return (
            transform_vector_fields(fields, self.transform, self.rotation, rows)
            | rotate_splats(fields, rows, self.rotation)
            | scale_splats(fields, rows, self.scale)
        )

    def transform_text_fields(self, fields: Fields) -> dict[str, Floats]:
        """Like `transform_fields`, rounded to TEXT_DIGITS significant digits of the extent or field maximum."""
        position_names = _find_position_names(fields)
        changed = self.transform_fields(fields)
        for name, column in changed.items():
            extent = self.extent if name in position_names else np.abs(column).max(where=np.isfinite(column), initial=0)
            decimals = TEXT_DIGITS - np.floor(np.log10(extent))
            if abs(decimals) <= MAX_DECIMALS:
                rounded = column.round(max(int(decimals), TEXT_DIGITS // 2)) + 0.0  # adding zero converts -0 to 0
                changed[name] = np.where(np.isfinite(rounded), rounded, column)
        return changed

    def make_token_edits(self, fields: Fields, token_indices: Fields) -> list[TokenEdit]:
        """Return the replacements for a text in which `token_indices` locates each value of `fields`."""
        return [(token_indices[name], column) for name, column in self.transform_text_fields(fields).items()]

    def can_store_coordinates(self, dtype: np.dtype[Any]) -> bool:
        """Whether `dtype` holds the transformed coordinates within BINARY_TOLERANCE."""
        errors = np.abs(self._transformed_sample.astype(dtype) - self._transformed_sample).max(axis=1)
        return dtype.kind == "f" and bool(np.sort(errors)[-1 - self._outlier_count] <= BINARY_TOLERANCE * self.extent)

    def select_widened_fields(self, fields: Fields, dtype: np.dtype[np.void]) -> list[str]:
        """Return the names of the fields whose type in `dtype` must become float64."""
        position_names = _find_position_names(fields)
        names = [
            name
            for name in self.transform_fields(fields, slice(0))
            if not (self.can_store_coordinates(dtype[name]) if name in position_names else dtype[name].kind == "f")
        ]
        if names:
            self.warnings.append(
                f"widened {', '.join(names)} to float64: the stored type cannot hold the transformed values"
            )
        return names

    def transform_records(self, records: Records, widened_names: list[str]) -> Iterator[Records]:
        """Yield transformed blocks of `records`, with the fields `widened_names` as float64."""
        source_dtype = records.dtype
        float64 = np.dtype("f8").newbyteorder(_get_byte_order(source_dtype))
        output_dtype = [
            (name, float64 if name in widened_names else source_dtype[name]) for name in source_dtype.names or ()
        ]
        fields = get_record_fields(records)
        for rows in iterate_row_blocks(len(records)):
            block = (
                records[rows].astype(output_dtype)
                if widened_names
                else records[rows].view(np.uint8).copy().view(source_dtype)
            )
            for name, column in self.transform_fields(fields, rows).items():
                block[name] = column
            yield block

    def relocate_link(self, link: bytes) -> bytes:
        """Rewrite a relative texture or material path so that it resolves from the output directory."""
        name = Path(os.fsdecode(link).replace("\\", "/"))
        source_directory, output_directory = self.source_path.parent.resolve(), self.output_path.parent.resolve()
        if source_directory == output_directory or name.is_absolute() or not (source_directory / name).is_file():
            return link
        target = source_directory / name
        is_same_drive = target.anchor == output_directory.anchor  # no relative path leads to another Windows drive
        return os.fsencode((target.relative_to(output_directory, walk_up=True) if is_same_drive else target).as_posix())


def _find_position_names(fields: Fields) -> set[str]:
    return {name for kind, names in match_vector_names(fields) if kind is VectorKind.POSITION for name in names}


def _get_byte_order(dtype: np.dtype[np.void]) -> Any:
    return ">" if dtype != dtype.newbyteorder("<") else "<"
