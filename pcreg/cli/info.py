"""pcreg info"""

from pathlib import Path
from typing import Annotated

import typer

from pcreg.cli.shared_options import Columns
from pcreg.cli.terminal import print_message, print_rows


def info(file: Annotated[Path, typer.Argument(help="A point cloud or mesh.")], columns: Columns = None) -> None:
    """Show a file's points, faces, fields, bounds and spacing.

    Example: pcreg info scan.ply
    """
    import numpy as np

    from pcreg.formats import read_scan
    from pcreg.geometry.kdtree import compute_point_spacing

    scan = read_scan(file, columns=columns)
    content, (low, high) = scan.content, scan.bounds
    non_finite_count, face_count = len(scan.finite) - scan.count, len(content.polygons.sizes)
    extra_elements = list(content.extra_elements)
    if content.frame.crs:
        extra_elements.append("CRS")
    if content.frame.viewpoint:
        extra_elements.append(f"VIEWPOINT {content.frame.viewpoint}")
    rows = [
        ("points", f"{scan.count:,}" + (f" (and {non_finite_count:,} not finite)" if non_finite_count else "")),
        (
            "faces",
            f"{face_count:,}" + (f" ({len(scan.triangles):,} triangles)" if face_count != len(scan.triangles) else ""),
        ),
        ("fields", ", ".join(content.fields)),
        *([("also holds", ", ".join(extra_elements))] if extra_elements else []),
        ("minimum", " ".join(f"{value:.10g}" for value in low)),
        ("maximum", " ".join(f"{value:.10g}" for value in high)),
        ("size", " ".join(f"{value:.6g}" for value in high - low)),
        ("spacing", f"{compute_point_spacing(np.subtract(scan.points, low)):.4g}"),
    ]
    print_message(str(file), "bold")
    print_rows(rows)
