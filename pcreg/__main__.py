"""The entry point of the `pcreg` command and of `python -m pcreg`."""

import gc
import sys

GC_THRESHOLD = 300_000  # allocations between garbage collections: more than the imports cause


def main() -> None:
    """Run the CLI without garbage collection during imports and at exit, which would take a sixth of a short run."""
    gc.set_threshold(GC_THRESHOLD)
    from pcreg import cli

    try:
        cli.main()
    finally:
        if "torch" not in sys.modules:  # its extension modules would report frozen objects as leaks
            gc.freeze()


if __name__ == "__main__":
    main()
