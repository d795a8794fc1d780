"""The command line: the only part of pcreg that prints or exits."""

import sys
from typing import Annotated

import typer

import pcreg
from pcreg.cli.align import align
from pcreg.cli.apply import apply
from pcreg.cli.batch import batch
from pcreg.cli.benchmark import benchmark
from pcreg.cli.info import info
from pcreg.cli.keypoints import keypoints
from pcreg.cli.terminal import print_warning
from pcreg.cli.train import train
from pcreg.errors import OptionError, PcregError, is_out_of_memory
from pcreg.termination import unwind_on_termination

INPUT_ERROR_CODE, USAGE_ERROR_CODE, INTERRUPT_CODE = 1, 2, 130
# These hold worker processes or a partial download. The others keep SIGTERM's default action outside a FileTransaction,
# because a Python handler cannot interrupt native code such as the viewer's event loop.
RESOURCE_HOLDING_COMMANDS = ("batch", "benchmark")

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (align, apply, batch, info, keypoints):
    app.command()(command)
app.add_typer(benchmark, name="benchmark")
app.add_typer(train, name="train")


def print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"pcreg {pcreg.__version__}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version and exit.", callback=print_version, is_eager=True)
    ] = False,
) -> None:
    """Align two 3D scans in any unit and any pose, with no settings."""
    if context.invoked_subcommand in RESOURCE_HOLDING_COMMANDS:
        context.with_resource(unwind_on_termination(reraise=False))


def main() -> None:
    try:
        app()
    except PcregError as error:
        print_warning(f"pcreg: {error}")
        sys.exit(USAGE_ERROR_CODE if isinstance(error, OptionError) else INPUT_ERROR_CODE)
    except Exception as error:
        if is_out_of_memory(error):
            print_warning("pcreg: out of memory; free some memory, or use smaller scans")
        elif isinstance(error, OSError) and error.filename:
            print_warning(f"pcreg: {error.filename}: {error.strerror}")
        else:
            raise
        sys.exit(INPUT_ERROR_CODE)
    except SystemExit as exit_request:
        if exit_request.code == INTERRUPT_CODE:  # Typer turns Ctrl-C into this exit code, and prints no message.
            print_warning("pcreg: interrupted")
        raise
