"""Reading scans and writing them transformed. A format's module is imported on first use."""

from pcreg.atomic_files import validate_output_paths
from pcreg.formats.geographic import validate_projected_coordinates
from pcreg.formats.matrices import read_matrix
from pcreg.formats.reading import make_scan_from_array, read_scan
from pcreg.formats.registry import check_writable_suffix, get_output_suffix
from pcreg.formats.scan import Scan
from pcreg.formats.writing import transform_files, write_transformed_scan

__all__ = [
    "Scan",
    "check_writable_suffix",
    "get_output_suffix",
    "make_scan_from_array",
    "read_matrix",
    "read_scan",
    "transform_files",
    "validate_output_paths",
    "validate_projected_coordinates",
    "write_transformed_scan",
]
