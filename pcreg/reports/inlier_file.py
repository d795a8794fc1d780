"""RPM-Net's inlier weights as a PLY file."""

from typing import BinaryIO

import numpy as np

from pcreg.arrays import Floats
from pcreg.formats.fields import COLOR, XYZ, make_named_fields
from pcreg.formats.ply import write_fields
from pcreg.geometry.transforms import transform_points
from pcreg.registration.result import Inliers
from pcreg.reports.inlier_views import WEIGHT_COLORMAP


def write_inliers(inliers: Inliers, reference_from_source: Floats, stream: BinaryIO) -> None:
    """Write the transformed source points and then the reference points, colored by the last iteration's weights."""
    points = np.r_[transform_points(reference_from_source, inliers.source_points), inliers.reference_points]
    weights = np.c_[inliers.source_weights, inliers.reference_weights]
    colors = (255 * WEIGHT_COLORMAP.map_values(weights[-1])).round().astype(np.uint8)
    fields = make_named_fields(XYZ, points) | make_named_fields(COLOR, colors)
    fields["is_reference"] = (np.arange(len(points)) >= len(inliers.source_points)).astype(np.uint8)
    fields["weight"] = weights[-1]
    write_fields(fields | {f"weight_{number}": row for number, row in enumerate(weights, 1)}, stream)
