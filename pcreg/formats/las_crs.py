"""The CRS records of a LAS header."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import laspy
from laspy.vlrs.known import GeoKeyDirectoryVlr, GeoKeyEntryStruct, WktCoordinateSystemVlr

from pcreg.formats.crs import Crs
from pcreg.formats.transform_writer import TransformWriter

PROJECTION_USER_ID, LIBLAS_USER_ID = "LASF_Projection", "liblas"
WKT_RECORD_ID, GEOTIFF_RECORD_IDS = 2112, (34735, 34736, 34737)
MIN_WKT_MINOR_VERSION, MIN_WKT_ONLY_POINT_FORMAT = 4, 6


def read_crs(header: Any) -> Crs | None:
    records = [record for record in [*header.vlrs, *(header.evlrs or ())] if _is_crs_record(record)]
    definitions = [
        record.record_data_bytes().decode(errors="replace").strip("\0 \n'")
        for record in records
        if record.record_id == WKT_RECORD_ID
    ]
    definition = next(filter(None, definitions), "")
    geo_keys = {
        key.id: key.value_offset
        for record in records
        for key in getattr(record, "geo_keys", ())
        if key.id and key.tiff_tag_location == 0
    }
    return Crs(definition, geo_keys, records) if definition or geo_keys else None


def remove_records(header: Any, predicate: Callable[[Any], bool]) -> list[Any]:
    """Remove and return the VLRs and EVLRs of `header` that satisfy `predicate`."""
    removed: list[Any] = []
    for records in (header.vlrs, header.evlrs or []):
        removed += filter(predicate, records)
        records[:] = [record for record in records if not predicate(record)]
    return removed


def write_crs(header: Any, source_crs: Crs | None, writer: TransformWriter) -> None:
    """Give `header` the reference's CRS, or without a reference `source_crs`, and add a warning that says which."""
    if writer.reference_frame is None:
        _keep_source_crs(header, source_crs, writer)
    else:
        _take_reference_crs(header, source_crs, writer.reference_frame.crs, writer)
    if _requires_wkt(header) and ((crs := read_crs(header)) is None or crs.definition):
        header.global_encoding.wkt = True


def _keep_source_crs(header: Any, crs: Crs | None, writer: TransformWriter) -> None:
    if crs is None:
        return
    if not (read_crs(header) and _has_required_records(header, crs)):
        _encode_crs(header, crs, writer)
    if read_crs(header):
        writer.warnings.append("kept the file's own CRS; change it if the matrix leads into another")
    else:
        writer.warnings.append("dropped the CRS, which is not WKT or a known EPSG code")


def _take_reference_crs(header: Any, source_crs: Crs | None, crs: Crs | None, writer: TransformWriter) -> None:
    remove_records(header, _is_crs_record)
    if crs:
        _encode_crs(header, crs, writer)
        is_encoded = read_crs(header) is not None
        writer.warnings.append(
            "took the reference's CRS" if is_encoded else "has no CRS: the reference's cannot be converted to WKT"
        )
    elif source_crs:
        writer.warnings.append("removed the CRS, since the reference has none")


def _requires_wkt(header: Any) -> bool:
    return bool(header.point_format.id >= MIN_WKT_ONLY_POINT_FORMAT)


def _allows_wkt(header: Any) -> bool:
    return bool(header.version.minor >= MIN_WKT_MINOR_VERSION)


def _has_wkt_record(crs: Crs) -> bool:
    """Whether `crs` has the standard WKT record, not only the one that libLAS writes under its own user ID."""
    record_keys = {(record.user_id, record.record_id) for record in crs.las_records}
    return bool(crs.definition) and (PROJECTION_USER_ID, WKT_RECORD_ID) in record_keys


def _has_required_records(header: Any, crs: Crs) -> bool:
    """Whether the original records of `crs` are in an encoding that the version and point format of `header` allow."""
    return bool((_has_wkt_record(crs) and _allows_wkt(header)) or (crs.geo_keys and not _requires_wkt(header)))


def _encode_crs(header: Any, crs: Crs, writer: TransformWriter) -> None:
    """Store `crs` in the encoding that the version and point format require. If that fails, `header` is unchanged."""
    is_wkt = _requires_wkt(header) or (_allows_wkt(header) and bool(crs.definition))
    if _has_required_records(header, crs):
        is_wkt = is_wkt and _has_wkt_record(crs)
        records = [
            deepcopy(record) for record in crs.las_records if not (is_wkt and record.record_id in GEOTIFF_RECORD_IDS)
        ]
    elif not is_wkt and (geo_keys := crs.convert_to_geo_keys()):
        records = [_make_geo_key_record(geo_keys)]
    elif wkt := crs.convert_to_wkt():
        records, is_wkt = [WktCoordinateSystemVlr(wkt)], True
    else:
        return
    if is_wkt and not _allows_wkt(header):
        header.version = laspy.header.Version(1, MIN_WKT_MINOR_VERSION)
        writer.warnings.append(f"written as LAS {header.version}: the CRS has no EPSG code, so it needs WKT")
    remove_records(header, _is_crs_record)
    header.vlrs.extend(records)
    header.global_encoding.wkt = is_wkt


def _is_crs_record(record: Any) -> bool:
    return record.user_id in (PROJECTION_USER_ID, LIBLAS_USER_ID)


def _make_geo_key_record(geo_keys: dict[int, int]) -> Any:
    record = GeoKeyDirectoryVlr()
    record.geo_keys = [
        GeoKeyEntryStruct(id=key, tiff_tag_location=0, count=1, value_offset=value) for key, value in geo_keys.items()
    ]
    record.geo_keys_header.number_of_keys = len(geo_keys)
    return record
