"""Optional dependencies."""

from importlib import import_module

from pcreg.errors import MissingExtraError

EXTRA_MODULES = {"torch": ("torch", "safetensors", "onnx", "embreex"), "open3d": ("open3d",), "dask": ("distributed",)}
OPEN3D_LIBRARIES = "libusb-1.0-0 libgl1 libegl1"


def require_extra(extra: str, purpose: str) -> None:
    """Raise MissingExtraError with installation instructions unless all modules of `extra` can be imported."""
    try:
        for module in EXTRA_MODULES[extra]:
            import_module(module)
    except ModuleNotFoundError as error:
        hint = f'in pcreg\'s source directory, run: pip install ".[{extra}]"'
        raise MissingExtraError(f"{purpose} needs the {extra} extra; {hint}") from error
    except ImportError as error:
        hint = f"; on Debian or Ubuntu, run: apt-get install {OPEN3D_LIBRARIES}" if extra == "open3d" else ""
        raise MissingExtraError(f"{purpose} needs {extra}, which does not load ({error}){hint}") from error
