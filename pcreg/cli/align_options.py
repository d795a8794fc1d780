"""The command-line form of `AlignOptions`, which `pcreg align` and `pcreg batch` share."""

from collections.abc import Callable
from functools import partial
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from pcreg.cli.shared_options import ADVANCED_PANEL, DeviceOption, Seed, Weights
from pcreg.config import AlignOptions
from pcreg.options import MAX_ITERATIONS, MAX_POINT_COUNT, MIN_POINT_COUNT, Lock, Method, Sampling, Unit

PriorOption = partial(typer.Option, rich_help_panel="Priors and constraints")
AdvancedOption = partial(typer.Option, rich_help_panel=ADVANCED_PANEL)

# Field of AlignOptions -> its type and help. `inliers` is absent: the commands derive it from the requested outputs.
OPTION_ANNOTATIONS: dict[str, Any] = {
    "init": Annotated[
        Path | None, PriorOption(metavar="MATRIX", help="A file with the initial 4x4 transform.", readable=False)
    ],
    "lock": Annotated[
        Lock | None,
        PriorOption(help="For leveled scans: allow only rotation about z and translation, or only translation."),
    ],
    "region": Annotated[
        tuple[float, float, float, float, float, float] | None,
        PriorOption(
            metavar="X Y Z X Y Z",
            help="Register only the source points between these minimum and maximum coordinates; transform all.",
        ),
    ],
    "source_unit": Annotated[
        Unit | None, PriorOption(metavar="UNIT", help=f"Give both units if they differ: {', '.join(Unit)}.")
    ],
    "reference_unit": Annotated[
        Unit | None, PriorOption(metavar="UNIT", help="The reference's unit, which is also that of the outputs.")
    ],
    "estimate_scale": Annotated[
        bool, PriorOption("--estimate-scale", help="Estimate a scale factor too, as for photogrammetry.")
    ],
    "method": Annotated[Method, AdvancedOption(help="The hypothesis generator.")],
    "icp": Annotated[bool, AdvancedOption(help="Refine the transform with ICP.")],
    "iterations": Annotated[int, AdvancedOption(min=1, max=MAX_ITERATIONS, help="Number of RPM-Net iterations.")],
    "preprocess": Annotated[
        bool, AdvancedOption(help="Center, scale and downsample the scans, and estimate normals, for rpmnet.")
    ],
    "points": Annotated[
        int, AdvancedOption(min=MIN_POINT_COUNT, max=MAX_POINT_COUNT, help="Initial number of points to match.")
    ],
    "sampling": Annotated[Sampling, AdvancedOption(help="Downsample evenly, or take every k-th point.")],
    "weights": Weights,
    "device": DeviceOption,
    "seed": Seed,
}


def add_align_options[Command: Callable[..., None]](command: Command) -> Command:
    """Replace `**options` in the signature that Typer reads with the options of `AlignOptions` and their defaults."""
    defaults, command_signature = AlignOptions(), signature(command)
    *command_parameters, _ = command_signature.parameters.values()
    align_parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=getattr(defaults, name), annotation=annotation)
        for name, annotation in OPTION_ANNOTATIONS.items()
    ]
    vars(command)["__signature__"] = command_signature.replace(parameters=[*command_parameters, *align_parameters])
    return command
