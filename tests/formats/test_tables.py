"""Text tables as people save them."""

import numpy as np
import pytest
from format_samples import COLORS, LABELS, NORMALS, POINTS, TRANSFORM, format_lines, make_file, transform_file
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pcreg import InputError, OptionError
from pcreg.formats import read_scan
from pcreg.formats.tokens import TokenTable
from pcreg.geometry.transforms import transform_points

COMMAS, SPACES = format_lines("{},{},{}\n", POINTS), format_lines("{} {} {}\n", POINTS)
TABLES = {
    "semicolons and decimal commas": "X;Y;Z\n" + format_lines("{};{};{}\n", POINTS).replace(".", ","),
    "spaces and decimal commas": SPACES.replace(".", ","),
    "quoted decimal commas": format_lines('"{}","{}","{}"\n', POINTS).replace(".", ","),
    "tabs and a text with spaces": "name\tx\ty\tz\n" + format_lines("big tree\t{}\t{}\t{}\n", POINTS),
    "any column order": "Z,id,x,Y\n" + format_lines("{2},{3},{0},{1}\n", POINTS, LABELS),
    "survey names": "Point,Northing (m),Easting (m),Elevation (m)\n"
    + format_lines("{3},{1},{0},{2}\n", POINTS, LABELS),
    "units between spaces": "X [m] Y [m] Z [m]\n" + SPACES,
    "titles and blank lines": "Site 12, survey of 2024-05-01\n\nx,y,z\nm,m,m\n" + COMMAS.replace("\n", "\n\n,,\n"),
    "a title that mentions the axes": "Exported X Y Z values\n" + SPACES,
    "BOM and CRLF": "\ufeffx,y,z\r\n" + COMMAS.replace("\n", "\r\n"),
    "CR alone": COMMAS.replace("\n", "\r"),
    "CloudCompare": "//X Y Z Scalar\n12\n" + format_lines("{} {} {} {}\n", POINTS, LABELS),
    "NumPy": "# z y x\n" + format_lines("{2:.18e},{1:.18e},{0:.18e}\n", POINTS),
    "pandas": ",x,y,z\n" + format_lines("{3},{0},{1},{2}\n", POINTS, range(12)),
    "pandas without names": "0,1,2\n" + COMMAS,
    "padding, signs and closing commas": format_lines("  {:+} , {:+} , {:+} ,\n", POINTS),
    "comments": SPACES.replace("\n", "\n# 1 2 3\n").rstrip(),
    "notes with quotes and line breaks": "x,y,z,note\n" + format_lines('{},{},{},"a ""b"",\nc"\n', POINTS),
    "inch marks": "x,y,z,note\n" + format_lines('{},{},{},6" pipe\n', POINTS),
    "rows of NaN": "x,y,z,i\nnan,nan,nan,1\n" + format_lines("{},{},{},2\n", POINTS) + ",,,3\n",
    "Windows-1252": ("x,y,z,café\n" + format_lines("{},{},{},é\n", POINTS)).encode("cp1252"),
    "Ouster's CLI": "# frame num: 0\n# TIMESTAMP (ns), ROW, RANGE (mm), X1 (m), Y1 (m), Z1 (m)\n"
    + format_lines("241115224980,{3},4000,{0},{1},{2}\n", POINTS, range(12)),
    "Ouster Studio": '"Point:0","Point:1","Point:2","Signal Photons"\n' + format_lines("{},{},{},7\n", POINTS),
    "northing first": "Northing,Easting,Level\n" + format_lines("{1},{0},{2}\n", POINTS),
    "a common stem": "World Y,World X,World Z\n" + format_lines("{1},{0},{2}\n", POINTS),
    "indexed components": "t,position[0],position[1],position[2]\n" + format_lines("1,{},{},{}\n", POINTS),
    "a commented header": "% time y x z\n% made by a scanner\n" + format_lines("5 {1} {0} {2}\n", POINTS),
    "a date as the title": "2024 05 12\n" + SPACES,
    "a date and time as the title": "12,11,2024,10,30\n" + COMMAS,
    "a date without zeros above a header": "2024 11 12\nY X Z\n" + format_lines("{1} {0} {2}\n", POINTS),
    "a title with a compass point": "North wall scan\n" + COMMAS,
    "a comment with an axis name": "# instrument height 1.5\n# scan of the north wall\n" + SPACES,
    "a row of units": "id,x,y,z\n-,m,m,m\n" + format_lines("1,{},{},{}\n", POINTS),
    "generic names": "V1,V2,V3\n" + COMMAS,
    "pandas without names, with the index": ",0,1,2\n" + format_lines("{3},{0},{1},{2}\n", POINTS, range(12)),
    "Microsoft's NaN": "-nan(ind) 1.#QNAN0 -1.#IND00\n" + SPACES + "1.#INF nan(snan) -1.#J\n",
}


