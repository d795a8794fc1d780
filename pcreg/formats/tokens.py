"""Text as arrays of token offsets, for vectorized parsing and in-place replacement of millions of numbers."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import simdjson
from numpy.typing import DTypeLike, NDArray

from pcreg.arrays import Floats, Indices, Mask
from pcreg.file_errors import FormatError, quote_excerpt
from pcreg.formats.fields import is_exactly_representable, iterate_row_blocks, make_named_fields
from pcreg.formats.vector_fields import find_geometry_names

SPACE, NEWLINE, COMMA = b" \n,"
# Microsoft's C runtime prints -nan(ind), or before 2015 1.#INF and 1.#QNAN, rounded as if the letters were digits.
MICROSOFT_NON_FINITE = r"nan\(\w*\)|1[.,]#(?:ind|qnan|snan|qnb|snb|qo|so|r|t|(inf|io|j))\d*(?:e[-+]\d+)?"
NUMBER = re.compile(
    rf"(?ai)[-+]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?|{MICROSOFT_NON_FINITE})"
)
MAX_EXACT_INTEGER = 2**53  # in float64
GROUPED_DIGITS = rb"-?\d{1,3}(?:\W{1,3}\d{3})+(?:\W\d+)?"
BYTES_PER_BLOCK = 1 << 18  # a block's masks stay in the CPU's cache

# Token indices, and the numbers that replace those tokens.
type TokenEdit = tuple[Indices, Floats]


def make_line_error(text: bytes, offset: int | np.integer[Any], message: str) -> FormatError:
    return FormatError(f"line {text.count(b'\n', 0, offset) + 1:,}: {message}")


def parse_number(token: bytes) -> float:
    """Like `float`, and also parses Microsoft's infinity and NaN."""
    try:
        return float(token)
    except ValueError:
        if match := re.fullmatch(f"(?i)([-+]?)(?:{MICROSOFT_NON_FINITE})".encode(), token):
            return float(match[1] + (b"inf" if match[2] else b"nan"))
        raise


def describe_invalid_number(token: bytes) -> str:
    if re.fullmatch(GROUPED_DIGITS, token):
        return f"{quote_excerpt(token.replace(b';', b','))} is not a number; save the file without thousands separators"
    return f"{quote_excerpt(token)} is not a number"


