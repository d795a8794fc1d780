"""Valid or common variants of the formats, as particular programs write them."""

import struct

import lzf
import numpy as np
import pytest
from format_samples import (
    COLORS,
    NORMALS,
    POINTS,
    TRANSFORM,
    TRIANGLES,
    UTM_FROM_SCAN,
    encode_pcd_text,
    encode_ply,
    format_lines,
    make_file,
    transform_file,
)
from numpy.testing import assert_allclose, assert_array_equal

from pcreg import InputError
from pcreg.formats import read_scan
from pcreg.geometry.transforms import rotate_vectors, transform_points

ROWS = format_lines("{} {} {}\n", POINTS)
PLY_HEADER = (
    "ply\nformat ascii 1.0\nelement vertex {}\nproperty float x\nproperty float y\nproperty float z\nend_header\n"
)
TEXT_ENCODERS = {
    "a.obj": lambda rows: "".join(f"v {row} # comment\n" for row in rows.splitlines()),
    "a.off": lambda rows: f"OFF\n13 0 0\n{rows}",
    "a.ply": lambda rows: PLY_HEADER.format(13) + rows,
    "a.pcd": lambda rows: encode_pcd_text("x y z", "4 4 4", "F F F", rows),
    "a.csv": lambda rows: rows.replace(" ", ","),
}


@pytest.mark.parametrize("row", ["-nan(ind) nan(snan) -nan", "1.#QNAN0 -1.#IND00 1.#QO", "1.#INF -1.#INF00e+000 1.#J"])
@pytest.mark.parametrize("name", TEXT_ENCODERS)
def test_microsoft_non_finite_values_are_read_and_kept(tmp_path, name, row):
    path = make_file(tmp_path, name, TEXT_ENCODERS[name](f"{row}\n{ROWS}"))
    scan = read_scan(path)
    assert_array_equal(scan.points, POINTS)
    assert not any(np.isfinite(scan.content.fields[axis][0]) for axis in "xyz")
    assert row in transform_file(path)[0].read_text().replace(",", " ")


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd_field_with_count_zero_is_skipped(tmp_path, encoding):
    text = encode_pcd_text("x y z _", "4 4 4 1", "F F F U", ROWS, "1 1 1 0").encode()
    header, values = text.partition(b"DATA")[0] + f"DATA {encoding}\n".encode(), POINTS.astype("<f4")
    compressed = lzf.compress(values.T.tobytes(), 1000)
    body = {
        "ascii": ROWS.encode(),
        "binary": values.tobytes(),
        "binary_compressed": struct.pack("<II", len(compressed), values.nbytes) + compressed,
    }[encoding]
    output, _ = transform_file(make_file(tmp_path, "a.pcd", header + body), UTM_FROM_SCAN)
    assert_allclose(read_scan(output).points, transform_points(UTM_FROM_SCAN, POINTS), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "separators", [("\n", "\n"), ("\n", "\n\n"), (" ", " ")], ids=["RealSense", "blank", "one line"]
)
def test_ply_rows_may_span_or_share_lines(tmp_path, separators):
    within, between = separators
    header = encode_ply(TRIANGLES, text=True).partition(b"end_header\n")[0].decode() + "end_header\n"
    vertices = format_lines(within.join(["{} {} {}"] * 3) + " 0" + between, POINTS, NORMALS, COLORS)
    text = header + vertices + format_lines("3 {} {} {} 7" + between, TRIANGLES)
    output, _ = transform_file(make_file(tmp_path, "a.ply", text))
    scan = read_scan(output)
    assert_allclose(scan.points, transform_points(TRANSFORM, POINTS), atol=1e-7)
    assert_allclose(scan.normals, rotate_vectors(TRANSFORM, NORMALS), atol=1e-7)
    assert_array_equal(scan.triangles, TRIANGLES)
    assert output.read_text().count("\n") == text.count("\n")
    with pytest.raises(InputError):
        read_scan(make_file(tmp_path, "b.ply", text[:-8]))
