"""pcreg apply"""

from pathlib import Path
from typing import Annotated

import typer

from pcreg.cli.shared_options import Columns, Force
from pcreg.cli.terminal import print_message, print_warning


def apply(
    matrix: Annotated[Path, typer.Argument(help="A 4x4 or 3x4 matrix: pcreg's text or JSON, or CloudCompare's text.")],
    files: Annotated[list[Path], typer.Argument(help="The point clouds or meshes to transform.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A directory, or for one file its new name; another suffix converts.",
            show_default="NAME_moved.SUFFIX in the current directory",
        ),
    ] = None,
    inverse: Annotated[bool, typer.Option("--inverse", help="Apply the inverse of the matrix.")] = False,
    columns: Columns = None,
    force: Force = False,
) -> None:
    """Transform files by a saved matrix, such as a full scan after aligning a crop of it.

    Example: pcreg apply part_to_site.transform.txt full_scan.laz
    """
    import numpy as np

    from pcreg.formats import get_output_suffix, read_matrix, transform_files
    from pcreg.geometry.transforms import RIGID_TOLERANCE, get_scale_factor

    if output is None or output.is_dir():
        output_paths = [(output or Path()) / f"{file.stem}_moved{get_output_suffix(file)}" for file in files]
    elif len(files) == 1:
        output_paths = [output]
    else:
        raise typer.BadParameter("with several files, it must be a directory that exists", param_hint="--output")
    transform = read_matrix(matrix, allow_scale=True)
    transform = np.linalg.inv(transform) if inverse else transform
    warnings_by_file = transform_files(
        list(zip(files, output_paths, strict=True)), transform, inputs=[matrix], columns=columns, force=force
    )
    if abs((scale := get_scale_factor(transform)) - 1) > RIGID_TOLERANCE:
        print_message(f"scaled by {scale:.6g}")
    for path, warnings in zip(output_paths, warnings_by_file, strict=True):
        print_message(f"wrote {path}")
        for warning in warnings:
            print_warning(f"{path}: {warning}")