class TokenTable(NamedTuple):
    """The byte range of each token of `text`, and for each non-blank line its first token's index and token count."""

    text: bytes
    starts: Indices
    ends: Indices
    first_indices: Indices
    token_counts: Indices
    decimal_mark: bytes = b"."

    @classmethod
    def split(cls, text: bytes, start: int = 0, stop: int | None = None) -> TokenTable:
        """Split the normalized `text[start:stop]` at whitespace."""
        stop = len(text) if stop is None else stop
        chunks: list[tuple[Indices, ...]] = [(np.empty(0, np.intp),) * 3]
        token_count = 0
        while start < stop:
            end = text.find(b"\n", start + BYTES_PER_BLOCK, stop) + 1 or stop
            block, inside = np.frombuffer(text, np.uint8)[start:end], np.zeros(end - start + 2, bool)
            np.greater(block, SPACE, out=inside[1:-1])
            edges = np.flatnonzero(inside[1:] != inside[:-1])
            starts = edges[::2]
            chunks.append((starts + start, edges[1::2] + start, _find_first_tokens(block, starts) + token_count))
            start, token_count = end, token_count + len(starts)
        starts, ends, first_indices = map(np.concatenate, zip(*chunks, strict=True))
        return cls(text, starts, ends, first_indices, np.diff(first_indices, append=token_count))

    def select_lines(self, selection: slice | Indices | Mask) -> TokenTable:
        """Return a table with the same tokens but only the lines in `selection`."""
        return self._replace(first_indices=self.first_indices[selection], token_counts=self.token_counts[selection])

    def match_first_token(self, keyword: bytes) -> Mask:
        """Return the mask of the lines whose first token is `keyword`."""
        starts = self.starts[self.first_indices]
        is_match: Mask = self.ends[self.first_indices] - starts == len(keyword)
        for offset, byte in enumerate(keyword):
            is_match &= np.frombuffer(self.text, np.uint8).take(starts + offset, mode="clip") == byte
        return is_match

    def get_token(self, index: int | np.integer[Any]) -> bytes:
        return self.text[self.starts[index] : self.ends[index]]

    def make_error(self, index: int | np.integer[Any], message: str) -> FormatError:
        """Return an error that names the line of the token at `index`."""
        return make_line_error(self.text, self.starts[index], message)

    def validate_lines(self, is_valid: Mask, message: str) -> None:
        """Raise FormatError with `message` for the first line where `is_valid` is false."""
        if not is_valid.all():
            raise self.make_error(self.first_indices[is_valid.argmin()], message)

    def get_column_indices(self, count: int, skip_count: int = 0) -> Indices:
        """Return (lines, count) token indices: `count` tokens of each line, after the first `skip_count`."""
        self.validate_lines(self.token_counts >= skip_count + count, f"is incomplete: {count} values are expected")
        return self.first_indices[:, None] + np.arange(skip_count, skip_count + count)

    def parse_list_sizes(self, indices: Indices, message: str) -> Indices:
        """Parse one token per line, at `indices`, as the length of the list that follows it."""
        starts = self.starts[indices]
        sizes: NDArray[Any] = np.frombuffer(self.text, np.uint8)[starts] - ord("0")
        if not ((self.ends[indices] == starts + 1) & (sizes <= 9)).all():  # the fast path covers single digits
            sizes = self.parse_numbers(indices)
            self.validate_lines((sizes >= 0) & (sizes == sizes.round()), message)
        self.validate_lines(sizes < self.first_indices + self.token_counts - indices, message)
        return sizes.astype(np.intp)

    def parse_numbers(self, indices: Indices) -> Floats:
        """Parse the tokens at ascending `indices` of any shape. An empty token is NaN."""
        flat_indices, values = indices.ravel(), np.empty(indices.size)
        for block in iterate_row_blocks(len(flat_indices)):
            try:
                values[block] = self._parse_json_numbers(flat_indices[block])
            except ValueError, TypeError, RuntimeError:
                values[block] = self._parse_python_numbers(flat_indices[block])
        return values.reshape(indices.shape)

    def restore_large_integers(self, indices: Indices, values: Floats) -> NDArray[Any]:
        """Return `values`, parsed from `indices`, as 64-bit integers if float64 may have rounded them."""
        if not MAX_EXACT_INTEGER <= max(values.max(initial=0), -values.min(initial=0)) <= 2**64:
            return values
        dtype = np.dtype(np.int64 if values.min() < 0 else np.uint64)
        try:
            return np.concatenate(
                [self._parse_json_numbers(indices[block], dtype) for block in iterate_row_blocks(len(indices))]
            )
        except ValueError, TypeError, RuntimeError:  # they are not written as integers
            return values

    def parse_typed_fields(self, indices: Indices, dtype: np.dtype[np.void]) -> dict[str, NDArray[Any]]:
        """Parse (rows, fields) token `indices` into the types of `dtype`, where those hold the values.

        Geometry stays float64 unless it is unsigned, so that no digit of the text is lost.
        """
        fields = make_named_fields(dtype.names or (), self.parse_numbers(indices))
        geometry_names = find_geometry_names(fields)
        for (name, values), field_indices in zip(fields.items(), indices.T, strict=True):
            if name in geometry_names and dtype[name].kind != "u":
                continue
            if dtype[name].kind != "f" and dtype[name].itemsize == 8:
                fields[name] = values = self.restore_large_integers(field_indices, values)
            if dtype[name].kind == "f" or is_exactly_representable(dtype[name], values):
                fields[name] = values.astype(dtype[name])
        return fields

    def _parse_json_numbers(self, indices: Indices, dtype: DTypeLike = np.float64) -> NDArray[Any]:
        """Parse with simdjson, twice as fast as NumPy. Raises unless every token is a JSON number."""
        is_contiguous = indices[-1] - indices[0] < len(indices)
        selection = slice(indices[0], indices[-1] + 1) if is_contiguous else indices
        starts, ends = self.starts[selection], self.ends[selection]
        span = np.frombuffer(self.text[starts[0] : ends[-1]] + b" ", np.uint8).copy()
        if self.decimal_mark != b".":
            if (span == ord(".")).any():
                raise ValueError("both decimal marks")
            span[span == ord(self.decimal_mark)] = ord(".")
        span[ends - starts[0]] = COMMA
        if not is_contiguous:
            span = span[_make_span_mask(starts - starts[0], ends - starts[0] + 1, len(span))]
        document: Any = simdjson.Parser().parse(b"[" + span[:-1].tobytes() + b"]")
        return np.frombuffer(document.as_buffer(of_type=np.dtype(dtype).kind.replace("f", "d")), dtype).reshape(
            len(indices)
        )

    def _parse_python_numbers(self, indices: Indices) -> list[float]:
        # Swapping the marks and masking underscores makes `float` refuse what it would otherwise accept.
        translation = bytes.maketrans(self.decimal_mark + b"._", b"." + self.decimal_mark + b"?")
        values = []
        for start, end in zip(self.starts[indices].tolist(), self.ends[indices].tolist(), strict=True):
            token = self.text[start:end]
            try:
                values.append(parse_number(token.translate(translation) or b"nan"))
            except ValueError:
                raise make_line_error(self.text, start, describe_invalid_number(token)) from None
        return values

    def replace_tokens(
        self, data: bytes, edits: Sequence[TokenEdit], start: int = 0, stop: int | None = None
    ) -> Iterator[bytes]:
        """Yield `data[start:stop]`, the text before normalization, with the finite values of `edits` substituted."""
        if edits:
            indices, values = map(np.concatenate, zip(*edits, strict=True))
            order = np.flatnonzero(np.isfinite(values))
            order = order[indices[order].argsort(kind="stable")]
            for block in iterate_row_blocks(len(order)):
                selection = indices[order[block]]
                starts, ends = self.starts[selection] - start, self.ends[selection] - start
                span = np.frombuffer(data, np.uint8, int(ends[-1]), start).copy()
                span[starts] = 0
                kept = span[~_make_span_mask(starts + 1, ends, len(span))].tobytes()
                template = kept.replace(b"%", b"%%").replace(b"\0", b"%b")
                yield template % tuple(format_numbers(values[order[block]], self.decimal_mark))
                start += len(span)
        yield data[start:stop]


