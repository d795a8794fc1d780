"""The naming rule, shared by all formats, that finds the fields which are components of 3D vectors."""

import re
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats
from pcreg.file_errors import FormatError
from pcreg.formats.fields import Fields, Rows, has_unit_length, make_named_fields, remove_separators, stack_fields
from pcreg.geometry.transforms import rotate_vectors, transform_points


class VectorKind(Enum):
    POSITION = auto()  # rotated, scaled and translated
    DISPLACEMENT = auto()  # rotated and scaled
    NORMAL = auto()  # rotated
    DIRECTION = auto()  # rotated
    UNKNOWN = auto()  # has x, y and z components, but its stem is not in STEM_PATTERNS


class VectorField(NamedTuple):
    kind: VectorKind
    names: tuple[str, ...]  # of the three components


# A stem is a name without its component, case, separators and "scalar" prefix. The first match applies.
STEM_PATTERNS = {
    None: r".*(?:sigma|std|stddev|variance|error|precision|accuracy|scale|size|rotation|color|rgb).*",
    VectorKind.NORMAL: r"n|nor|nrm|(?:nor|vertex|points?|surface|unit|face)?norm(?:als?)?(?:vec(?:tor)?s?)?",
    VectorKind.POSITION: r"\d?|vp|viewp(?:oint)?|sensor|scanner|camera|.*(?:origin|pos|position)",
    VectorKind.DISPLACEMENT: r"t|v|vel|(?:scene)?flow|.*(?:velocity|displacement)",  # t: the waveform direction of LAS
    VectorKind.DIRECTION: r"ray|beam|.*(?:normals?|dir|directions?|tangents?|axis|vec|vectors?|gradient|curvature)\d?",
}
COMPONENT_SUFFIXES = ("xyz", "ijk", "012", "123")
# With a number after them, these stems enumerate scalars, as in V1, V2, V3 or vector_10, vector_11, vector_12.
ENUMERATED_STEM = r".?|.*\d|sensor|scanner|camera|ray|beam|flow|axis|.*curvature"
MAX_INDEXED_COMPONENTS = 4  # a vector may have a fourth component as padding; a longer array is not geometry
BARE_IJK = ["i", "j", "k"]  # normals in CMM exports, but grid indices elsewhere
SAMPLE_ROW_COUNT = 1_000


def find_vector_fields(fields: Fields) -> list[VectorField]:
    """Return the vectors among `fields`. A bare i, j, k counts only if it has unit length."""
    return [
        vector
        for vector in match_vector_names(fields)
        if [_normalize_name(name) for name in vector.names] != BARE_IJK
        or has_unit_length([fields[name][:: len(fields[name]) // SAMPLE_ROW_COUNT + 1] for name in vector.names])
    ]


def find_normal_names(fields: Fields) -> tuple[str, ...]:
    """Return the names of the components of the first normal in `fields`, or an empty tuple."""
    return next((vector.names for vector in find_vector_fields(fields) if vector.kind is VectorKind.NORMAL), ())


def find_geometry_names(names: Iterable[str]) -> set[str]:
    """Return those of `names` that a transform may change."""
    return {
        name for vector in match_vector_names(names) if vector.kind is not VectorKind.UNKNOWN for name in vector.names
    }


def match_vector_names(names: Iterable[str]) -> tuple[VectorField, ...]:
    """Group `names` into vectors: a common stem with a component after it, or with x, y and z before it."""
    return _match_vector_names(tuple(names))


def transform_vector_fields(
    fields: Fields, transform: Floats, rotation: Floats, rows: Rows = slice(None)
) -> dict[str, Floats]:
    """Return float64 values of the vectors that `transform` changes. `rotation` is its rotation, without the scale.

    A vector with a non-finite component is unchanged.
    """
    changed: dict[str, Floats] = {}
    for kind, names in find_vector_fields(fields):
        if kind is VectorKind.UNKNOWN:
            continue
        original = stack_fields(fields, names, rows)
        if kind is VectorKind.POSITION:
            transformed = transform_points(transform, original)
        elif fields[names[0]][:0].dtype.kind == "u" and original.max(initial=0) > 1:
            raise FormatError(f"cannot rotate {', '.join(names)}: they are unsigned integers with no declared offset")
        else:
            transformed = rotate_vectors(transform if kind is VectorKind.DISPLACEMENT else rotation, original)
        if not np.isfinite(original).all():
            transformed = np.where(np.isfinite(original).all(axis=1, keepdims=True), transformed, original)
        changed |= make_named_fields(names, transformed)
    return changed


@lru_cache(maxsize=64)
def _match_vector_names(names: tuple[str, ...]) -> tuple[VectorField, ...]:
    keys = {name: key for name in names if (key := _normalize_name(name))}
    vectors = []
    for components, is_prefix in [*((components, False) for components in COMPONENT_SUFFIXES), ("xyz", True)]:
        names_by_stem = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))
        for name, key in keys.items():
            stem, component = (key[1:], key[0]) if is_prefix else (key[:-1], key[-1])
            names_by_stem[stem][component].append(name)
        for stem, names_by_component in names_by_stem.items():
            if components.isdigit() and sum(map(str.isdigit, names_by_component)) > MAX_INDEXED_COMPONENTS:
                continue
            for group in zip(*(names_by_component.get(component, ()) for component in components), strict=False):
                if kind := _classify_stem(stem, components):
                    vectors.append(VectorField(kind, group))
                    for name in group:
                        del keys[name]
    return tuple(vectors)


def _normalize_name(name: str) -> str:
    return remove_separators(name).removeprefix("scalar")


def _classify_stem(stem: str, components: str) -> VectorKind | None:
    if components == "ijk" and not stem:
        return VectorKind.NORMAL
    if components.isdigit() and re.fullmatch(ENUMERATED_STEM, stem):
        return None
    default_kind = VectorKind.UNKNOWN if components == "xyz" else None
    return next((kind for kind, pattern in STEM_PATTERNS.items() if re.fullmatch(pattern, stem)), default_kind)
