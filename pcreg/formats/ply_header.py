"""The header of a PLY file."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from pcreg.file_errors import FormatError, quote_excerpt
from pcreg.formats.vector_fields import find_geometry_names

TYPE_NAMES = {
    "i1": "char",
    "u1": "uchar",
    "i2": "short",
    "u2": "ushort",
    "i4": "int",
    "u4": "uint",
    "f4": "float",
    "f8": "double",
}
TYPES = {name: code for code, name in TYPE_NAMES.items()} | {
    np.dtype(code).name: code for code in [*TYPE_NAMES, "i8", "u8", "f2"]
}
COUNT_TYPES = ("i1", "u1", "i2", "u2", "i4", "u4")
BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
MAX_HEADER_SIZE = 1 << 20  # bytes; a Gaussian splat header, among the longest, has 1,500
VECTOR_LENGTH_SUFFIX = "\tlength"  # no property has a tab in its name
CAMERA_AXIS = re.compile(r"([xyz])_axis([xyz])")
TEXTURE_LINK = re.compile(rb"(?i)^(\s*comment\s+TextureFile\s+)(\S(?:.*\S)?)")


class Property(NamedTuple):
    name: str
    type: str
    count_type: str | None  # only lists have one
    line_index: int


class Element(NamedTuple):
    name: str
    row_count: int
    properties: list[Property]

    @property
    def scalar_dtype(self) -> np.dtype[np.void]:
        return np.dtype([(item.name, item.type) for item in self.properties if not item.count_type])


class PlyHeader(NamedTuple):
    lines: list[bytes]
    size: int
    is_ascii: bool
    elements: list[Element]

    def rewrite(self, widened_properties: Collection[Property], relocate_link: Callable[[bytes], bytes]) -> bytes:
        lines = [TEXTURE_LINK.sub(lambda match: match[1] + relocate_link(match[2]), line) for line in self.lines]
        for item in widened_properties:
            lines[item.line_index] = re.sub(
                rb"(property\s+(?:list\s+\S+\s+)?)\S+", rb"\1double", lines[item.line_index], count=1
            )
        return b"".join(lines)


def parse_header(data: bytes) -> PlyHeader:
    magic_line = re.match(rb"(?i)(?:\xef\xbb\xbf)?\s*ply[ \t]*(\r?\n|\r)", data)
    if not magic_line:
        raise FormatError("is not a PLY file: it does not start with 'ply'")
    # Binary data may start with an LF, which is no part of a header whose lines end in CR alone.
    line_end = rb"\r" if magic_line[1] == b"\r" else rb"\r?\n"
    end_line = re.compile(rb"[\r\n][ \t]*end_header[ \t]*" + line_end).search(data, 0, MAX_HEADER_SIZE)
    if not end_line:
        raise FormatError("is truncated or damaged: its header has no end_header line")
    lines = data[: end_line.end()].splitlines(keepends=True)
    encoding, elements = "", list[Element]()
    for line_index, line in enumerate(lines):
        try:
            match [token.decode(errors="replace") for token in line.split()]:
                case ["format", name, *_] if name in BYTE_ORDERS and not encoding:
                    encoding = name
                case ["element", name, row_count] if row_count.isdecimal():
                    elements.append(Element(name, int(row_count), []))
                case ["property", "list", count_type, value_type, name] if TYPES[count_type] in COUNT_TYPES:
                    byte_order = BYTE_ORDERS[encoding]
                    elements[-1].properties.append(
                        Property(name, byte_order + TYPES[value_type], byte_order + TYPES[count_type], line_index)
                    )
                case ["property", value_type, *names] if names:
                    type_code = BYTE_ORDERS[encoding] + TYPES[value_type]
                    elements[-1].properties.append(Property(" ".join(names), type_code, None, line_index))
                case ["format" | "element" | "property", *_]:
                    raise ValueError(line)
        except LookupError, ValueError:
            raise FormatError(f"line {line_index + 1}: {quote_excerpt(line)} is not a valid header line here") from None
    is_meshlab = any(b"VCGLIB" in line for line in lines)
    for element in elements:
        if element.name == "vertex":
            element.properties[:] = [component for item in element.properties for component in _split_vector_list(item)]
        elif element.name == "camera" and not is_meshlab:
            element.properties[:] = map(_transpose_camera_axis, element.properties)
    qualified_names = [
        (element.name, name) for element in elements for name in ["", *(p.name for p in element.properties)]
    ]
    if len(set(qualified_names)) < len(qualified_names):
        raise FormatError("its header gives two elements or properties the same name")
    return PlyHeader(
        lines, end_line.end(), encoding == "ascii", [element for element in elements if element.properties]
    )


def _split_vector_list(item: Property) -> list[Property]:
    """Return a list that is named as a vector, such as "normal", as its length and three scalars; else `item`."""
    names = [f"{item.name} {index}" for index in range(3)]
    if not (item.count_type and find_geometry_names(names)):
        return [item]
    length = Property(item.name + VECTOR_LENGTH_SUFFIX, item.count_type, None, item.line_index)
    return [length, *(Property(name, item.type, None, item.line_index) for name in names)]


def _transpose_camera_axis(item: Property) -> Property:
    """Rename x_axisy to y_axisx and so on, so that each stem names a vector.

    MeshLab stores the camera's axes there, but PCL the rows of the matrix whose columns are the axes.
    """
    match = CAMERA_AXIS.fullmatch(item.name)
    return item._replace(name=f"{match[2]}_axis{match[1]}") if match else item