def format_numbers(values: NDArray[Any], decimal_mark: bytes = b".") -> list[bytes]:
    """Format each value as the shortest text that parses back to it."""
    import orjson  # several times as fast as repr, but only writing needs it

    native = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    translation = bytes.maketrans(b".,", (b"." if decimal_mark == b"." else b",") + b" ")
    tokens = orjson.dumps(native, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].translate(translation).split()
    for index in np.flatnonzero(~np.isfinite(native)):
        tokens[index] = b"%f" % native[index]
    return tokens


def format_rows(template: bytes, columns: Sequence[NDArray[Any]]) -> Iterator[bytes]:
    """Yield `template`, which has one %b for each of `columns`, formatted for every row."""
    for rows in iterate_row_blocks(len(columns[0])):
        yield b"".join(map(template.__mod__, zip(*(format_numbers(column[rows]) for column in columns), strict=True)))


def _find_first_tokens(block: NDArray[np.uint8], starts: Indices) -> Indices:
    """Return the indices of the tokens, at offsets `starts` in `block`, that begin a line."""
    is_newline = block == NEWLINE
    is_first = is_newline.take(starts - 1)
    if np.count_nonzero(is_first[1:]) < np.count_nonzero(is_newline[:-1]):  # some lines are indented or blank
        following = starts.searchsorted(np.flatnonzero(is_newline))
        is_first[following[following < len(starts)]] = True
    is_first[:1] = True
    return np.flatnonzero(is_first)


def _make_span_mask(starts: Indices, ends: Indices, length: int) -> Mask:
    """Return a mask of `length` elements that is true within the ascending ranges [starts, ends)."""
    edges = np.empty(2 * len(starts) + 2, np.intp)
    edges[0], edges[1:-1:2], edges[2:-1:2], edges[-1] = 0, starts, ends, length
    inside = np.zeros(len(edges) - 1, bool)
    inside[1::2] = True
    return np.repeat(inside, np.diff(edges))
