"""The `pcreg train` commands."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from pcreg.cli.progress import show_progress_bar
from pcreg.cli.shared_options import Seed, Weights
from pcreg.cli.terminal import print_message
from pcreg.errors import OutputError
from pcreg.extras import require_extra
from pcreg.options import Device, Preset
from pcreg.progress import ProgressEvent

train = typer.Typer(no_args_is_help=True, help="Train a network, on simulated scans or on your own shapes.")

OutputDirectory = Annotated[Path, typer.Option("--output", "-o", help="Output directory of the run.", file_okay=False)]
Minutes = Annotated[float, typer.Option(min=0.001, help="Total training time, including earlier runs.")]
Scenes = Annotated[int, typer.Option(min=8, help="Number of scenes to simulate before training.")]
PresetOption = Annotated[Preset, typer.Option(help="Architecture and optimizer: pcreg's or the paper's.")]
Start = Annotated[Path | None, typer.Option(help="A .safetensors or .pth checkpoint with the initial weights.")]
TrainingDevice = Annotated[Device, typer.Option(help="auto uses a GPU if one is available.")]
Meshes = Annotated[Path | None, typer.Option(help="Directory of meshes to scan in addition to procedural shapes.")]


@train.command("graphite")
def run_graphite_training(
    output_directory: OutputDirectory = Path("runs/graphite"),
    minutes: Minutes = 60,
    scenes: Scenes = 2400,
    meshes: Meshes = None,
    preset: PresetOption = Preset.OURS,
    extended_scenes: Annotated[
        bool, typer.Option(help="Add vegetation, aerial terrain, industrial yards and cross-sensor scans.")
    ] = False,
    corners: Annotated[bool, typer.Option(help="Pretrain on synthetic corners.")] = True,
    start: Start = None,
    device: TrainingDevice = Device.AUTO,
    seed: Seed = 0,
) -> None:
    """Train Graphite. Run the same command again to resume."""
    require_extra("torch", "training")
    from pcreg.training.graphite_run import train_graphite

    events = train_graphite(
        output_directory,
        minutes=minutes,
        scene_count=scenes,
        mesh_directory=meshes,
        preset=preset,
        use_extended_scenes=extended_scenes,
        pretrain=corners,
        initial_checkpoint=start,
        device=device,
        seed=seed,
    )
    show_training_progress(events, output_directory)
    print_message(f"Use it with: pcreg align SOURCE REFERENCE --weights {output_directory / 'graphite.onnx'}")


@train.command("rpmnet")
def run_rpmnet_training(
    output_directory: OutputDirectory = Path("runs/rpmnet"),
    data: Annotated[
        Path | None,
        typer.Option(help="ModelNet40, or a directory of meshes or clouds to add to the procedural shapes."),
    ] = None,
    minutes: Minutes = 60,
    scenes: Scenes = 2400,
    preset: PresetOption = Preset.OURS,
    start: Start = None,
    rate: Annotated[
        float, typer.Option(min=0.001, max=10, help="Learning rate multiplier. Lower it for fine-tuning.")
    ] = 1.0,
    device: TrainingDevice = Device.AUTO,
    seed: Seed = 0,
) -> None:
    """Train RPM-Net. Run the same command again to resume."""
    require_extra("torch", "training")
    from pcreg.training.rpmnet_run import train_rpmnet

    events = train_rpmnet(
        output_directory,
        minutes=minutes,
        scene_count=scenes,
        data_path=data,
        preset=preset,
        initial_checkpoint=start,
        learning_rate_factor=rate,
        device=device,
        seed=seed,
    )
    show_training_progress(events, output_directory)
    print_message(
        f"Use it with: pcreg align SOURCE REFERENCE --method rpmnet --weights {output_directory / 'rpmnet.onnx'}"
    )


@train.command("verifier")
def run_verifier_training(
    output_directory: OutputDirectory = Path("runs/verifier"),
    scenes: Annotated[int, typer.Option(min=1, help="Number of scenes to simulate and register.")] = 600,
    meshes: Meshes = None,
    weights: Weights = None,
    seed: Seed = 0,
) -> None:
    """Train the hypothesis verifier, after a change to Graphite or to the verification features. Resumable."""
    require_extra("torch", "training")
    from pcreg.training.verifier_run import train_verifier

    show_training_progress(train_verifier(output_directory, scenes, meshes, weights or [], seed), output_directory)
    print_message(f"To use it, copy {output_directory / 'verifier.npz'} into pcreg's weights directory.")


@train.command("selector")
def run_selector_training(
    output_directory: OutputDirectory = Path("runs/selector"),
    scenes: Annotated[int, typer.Option(min=1, help="Number of scenes to simulate.")] = 100,
    steps: Annotated[int, typer.Option(min=1, help="Number of training steps, each on one scene.")] = 2400,
    meshes: Meshes = None,
    weights: Weights = None,
    seed: Seed = 0,
) -> None:
    """Train the keypoint selector. A second run with the same options reuses the simulated scenes."""
    require_extra("torch", "training")
    from pcreg.training.selector_run import train_selector

    show_training_progress(
        train_selector(output_directory, scenes, steps, meshes, weights or [], seed), output_directory
    )
    print_message(f"To use it, copy {output_directory / 'selector.npz'} into pcreg's weights directory.")


def show_training_progress(events: Iterable[ProgressEvent], output_directory: Path) -> None:
    with show_progress_bar(logged=True) as show_progress:
        try:
            for event in events:
                show_progress(event)
        except OSError as error:
            raise OutputError(f"{error.filename or output_directory}: {error.strerror}") from error
