"""Writing a transformed scan, in its own format or another."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pcreg.arrays import Floats
from pcreg.atomic_files import FileTransaction, validate_output_paths
from pcreg.formats.export import Export
from pcreg.formats.reading import read_scan
from pcreg.formats.registry import check_writable_suffix, get_format
from pcreg.formats.scan import Scan
from pcreg.formats.transform_writer import SAMPLE_POINT_COUNT, TransformWriter
from pcreg.formats.vector_fields import VectorKind, find_vector_fields
from pcreg.validation import FilePath


def write_transformed_scan(
    scan: Scan,
    matrix: Floats,
    path: FilePath,
    *,
    matrix_path: FilePath | None = None,
    reference: Scan | None = None,
    inputs: Iterable[FilePath] = (),
    force: bool = False,
) -> list[str]:
    """Write the whole scan transformed by the 4x4 `matrix`, and `matrix` to `matrix_path` if given: both or neither.

    The output takes the CRS (LAS) or VIEWPOINT (PCD) of `reference`, if one is given. A different file is replaced
    only with `force`; the scan's own, the reference's and `inputs` never are.
    Returns warnings; raises OutputError.
    """
    transform = np.asarray(matrix, np.float64)
    input_paths = [scan.path, *([reference.path] if reference else []), *inputs]
    validate_output_paths([path, *([matrix_path] if matrix_path else [])], input_paths)
    with FileTransaction(force=force) as transaction:
        warnings = stage_transformed_scan(transaction, scan, transform, Path(path), reference)
        if matrix_path:
            stage_matrix(transaction, transform, Path(matrix_path))
    return warnings


def transform_files(
    pairs: Sequence[tuple[Path, Path]],
    matrix: Floats,
    *,
    inputs: Iterable[FilePath] = (),
    columns: str | None = None,
    force: bool = False,
) -> list[list[str]]:
    """Transform each (source, output) of `pairs` in one transaction, one scan at a time. Returns their warnings."""
    for _, path in pairs:
        check_writable_suffix(path)
    validate_output_paths([path for _, path in pairs], [*(source for source, _ in pairs), *inputs])
    with FileTransaction(force=force) as transaction:
        return [
            stage_transformed_scan(transaction, read_scan(source, columns=columns), matrix, path)
            for source, path in pairs
        ]


def stage_matrix(transaction: FileTransaction, transform: Floats, path: Path) -> None:
    with transaction.open(path) as stream:
        stream.writelines(b"%a %a %a %a\n" % tuple(row) for row in transform.tolist())


def stage_transformed_scan(
    transaction: FileTransaction, scan: Scan, transform: Floats, path: Path, reference: Scan | None = None
) -> list[str]:
    """Add the transformed `scan` to `transaction` as `path`, and return the warnings."""
    output_format = check_writable_suffix(path)
    with transaction.open(path) as stream:
        sample, _ = scan.sample_points(SAMPLE_POINT_COUNT)
        writer = TransformWriter(transform, sample, scan.path, path, reference.content.frame if reference else None)
        if scan.content.write_back and get_format(scan.path) is output_format:
            scan.content.write_back(writer, stream)
        else:
            export = Export(scan, writer, as_text=output_format.is_text, finite_only=not output_format.supports_nan)
            output_format.module.write_file(export, stream)
            if dropped := export.list_dropped():
                writer.warnings.append(f"left out in the conversion to {output_format.name}: {', '.join(dropped)}")
        for kind, names in find_vector_fields(scan.content.fields):
            if kind is VectorKind.UNKNOWN:
                writer.warnings.append(f"did not transform {', '.join(names)}: not named as a position or a direction")
    return writer.warnings
