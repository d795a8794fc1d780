"""NumPy arrays, in memory or in an NPY file."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcreg.file_errors import FormatError, wrap_library_errors
from pcreg.formats.fields import Records, infer_column_names, make_named_fields
from pcreg.formats.scan import FileData

MAX_COLUMN_COUNT = 64  # a wider array is an image, or is transposed
NUMERIC_KINDS = "fiu"


def read_file(path: Path) -> FileData:
    with wrap_library_errors("an NPY file of numbers"):
        # Mapping checks the header's shape against the file's size first, and never unpickles.
        array = np.array(np.lib.format.open_memmap(path, mode="r"))
    if array.dtype.names:
        return _read_records(array.ravel())
    if array.ndim not in (2, 3) or not 3 <= array.shape[-1] <= MAX_COLUMN_COUNT:
        raise FormatError(f"has shape {array.shape}; each row must be a point, with 3 to {MAX_COLUMN_COUNT} columns")
    return make_file_data(array.reshape(-1, array.shape[-1]))


def _read_records(records: Records) -> FileData:
    """The elements of a short array field are named "name 0", "name 1" and so on."""
    fields, extra_elements = {}, []
    for name in records.dtype.names or ():
        column = records[name]
        if column.dtype.kind in NUMERIC_KINDS and column.ndim == 1:
            fields[name] = column
        elif column.dtype.kind in NUMERIC_KINDS and column.ndim == 2 and column.shape[1] <= MAX_COLUMN_COUNT:
            fields |= make_named_fields([f"{name} {index}" for index in range(column.shape[1])], column)
        else:
            extra_elements.append(name)
    return FileData(fields, extra_elements=extra_elements)


def make_file_data(table: NDArray[Any]) -> FileData:
    if table.dtype.kind not in NUMERIC_KINDS:
        raise FormatError(f"holds {table.dtype.name} values, not real numbers")
    return FileData(make_named_fields(infer_column_names(list(table.T)), table))
