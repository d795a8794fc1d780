"""Coordinate reference systems, as WKT or GeoTIFF keys. pyproj is imported only to interpret or convert one."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from pcreg.options import Unit

if TYPE_CHECKING:
    import pyproj

# GeoTIFF key IDs and values (OGC 19-008r4).
MODEL_TYPE_KEY, GEODETIC_CRS_KEY, PROJECTED_CRS_KEY, VERTICAL_CRS_KEY = 1024, 2048, 3072, 4096
HORIZONTAL_UNIT_KEY, VERTICAL_UNIT_KEY = 3076, 4099
PROJECTED_MODEL, GEOGRAPHIC_MODEL, GEOCENTRIC_MODEL = 1, 2, 3
MAX_EPSG_CODE = 32_766  # 32767 means user-defined
UNITS_BY_EPSG_CODE = {
    9001: Unit.METER,
    9002: Unit.FOOT,
    9003: Unit.US_SURVEY_FOOT,
    9036: Unit.KILOMETER,
    9096: Unit.YARD,
    1025: Unit.MILLIMETER,
    1033: Unit.CENTIMETER,
}
UNIT_TOLERANCE = 5e-7  # relative; the two feet differ by 2e-6
WKT_START = re.compile(r"\s*[A-Z_]+\s*\[")
ROOT_EPSG_CODE = re.compile(r'(?:AUTHORITY|ID)\["EPSG",\s*"?(\d+)"?\]\s*\]\s*$')
UNKNOWN_VERTICAL_CRS = 'VERT_CS["unknown",VERT_DATUM["unknown",2005],UNIT["metre",1],AXIS["Up",UP]]'


class DeclaredUnits(NamedTuple):
    """The length units of a CRS: of x and y, and of z. Each is None if the file does not declare it."""

    horizontal: Unit | None = None
    vertical: Unit | None = None


@dataclass(frozen=True)
class Crs:
    """A CRS as a file stores it. `definition` takes precedence over `geo_keys`."""

    definition: str = ""  # WKT; in E57 also an authority code or a PROJ string
    geo_keys: Mapping[int, int] = field(default_factory=dict)  # the GeoTIFF keys that have an integer value
    las_records: Sequence[Any] = ()  # the original VLRs, which are copied if their encoding suits the output

    @property
    def is_geographic(self) -> bool:
        is_geographic_wkt = "GEOGC" in self.definition and "PROJC" not in self.definition
        return is_geographic_wkt or self.geo_keys.get(MODEL_TYPE_KEY) == GEOGRAPHIC_MODEL

    @cached_property
    def units(self) -> DeclaredUnits:
        if self._parsed is None:
            codes = (self.geo_keys.get(key, 0) for key in (HORIZONTAL_UNIT_KEY, VERTICAL_UNIT_KEY))
            return DeclaredUnits(*map(UNITS_BY_EPSG_CODE.get, codes))
        horizontal_axis, *_ = axes = self._parsed.axis_info
        vertical_axis = next((axis for axis in axes if axis.direction in ("up", "down", "geocentricZ")), None)
        has_horizontal_unit = not self._parsed.is_geographic and horizontal_axis is not vertical_axis
        return DeclaredUnits(
            _find_unit(horizontal_axis.unit_conversion_factor) if has_horizontal_unit else None,
            _find_unit(vertical_axis.unit_conversion_factor) if vertical_axis else None,
        )

    def convert_to_wkt(self) -> str | None:
        """Return the CRS as WKT, version 1 if possible, or None if it cannot be interpreted."""
        import pyproj

        if self._parsed is None:
            return self.definition if WKT_START.match(self.definition) else None
        try:
            return self._parsed.to_wkt("WKT1_GDAL")
        except pyproj.exceptions.CRSError:  # 3D geographic systems and some projections need WKT 2
            return self._parsed.to_wkt()

    def convert_to_geo_keys(self) -> dict[int, int] | None:
        """Return the CRS as GeoTIFF keys, or None unless each of its components has an EPSG code."""
        if self._parsed is None:
            return None
        keys = {}
        for component in self._parsed.sub_crs_list or [self._parsed]:
            code = (component.source_crs or component if component.is_bound else component).to_epsg()
            if code is None or code > MAX_EPSG_CODE:
                return None
            if component.is_vertical:
                keys[VERTICAL_CRS_KEY] = code
            elif component.is_projected:
                keys |= {MODEL_TYPE_KEY: PROJECTED_MODEL, PROJECTED_CRS_KEY: code}
            else:
                model_type = GEOGRAPHIC_MODEL if component.is_geographic else GEOCENTRIC_MODEL
                keys |= {MODEL_TYPE_KEY: model_type, GEODETIC_CRS_KEY: code}
        for code, unit in UNITS_BY_EPSG_CODE.items():
            if unit is self.units.horizontal and PROJECTED_CRS_KEY in keys:
                keys[HORIZONTAL_UNIT_KEY] = code
            if unit is self.units.vertical and VERTICAL_CRS_KEY in keys:
                keys[VERTICAL_UNIT_KEY] = code
        return dict(sorted(keys.items()))

    @cached_property
    def _parsed(self) -> pyproj.CRS | None:
        if not self.definition:
            return _parse_geo_keys(self.geo_keys)
        code = ROOT_EPSG_CODE.search(self.definition)  # some writers store only a name and this code
        return _parse_definition(self.definition) or (_parse_definition(f"EPSG:{code[1]}") if code else None)


class CoordinateFrame(NamedTuple):
    """What a file declares about its coordinates. An aligned scan takes the frame of its reference."""

    crs: Crs | None = None
    viewpoint: str | None = None  # the values of a PCD file's VIEWPOINT, unless it is the identity


def _parse_definition(definition: str) -> pyproj.CRS | None:
    import pyproj

    if not (WKT_START.match(definition) or re.match(r"(?i)\s*(?:\+proj=|[a-z]+:\w)", definition)):
        return None  # PROJ would look up any other text as an approximate name
    try:
        crs = pyproj.CRS(definition)
    except pyproj.exceptions.CRSError:
        return None
    return crs if crs.axis_info else None


def _parse_geo_keys(keys: Mapping[int, int]) -> pyproj.CRS | None:
    import pyproj

    is_projected = PROJECTED_CRS_KEY in keys or keys.get(MODEL_TYPE_KEY) == PROJECTED_MODEL
    horizontal = _parse_definition(f"EPSG:{keys.get(PROJECTED_CRS_KEY if is_projected else GEODETIC_CRS_KEY)}")
    if horizontal is None:
        return None
    if horizontal.is_projected:
        horizontal = _override_unit(horizontal, keys.get(HORIZONTAL_UNIT_KEY, 0))
    vertical = _parse_definition(f"EPSG:{keys.get(VERTICAL_CRS_KEY)}")
    if vertical is None or not vertical.is_vertical:
        vertical = pyproj.CRS(UNKNOWN_VERTICAL_CRS) if keys.get(VERTICAL_UNIT_KEY) in UNITS_BY_EPSG_CODE else None
    if vertical is None or len(horizontal.axis_info) > 2:
        return horizontal
    vertical = _override_unit(vertical, keys.get(VERTICAL_UNIT_KEY, 0))
    return _parse_definition(
        f'COMPOUNDCRS["{horizontal.name} + {vertical.name}",{horizontal.to_wkt()},{vertical.to_wkt()}]'
    )


def _override_unit(crs: pyproj.CRS, unit_code: int) -> pyproj.CRS:
    """Apply a GeoTIFF unit key, which takes precedence over the unit that an EPSG code implies."""
    import pyproj

    unit = UNITS_BY_EPSG_CODE.get(unit_code)
    if unit is None or unit is _find_unit(crs.axis_info[0].unit_conversion_factor):
        return crs
    name = next(entry.name for entry in pyproj.get_units_map("EPSG").values() if entry.code == str(unit_code))
    document = crs.to_json_dict()
    document.pop("id", None)
    for axis in document["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": name, "conversion_factor": unit.meters}
    return pyproj.CRS.from_json_dict(document)


def _find_unit(meters: float) -> Unit | None:
    return next((unit for unit in Unit if math.isclose(unit.meters, meters, rel_tol=UNIT_TOLERANCE)), None)
