"""Reading a path or an array into a validated Scan."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pcreg.errors import InputError
from pcreg.file_errors import FormatError, wrap_file_errors
from pcreg.formats.fields import XYZ, find_field_group
from pcreg.formats.npy import make_file_data
from pcreg.formats.registry import FORMATS, Format, get_format
from pcreg.formats.scan import FileData, Scan
from pcreg.validation import FilePath

SIGNATURE_BYTE_COUNT = 512  # enough for every signature
UNSUPPORTED_SIGNATURES = {
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html|head|body)": "is an HTML page: download the scan itself",
    rb"version https://git-lfs": "is a Git LFS pointer, not the scan itself: run `git lfs pull`",
    rb"PK\x03\x04|\x1f\x8b\x08[\0\x08]": "is a compressed archive or a spreadsheet: unpack it, or save it as CSV",
    rb"(?i)\W*(?:n(?:cols|rows)\s+\d|north:\s*\S+\s+south:)": "is a raster grid, not points: export it as XYZ",
}


def read_scan(path: FilePath, *, columns: str | None = None) -> Scan:
    """Read a point cloud or mesh.

    Args:
        path: The file. Its suffix selects the format.
        columns: The names of a text table's columns in order, such as "id,x,y,z". Other formats ignore it.

    Raises:
        InputError: The file cannot be used. The message names it and the cause.
        OptionError: `columns` does not name x, y and z.
    """
    path = Path(path)
    with wrap_file_errors(path, InputError):
        file_format = _detect_format(path)
        options = {"columns": columns} if file_format.is_table else {}
        return _make_validated_scan(path, file_format.module.read_file(path, **options))


def make_scan_from_array(array: ArrayLike, name: str) -> Scan:
    """Wrap (n, 3) or (n, 6) numbers. The last three columns are normals if they have unit length."""
    with wrap_file_errors(name, InputError):
        try:
            table = np.asarray(array)
        except ValueError, TypeError:
            raise FormatError("is not an array of shape (n, 3) or (n, 6)") from None
        if table.ndim != 2 or table.shape[1] not in (3, 6):
            raise FormatError(f"has shape {table.shape}, not (n, 3) or (n, 6)")
        return _make_validated_scan(Path(name), make_file_data(table))


def _detect_format(path: Path) -> Format:
    """Return the format of the suffix of `path`. Raises FormatError if the signature is of another format."""
    if path.exists() and not path.is_file():
        raise FormatError("is a directory, not a file" if path.is_dir() else "is not a regular file")
    with path.open("rb") as stream:
        header_bytes = stream.read(SIGNATURE_BYTE_COUNT)
    if not header_bytes:
        raise FormatError("is empty")
    for pattern, message in UNSUPPORTED_SIGNATURES.items():
        if re.match(pattern, header_bytes):
            raise FormatError(message)
    suffix_format = get_format(path)
    if suffix_format and suffix_format.signature and re.match(suffix_format.signature, header_bytes):
        return suffix_format
    for suffix, entry in FORMATS.items():
        if entry.signature and re.match(entry.signature, header_bytes):
            raise FormatError(f"holds {entry.name} data: rename it to end in {suffix}")
    if suffix_format is None:
        raise FormatError(f"has an unknown suffix; pcreg reads {', '.join(FORMATS)}")
    return suffix_format


def _make_validated_scan(path: Path, content: FileData) -> Scan:
    if not find_field_group(content.fields, XYZ):
        raise FormatError("has no fields named x, y and z")
    scan = Scan(path, content)
    if not scan.count:
        raise FormatError("holds no finite points" if len(scan.finite) else "holds no points")
    content.polygons.validate_indices(len(scan.finite))
    return scan
