"""Option declarations that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from pcreg.options import Device

ADVANCED_PANEL, INSPECTION_PANEL = "Advanced", "Reports and inspection"
EXIT_CODES = {"aligned": 0, "ambiguous": 3, "failed": 4, "error": 1}  # from the best verdict to the worst

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Force = Annotated[bool, typer.Option("--force", help="Replace outputs that exist and differ. Inputs never are.")]
Columns = Annotated[
    str | None,
    typer.Option(metavar="NAMES", help="The columns of a text table, in order, such as id,x,y,z."),
]
SourceColumns = Annotated[
    str | None, typer.Option(metavar="NAMES", help="--columns for the source only.", rich_help_panel=ADVANCED_PANEL)
]
ReferenceColumns = Annotated[
    str | None, typer.Option(metavar="NAMES", help="--columns for the reference only.", rich_help_panel=ADVANCED_PANEL)
]
Weights = Annotated[
    list[Path] | None,
    typer.Option(help="A checkpoint to replace the bundled one; one per network.", rich_help_panel=ADVANCED_PANEL),
]
DeviceOption = Annotated[Device, typer.Option(help="Where the networks run.", rich_help_panel=ADVANCED_PANEL)]
Seed = Annotated[int, typer.Option(min=0, help="Seed of all random choices.", rich_help_panel=ADVANCED_PANEL)]

ReportPath = Annotated[
    Path | None, typer.Option(help="An .html page with 3D views, or a .png image.", rich_help_panel=INSPECTION_PANEL)
]
Show = Annotated[
    bool, typer.Option("--show", help="Open the result in Open3D's viewer.", rich_help_panel=INSPECTION_PANEL)
]
Tolerance = Annotated[
    float | None,
    typer.Option(
        help="Report the fraction of points within this distance, in the reference's unit.",
        rich_help_panel=INSPECTION_PANEL,
    ),
]
