"""Detection of geographic coordinates (longitude and latitude)."""

import numpy as np

from pcreg.errors import InputError
from pcreg.formats.scan import Scan

SAMPLE_POINT_COUNT = 10_000
# A degree is about 100 km, so terrain whose height range is 0.3% of its width has this ratio. No Cartesian scan does.
MIN_HEIGHT_TO_WIDTH_RATIO = 300
MIN_HEIGHT_RANGE = 0.1  # meters or feet
MIN_ORIGIN_DISTANCE = 0.5  # degrees from longitude 0, latitude 0, which is open sea


def validate_projected_coordinates(scan: Scan) -> None:
    """Raise InputError if x and y are longitude and latitude, for which a rigid transform is undefined."""
    points, _ = scan.sample_points(SAMPLE_POINT_COUNT)
    min_magnitude, max_magnitude = np.sort(np.abs(points[:, :2]).max(axis=0))
    if min_magnitude > 90 or max_magnitude > 360:
        return
    *widths, height = (high - low for low, high in zip(points.min(0).tolist(), points.max(0).tolist(), strict=True))
    has_mixed_units = min(widths) > 0 and height > max(MIN_HEIGHT_TO_WIDTH_RATIO * max(widths), MIN_HEIGHT_RANGE)
    if scan.content.is_geographic or (has_mixed_units and max_magnitude > MIN_ORIGIN_DISTANCE):
        raise InputError(
            f"{scan.path}: x and y are degrees of longitude and latitude, not lengths; "
            "project the scan first, for example to UTM"
        )