@pytest.mark.parametrize("style", TABLES)
def test_table_is_read_and_transformed(tmp_path, style):
    path = make_file(tmp_path, "table.txt", TABLES[style])
    assert_array_equal(read_scan(path).points, POINTS)
    assert_allclose(read_scan(transform_file(path)[0]).points, transform_points(TRANSFORM, POINTS), atol=1e-7)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (COMMAS + "1,2", "line 13: is incomplete"),
        (COMMAS + "1,2,oops\n", "line 13: 'oops' is not a number"),
        ("1,2,oops\n" + COMMAS, "line 1: 'oops' is not a number"),
        (COMMAS + "1,,3\n", "line 13: a coordinate is missing"),
        (COMMAS + "1,5,2,3\n", "line 13: has more than 3 values"),
        (SPACES + "1 000.5 2 3\n", "line 13: has more than 3 values"),
        (SPACES.replace(".", ",") + "1.234 2 3\n", "line 13: '1.234' is not a number"),
        ("1,234\t567\t12\n" * 3, "decimals or thousands"),
        (format_lines("{3} {0} {1} {2}\n", POINTS, range(12)), "add a header"),
        ("a,b,c,d\n" + format_lines("{},{},{},1\n", POINTS), "which columns are x, y and z"),
        ("point id x y z i\n" + format_lines("7 {} {} {} 1\n", POINTS), "does not match"),
        ("x,y,z,X\n" + format_lines("{},{},{},1\n", POINTS), "more than one column for x"),
        ("id,x,y,z,a,b\n" + '1,"1,096.5","4,998.1",3,4,5\n' * 3, "'1,096.5' .* thousands separators"),
        ("1 096,5;4 998,1;3;4;5\n" * 3, "thousands separators"),
        ("id,x,y,z,a,b\n" + "1,left,up,3,4,5\n" * 3, "does not match"),
        ("id,x,y,z\n" + format_lines("7,{},{},{}\n", POINTS) + "Total,1,2,3\n", "line 14: 'Total' is a summary"),
        ("#DIV/0!,1,2\n" + COMMAS, "line 1: '#DIV/0!' is not a number"),
        ("id,x,y\n" + COMMAS, "which columns are x, y and z; .*--columns"),
        ("id,x,y,z\n" + COMMAS.replace("\n", ",\n"), "does not match"),
        ("id x y z\n" + SPACES, "does not match"),
        ("# x y z\nNorthing Easting Foo\n" + SPACES, "which columns are x, y and z"),
        ("N,E,Foo,Cam X,Cam Y,Cam Z\n" + format_lines("{},{},{},1,2,3\n", POINTS), "which columns are x, y and z"),
        ("# id x y\n" + SPACES, "which columns are x, y and z"),
        ("Northing,Easting,Foo\n" + COMMAS, "which columns are x, y and z"),
        ("Northing,Easting,Foo\nm,m,m\n" + COMMAS, "which columns are x, y and z"),
        ("# Northing Easting\n" + SPACES, "which columns are x, y and z"),
        ("Foo Y,Bar X,Baz\n" + COMMAS, "which columns are x, y and z"),
        ("range,azimuth,elevation\n" + COMMAS, "which columns are x, y and z"),
        ("nx,ny,nz\n" + COMMAS, "which columns are x, y and z"),
        ("# TIMESTAMP, ROW, RANGE, SIGNAL\n" + format_lines("{},{},{},1\n", POINTS), "which columns are x, y and z"),
        ("640 480 1\n" + SPACES, "line 1: '640 480 1' may be a title or a point"),
        ("ncols 3\nnrows 12\nxllcorner 0\nyllcorner 0\ncellsize 1\n" + SPACES, "raster grid"),
        ("x,y,z,nx,ny,nz\n" + format_lines("{},{},{},0,1,up\n", POINTS), "'up' is not a number"),
        ("x,y\n1,2\n", "holds no points"),
        (COMMAS.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_ambiguous_table_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(make_file(tmp_path, "table.csv", text))


FIRST_COLUMNS = {
    "unsorted IDs with gaps": [900, 901, 1, 2, 3, 17, 16, 40, 41, 42, 5, 6],
    "a repeated frame number": [7] * 12,
    "seconds from zero": np.arange(12) * 0.05,
    "repeated times": np.arange(12) // 4 * 0.1,
    "unsorted Unix time": 1.7e9 + POINTS[:, 2],
    "unsorted GPS week seconds": 345_600.5 + POINTS[:, 2],
}


@pytest.mark.parametrize("style", FIRST_COLUMNS)
@pytest.mark.parametrize("ending", ["", ",200", ",TOPO"])
def test_id_or_time_column_is_refused_until_the_columns_are_named(tmp_path, style, ending):
    path = make_file(tmp_path, "a.csv", format_lines(f"{{}},{{}},{{}},{{}}{ending}\n", FIRST_COLUMNS[style], POINTS))
    with pytest.raises(InputError, match=r"first column looks like .*--columns"):
        read_scan(path)
    assert_array_equal(read_scan(path, columns="id, X,y,z").points, POINTS)


@pytest.mark.parametrize(
    "table",
    [
        np.c_[np.arange(12), POINTS[:, :2]],
        np.c_[np.arange(12) // 4, np.arange(12) % 4, POINTS],
        np.c_[np.random.default_rng(0).permutation(12), (POINTS * 1000).round()],
    ],
    ids=["id, x, y", "row, column, x, y, z", "shuffled IDs and millimeters"],
)
def test_leading_index_columns_are_refused(tmp_path, table):
    np.savetxt(tmp_path / "a.xyz", table, "%g")
    with pytest.raises(InputError, match="first column looks like point IDs"):
        read_scan(tmp_path / "a.xyz")


@pytest.mark.parametrize(
    "table",
    [
        np.c_[np.arange(12) // 4, np.arange(12) % 4, POINTS[:, 2], LABELS],
        np.c_[np.arange(12) // 4 / 2, np.arange(12) % 4 / 2, POINTS[:, 2], LABELS],
        np.c_[(POINTS * 1000).round(), LABELS],
        np.c_[np.add(POINTS, [500_000, 5_400_000, 300]), LABELS],
        np.sort(POINTS, axis=0),
        np.c_[np.sort(POINTS, axis=0), COLORS],
        np.c_[np.arange(12), POINTS[:, 1:], NORMALS],
        np.r_[[[0, 0, 0]], POINTS + 100],
        np.r_[[[2000, 10, 5]], np.add(POINTS, [2000, 10, 5])],
    ],
    ids=["grid", "half-meter grid", "millimeters", "UTM", "sorted", "sorted colors", "slices", "origin", "date-like"],
)
def test_coordinates_are_not_mistaken_for_ids_times_or_titles(tmp_path, table):
    np.savetxt(tmp_path / "a.xyz", table, "%.12g")
    assert_allclose(read_scan(tmp_path / "a.xyz").points, table[:, :3])


def test_columns_option_replaces_a_refused_header_and_names_normals(tmp_path):
    path = make_file(
        tmp_path, "a.csv", "a,b,c,d,e,f,g\n" + format_lines("1,{1},{0},{2},{3},{4},{5}\n", POINTS, 2 * NORMALS)
    )
    scan = read_scan(path, columns="id,northing,easting,z,nx,ny,nz")
    assert_array_equal(scan.points, POINTS)
    assert_array_equal(scan.normals, 2 * NORMALS)


def test_columns_that_the_option_omits_are_inferred(tmp_path):
    scan = read_scan(
        make_file(tmp_path, "a.xyz", format_lines("1 {} {} {} {} {} {}\n", POINTS, NORMALS)), columns=",x,y,z"
    )
    assert_array_equal(scan.normals, NORMALS)


def test_columns_option_never_overrides_a_usable_header(tmp_path):
    assert_array_equal(read_scan(make_file(tmp_path, "a.csv", "x,y,z\n" + COMMAS), columns="id,x,y,z").points, POINTS)
    assert_allclose(read_scan(make_file(tmp_path, "little.ply"), columns="id,x,y,z").points, POINTS, atol=1e-6)
    with pytest.raises(InputError, match="header and --columns"):
        read_scan(make_file(tmp_path, "a.csv", "x,y,z,i\n" + format_lines("{},{},{},1\n", POINTS)), columns="id,x,y,z")


@pytest.mark.parametrize(
    ("columns", "error_type"),
    [("x,y", OptionError), ("x,x,y,z", OptionError), ("", OptionError), (3, OptionError), ("id,x,y,z", InputError)],
)
def test_invalid_columns_option_is_refused(tmp_path, columns, error_type):
    with pytest.raises(error_type, match="columns"):
        read_scan(make_file(tmp_path, "a.csv", COMMAS), columns=columns)


@pytest.mark.parametrize(
    ("name", "template", "is_rotated"),
    [
        ("a.asc", "{} {} {} 0 1 0\n", True),
        ("a.tsv", "{}\t{}\t{}\t0\t1\t0\n", True),
        ("a.xyzn", "{} {} {} 0 1 0\n", True),
        ("a.xyzrgb", "{} {} {} 0 1 0\n", False),
    ],
)
def test_suffix_decides_what_ambiguous_columns_are(tmp_path, name, template, is_rotated):
    table = np.loadtxt(transform_file(make_file(tmp_path, name, format_lines(template, POINTS)))[0])
    assert_allclose(table[:, :3], transform_points(TRANSFORM, POINTS), atol=1e-7)
    assert_allclose(table[0, 3:], TRANSFORM[:3, 1] if is_rotated else [0, 1, 0], atol=1e-7)


@given(st.lists(st.floats(), min_size=1), st.sampled_from(["{!r}", "{:+.17e}", "{:.17g}"]), st.sampled_from(" \t\n"))
def test_tokens_are_parsed_exactly(values, number_format, separator):
    tokens = TokenTable.split(separator.join(map(number_format.format, values)).encode())
    assert_array_equal(tokens.parse_numbers(np.arange(len(values))), values)
    assert_array_equal(tokens.parse_numbers(np.arange(len(values))[::2]), values[::2])


@given(st.text("a1 \t\n"))
def test_tokenization_matches_str_split(text):
    tokens = TokenTable.split(text.encode())
    actual = [
        [tokens.get_token(first + n).decode() for n in range(count)]
        for first, count in zip(tokens.first_indices, tokens.token_counts, strict=True)
    ]
    assert actual == [line.split() for line in text.splitlines() if line.split()]


def test_table_longer_than_one_block_is_transformed(tmp_path):
    points = np.random.default_rng(0).normal(size=(40_000, 3))
    np.savetxt(tmp_path / "long.xyz", points, "%.6f")
    assert_allclose(
        np.loadtxt(transform_file(tmp_path / "long.xyz")[0]), transform_points(TRANSFORM, points), atol=2e-6
    )
