"""Splitting the rows of a text table into cells."""

import re

import numpy as np

from pcreg.formats.table_header import COMMENT_PREFIX
from pcreg.formats.table_layout import Layout
from pcreg.formats.text_normalization import mask_pattern
from pcreg.formats.tokens import NEWLINE, TokenTable

QUOTED_COMMA = b";"  # replaces a comma inside quotes if the delimiter is also a comma


def split_cells(text: bytes, layout: Layout) -> TokenTable:
    """Tokenize the data rows into cells, without surrounding spaces and quotes. Comments and empty rows are skipped."""
    if any(text.find(marker, layout.start) >= 0 for marker in (b"#", b"//", b"%")):
        text = mask_pattern(text, b"(?m)^" + COMMENT_PREFIX + rb"[^\n]*")
    if text.find(b'"', layout.start) >= 0:
        text = text[: layout.start] + _mask_quoted_cells(text[layout.start :], layout.delimiter)
    if layout.delimiter is None:
        return TokenTable.split(text, layout.start)
    tokens = TokenTable.split(text.replace(layout.delimiter, b" "), layout.start)
    characters = np.frombuffer(text + b"\n", np.uint8)[layout.start :]
    cell_ends = np.flatnonzero((characters == ord(layout.delimiter)) | (characters == NEWLINE))
    line_ends = np.flatnonzero(characters[cell_ends] == NEWLINE) + 1
    cell_ends += layout.start
    token_ends = tokens.starts.searchsorted(cell_ends)
    cell_token_counts = np.diff(token_ends, prepend=0)
    is_filled = cell_token_counts > 0
    starts, ends = cell_ends.copy(), cell_ends
    starts[is_filled] = tokens.starts[(token_ends - cell_token_counts)[is_filled]]
    ends[is_filled] = tokens.ends[token_ends[is_filled] - 1]
    token_counts = np.diff(line_ends, prepend=0)
    rows = TokenTable(text, starts, ends, line_ends - token_counts, token_counts)
    return rows.select_lines(np.diff(token_ends[line_ends - 1], prepend=0) > 0)


def _mask_quoted_cells(text: bytes, delimiter: bytes | None) -> bytes:
    """Replace quotes with spaces, and mask the separators and newlines between them."""
    separators = delimiter or b" \t"
    masks = bytes.maketrans(separators + b"\n", (QUOTED_COMMA if delimiter == b"," else b"_") * len(separators) + b"_")
    boundary = re.escape(separators) + rb"\n"
    quoted = rb'(?<![^ %b])"((?:[^"]++|"")*+)"(?![^ %b])' % (boundary, boundary)
    return re.sub(quoted, lambda match: b" %b " % match[1].translate(masks), text)
