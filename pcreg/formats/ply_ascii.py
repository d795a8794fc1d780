"""The body of an ASCII PLY file: normally one line per row. An element is parsed on first use."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pcreg.arrays import Indices
from pcreg.file_errors import FormatError, check_complete
from pcreg.formats.fields import Fields
from pcreg.formats.ply_header import Element, PlyHeader
from pcreg.formats.polygons import Polygons, concatenate_ranges
from pcreg.formats.text_normalization import normalize_text
from pcreg.formats.tokens import NEWLINE, SPACE, TokenTable
from pcreg.formats.transform_writer import TransformWriter


class AsciiElementData:
    """The rows of one element, which lie in data[start:stop]."""

    def __init__(self, element: Element, data: bytes, text: bytes, start: int, stop: int) -> None:
        self.element, self._data, self._text, self._start, self.stop = element, data, text, start, stop

    @cached_property
    def _tokens(self) -> TokenTable:
        return TokenTable.split(self._text, self._start, self.stop)

    @cached_property
    def _property_tokens(self) -> dict[str, tuple[Indices, Indices | None]]:
        """For each property, the index of its first token in each row and, for a list, its lengths."""
        tokens, property_tokens = self._tokens, dict[str, tuple[Indices, Indices | None]]()
        cursor, ends = tokens.first_indices, tokens.first_indices + tokens.token_counts
        message = f"is incomplete: the {self.element.name} has fewer values than the header declares"
        for item in self.element.properties:
            tokens.validate_lines(cursor < ends, message)
            if item.count_type:
                lengths = tokens.parse_list_sizes(cursor, message)
                property_tokens[item.name], cursor = (cursor + 1, lengths), cursor + 1 + lengths
            else:
                property_tokens[item.name], cursor = (cursor, None), cursor + 1
        if self.element.name == "vertex":  # MeshLab writes faces with more values than it declares
            tokens.validate_lines(cursor == ends, "the vertex has more values than the header declares")
        return property_tokens

    @cached_property
    def fields(self) -> Fields:
        dtype = self.element.scalar_dtype
        value_tokens = np.column_stack([self._property_tokens[name][0] for name in dtype.names or ()])
        return self._tokens.parse_typed_fields(value_tokens, dtype)

    def parse_polygons(self, name: str) -> Polygons:
        first_indices, sizes = self._property_tokens[name]
        assert sizes is not None
        token_count = len(self._tokens.starts)
        if token_count == sizes.sum() + len(sizes):  # parsing the sizes too is faster than excluding them
            return Polygons(
                sizes, np.delete(self._tokens.parse_numbers(np.arange(token_count)), self._tokens.first_indices)
            )
        return Polygons(sizes, self._tokens.parse_numbers(concatenate_ranges(first_indices, sizes)))

    def validate_rows(self) -> None:
        """Raise FormatError if a row is truncated."""
        _ = self._property_tokens

    def get_original_bytes(self) -> bytes:
        return self._data[self._start : self.stop]

    def iterate_transformed_bytes(self, writer: TransformWriter, widened_names: list[str]) -> Iterator[bytes]:
        edits = writer.make_token_edits(
            self.fields, {name: first_indices for name, (first_indices, _) in self._property_tokens.items()}
        )
        return self._tokens.replace_tokens(self._data, edits, self._start, self.stop)


def split_ascii_body(data: bytes, header: PlyHeader) -> list[AsciiElementData]:
    text = normalize_text(data)
    row_offsets = _find_row_offsets(text, header.size)
    if len(row_offsets) != sum(element.row_count for element in header.elements):
        text = _reflow_rows(text, header) or text
        row_offsets = _find_row_offsets(text, header.size)
    row_offsets = np.append(row_offsets, len(text))
    body, row_index, start = [], 0, header.size
    for element in header.elements:
        check_complete(len(row_offsets) - 1 - row_index, element.row_count, f"{element.name} rows")
        row_index += element.row_count
        body.append(AsciiElementData(element, data, text, start, int(row_offsets[row_index])))
        start = body[-1].stop
        if element.row_count and start == len(text):  # the file may be truncated within its last row
            AsciiElementData(element, data, text, int(row_offsets[row_index - 1]), start).validate_rows()
    if start < len(text):
        raise FormatError(f"holds {len(row_offsets) - 1 - row_index:,} more rows than its header declares")
    return body


def _reflow_rows(text: bytes, header: PlyHeader) -> bytes | None:
    """Move the line breaks of the body so that each row is one line, preserving byte offsets.

    PLY allows any whitespace between values. Returns None unless the values are exactly those that `header` declares.
    """
    tokens, first_indices, cursor = TokenTable.split(text, header.size), [], 0
    for element in header.elements:
        if element.row_count * len(element.properties) > len(tokens.starts) - cursor:
            return None
        try:
            row_sizes = _count_row_tokens(tokens, element, cursor)
        except IndexError, ValueError:
            return None
        first_indices.append(cursor + np.cumsum(row_sizes) - row_sizes)
        cursor += int(row_sizes.sum())
    if not cursor or cursor != len(tokens.starts):
        return None
    characters = np.frombuffer(text[: header.size] + text[header.size :].replace(b"\n", b" "), np.uint8).copy()
    characters[tokens.starts[np.concatenate(first_indices)] - 1] = NEWLINE
    return characters.tobytes()


def _count_row_tokens(tokens: TokenTable, element: Element, cursor: int) -> Indices:
    """Return the token count of each row of `element`, whose first token has the index `cursor`."""
    row_sizes = np.full(element.row_count, len(element.properties))
    for row_index in range(element.row_count if any(item.count_type for item in element.properties) else 0):
        row_start = cursor
        for item in element.properties:
            length = int(tokens.get_token(cursor)) if item.count_type else 0
            if not 0 <= length < len(tokens.starts):
                raise ValueError(length)
            cursor += 1 + length
        row_sizes[row_index] = cursor - row_start
    return row_sizes


def _find_row_offsets(text: bytes, start: int) -> Indices:
    """Return the offsets of the non-blank lines from `start` on."""
    characters = np.frombuffer(text, np.uint8)
    starts = np.flatnonzero(characters[start - 1 : -1] == NEWLINE)
    starts += start
    if (characters[starts] > SPACE).all():
        return starts
    return starts[np.maximum.reduceat(characters, starts) > SPACE]
