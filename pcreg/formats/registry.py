"""The table of formats."""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from pcreg.errors import OutputError
from pcreg.formats.scan import Scan
from pcreg.validation import FilePath


class Format(NamedTuple):
    """The module has `read_file(path) -> FileData` and, if `is_writable`, `write_file(export, stream)`."""

    name: str
    module_name: str
    is_writable: bool = False
    is_text: bool = False  # whether `write_file` writes text
    supports_nan: bool = False
    signature: bytes | None = None  # a pattern that matches the start of no other format

    @property
    def is_table(self) -> bool:
        """Whether `read_file` also takes `columns`."""
        return self.module_name == "table"

    @property
    def module(self) -> ModuleType:
        return import_module(f"pcreg.formats.{self.module_name}")


_OBJ_SIGNATURE = rb"(?:(?:#.*|(?:mtllib|o|g) .*|\r?)\n)*vn? +-?\d"
_LAS = Format("LAS", "las", is_writable=True, signature=rb"LASF")
FORMATS = {
    ".ply": Format("PLY", "ply", is_writable=True, supports_nan=True, signature=rb"ply\s+(?:format|comment) "),
    ".obj": Format("OBJ", "obj", is_writable=True, is_text=True, signature=_OBJ_SIGNATURE),
    ".stl": Format("STL", "stl", is_writable=True, signature=rb"solid[^\n\0]*\s+facet normal"),
    ".off": Format("OFF", "off", is_writable=True, is_text=True, signature=rb"[CN]{0,2}OFF\s*\d"),
    ".pcd": Format("PCD", "pcd", is_writable=True, supports_nan=True, signature=rb"(?:#.*\n)*VERSION .*\nFIELDS "),
    ".las": _LAS,
    ".laz": _LAS,
    **{
        f".{name.lower()}": Format(name, "table", is_writable=True, is_text=True, supports_nan=True)
        for name in ("XYZ", "XYZN", "XYZRGB", "ASC", "CSV", "TSV", "TXT")
    },
    ".pts": Format("PTS", "table", is_writable=True, is_text=True),
    ".ptx": Format("PTX", "ptx", signature=rb"(?:\d+\s*\n){2}(?:(?:\S+ +){2}\S+\s*\n){4}(?:\S+ +){3}\S"),
    ".e57": Format("E57", "e57", signature=rb"ASTM-E57"),
    ".glb": Format("GLB", "glb", signature=rb"glTF"),
    ".npy": Format("NPY", "npy", signature=rb"\x93NUMPY"),
    ".bin": Format("KITTI", "kitti"),
}
DEFAULT_SUFFIX = ".ply"


def get_format(path: FilePath) -> Format | None:
    return FORMATS.get(Path(path).suffix.lower())


def get_output_suffix(source: Scan | Path) -> str:
    """Return the suffix for a transformed copy of `source`: its own, or .ply if its format is read-only."""
    path = source.path if isinstance(source, Scan) else source
    file_format = get_format(path)
    return path.suffix if file_format and file_format.is_writable else DEFAULT_SUFFIX


def check_writable_suffix(path: FilePath) -> Format:
    """Return the format of the suffix of `path`. Raises OutputError if it is not writable."""
    file_format = get_format(path)
    if file_format is None or not file_format.is_writable:
        suffixes = ", ".join(suffix for suffix, entry in FORMATS.items() if entry.is_writable)
        raise OutputError(f"{path}: the name of an output must end in one of {suffixes}")
    return file_format
