"""Matrix files as people and programs save them."""

import json

import numpy as np
import pytest
from format_samples import TRANSFORM, UTM_FROM_SCAN, format_lines, make_file
from numpy.testing import assert_allclose

from pcreg import InputError
from pcreg.formats import read_matrix

ROWS = format_lines("{} {} {} {}\n", UTM_FROM_SCAN)
MATRICES = {
    "CloudCompare": format_lines("{:.12f} {:.12f} {:.12f} {:.12f}\r\n", UTM_FROM_SCAN),
    "CloudCompare's console": "[10:15:02] Applied transformation matrix:\n[10:15:02] " + ROWS,
    "JSON": "\ufeff" + json.dumps({"transform": UTM_FROM_SCAN.tolist(), "format_version": 1}),
    "a JSON list": json.dumps(UTM_FROM_SCAN.tolist(), indent=2),
    "NumPy": repr(UTM_FROM_SCAN),
    "commas": "# to the site\n" + ROWS.replace(" ", ", "),
    "decimal commas": "My matrix\n\n" + ROWS.replace(" ", ";").replace(".", ","),
    "3x4": format_lines("{} {} {} {}\n", UTM_FROM_SCAN[:3]),
    "16 numbers on a line": ROWS.replace("\n", " "),
    "16 numbers with commas": ",".join(ROWS.split()),
    "16 numbers with decimal commas": ";".join(ROWS.split()).replace(".", ","),
    "16 lines": ROWS.replace(" ", "\n"),
    "KITTI's 12 numbers": "Tr: " + " ".join(ROWS.split()[:12]),
    "flat JSON": json.dumps({"transform": UTM_FROM_SCAN.ravel().tolist()}),
    "3x4 JSON": json.dumps({"transform": UTM_FROM_SCAN[:3].tolist()}),
    "pandas": ",0,1,2,3\n" + format_lines("{},{},{},{},{}\n", range(4), UTM_FROM_SCAN),
    "pandas, 3x4": ",0,1,2,3\n" + format_lines("{},{},{},{},{}\n", range(3), UTM_FROM_SCAN[:3]),
    "pandas without the index": "0,1,2,3\n" + ROWS.replace(" ", ","),
    "pandas without the index, 3x4": "0,1,2,3\n" + format_lines("{},{},{},{}\n", UTM_FROM_SCAN[:3]),
    "a named index": "row,0,1,2,3\n" + format_lines("{},{},{},{},{}\n", range(4), UTM_FROM_SCAN),
    "R": '"","V1","V2","V3","V4"\n' + format_lines('"{}",{},{},{},{}\n', range(1, 5), UTM_FROM_SCAN),
    "row labels": ";1;2;3;4\n" + format_lines("{};{};{};{};{}\n", "xyzw", UTM_FROM_SCAN).replace(".", ","),
    "labels with spaces": ",Col 1,Col 2,Col 3,Col 4\n"
    + format_lines("Row {},{},{},{},{}\n", range(1, 5), UTM_FROM_SCAN),
    "a title with numbers": "Saved 2024 05 12 10\n" + ROWS,
}


@pytest.mark.parametrize("style", MATRICES)
def test_matrix_is_read(tmp_path, style):
    assert_allclose(read_matrix(make_file(tmp_path, "matrix.txt", MATRICES[style])), UTM_FROM_SCAN, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("ply\nformat binary_little_endian 1.0\n\0", "the matrix comes first"),
        ("1 0 0\n0 1 0\n0 0 1\n", "not a 4x4 or 3x4 matrix: it has 3 rows of 3"),
        (" ".join(map(str, TRANSFORM.T.ravel())), "transposed"),
        (format_lines("{} {} {} {}\n", TRANSFORM[1:]), "a row above 0 0 0 1 is missing"),
        (format_lines("7 {} {} {} {}\n", TRANSFORM), "4 rows of 5"),
        (ROWS + ROWS, "not a 4x4"),
        (format_lines("{} {} {} {}\n", TRANSFORM.T), "transposed"),
        (format_lines("{} {} {} {}\n", np.diag([2, 2, 2, 1])), "scales"),
        (format_lines("{} {} {} {}\n", np.diag([1, 1, -1, 1])), "mirrors"),
        (format_lines("{} {} {} {}\n", np.diag([1, 1, np.nan, 1])), "not finite"),
        ('{"transform": [[1', "not valid JSON"),
        ('{"pose": 1}', 'no "transform"'),
        (json.dumps({"transform": TRANSFORM.tolist(), "verdict": "failed"}), "failed"),
    ],
)
def test_invalid_matrix_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"matrix\.txt: .*{cause}"):
        read_matrix(make_file(tmp_path, "matrix.txt", text))
