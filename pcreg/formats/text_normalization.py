"""Normalizing and masking text without changing byte offsets."""

import codecs
import re

from pcreg.file_errors import FormatError

COMMENT = rb"#(?!(?<=1\.#)[A-Z])[^\r\n]*"  # but not within 1.#INF or 1.#QNAN


def normalize_text(data: bytes) -> bytes:
    """Replace a byte-order mark with spaces and all line endings with LF, preserving byte offsets."""
    if b"\0" in data:
        raise FormatError("is not plain text (it holds zero bytes); if it is UTF-16, save it as UTF-8")
    if data.startswith(codecs.BOM_UTF8):
        data = data.replace(codecs.BOM_UTF8, b"   ", 1)
    return data.replace(b"\r\n", b" \n").replace(b"\r", b"\n") if b"\r" in data else data


def mask_pattern(text: bytes, pattern: bytes) -> bytes:
    """Replace each match of `pattern` with spaces, preserving byte offsets."""
    return re.sub(pattern, lambda match: b" " * len(match[0]), text)
