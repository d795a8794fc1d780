import subprocess
import sys

import numpy as np
import pytest
from format_samples import POINTS, TRANSFORM, format_lines, make_file
from numpy.testing import assert_allclose

from pcreg.formats import read_scan
from pcreg.geometry.transforms import transform_points


@pytest.fixture
def run_pcreg(run_cli):
    """Run the CLI in a directory that contains pose.txt."""
    np.savetxt("pose.txt", TRANSFORM)
    return run_cli


def test_apply_transforms_several_files_and_inverts(tmp_path, run_pcreg):
    code, stdout, _ = run_pcreg("apply", "pose.txt", make_file(tmp_path, "mesh.obj"), make_file(tmp_path, "array.npy"))
    assert (code, stdout) == (0, "wrote mesh_moved.obj\nwrote array_moved.ply\n")
    assert_allclose(read_scan("array_moved.ply").points, transform_points(TRANSFORM, POINTS))
    code, _, stderr = run_pcreg("apply", "pose.txt", "mesh_moved.obj", "--inverse", "-o", "back.csv")
    assert code == 0
    assert "left out in the conversion to CSV: faces" in stderr
    assert_allclose(read_scan("back.csv").points, POINTS, atol=1e-7)


def test_one_invalid_file_prevents_all_outputs(tmp_path, run_pcreg):
    (tmp_path / "out").mkdir()
    make_file(tmp_path, "[b]ad.ply", "")
    result = run_pcreg("apply", "pose.txt", make_file(tmp_path, "mesh.obj"), "[b]ad.ply", "-o", "out")
    assert result == (1, "", "pcreg: [b]ad.ply: is empty\n")
    assert not list((tmp_path / "out").iterdir())


def test_apply_protects_the_matrix_file_and_needs_a_directory_for_several_files(tmp_path, run_pcreg):
    mesh = make_file(tmp_path, "mesh.obj")
    assert "is an input" in run_pcreg("apply", "pose.txt", mesh, "-o", "pose.txt", "--force")[2]
    assert run_pcreg("apply", "pose.txt", mesh, mesh, "-o", "one.ply")[0] == 2


def test_apply_and_info_take_the_columns_option(tmp_path, run_pcreg):
    make_file(tmp_path, "a.csv", format_lines("{3},{0},{1},{2},CP\n", POINTS, range(900, 912)))
    assert "--columns" in run_pcreg("apply", "pose.txt", "a.csv")[2]
    assert "x, y, z, id" in run_pcreg("info", "a.csv", "--columns", "id,x,y,z")[1]
    assert run_pcreg("apply", "pose.txt", "a.csv", "--columns", "id,x,y,z")[0] == 0
    table = np.loadtxt("a_moved.csv", delimiter=",", usecols=range(4))
    assert_allclose(table, np.c_[range(900, 912), transform_points(TRANSFORM, POINTS)], atol=1e-7)


def test_info_prints_counts_fields_and_bounds(tmp_path, run_pcreg):
    make_file(tmp_path, "a.csv", "x,y,z,label,note\n0,0,0,1,a\n0,0.5,0,1,b\nnan,0,0,1,c\n")
    code, stdout, _ = run_pcreg("info", "a.csv")
    assert code == 0
    assert [" ".join(line.split()) for line in stdout.splitlines()] == [
        "a.csv",
        "points 2 (and 1 not finite)",
        "faces 0",
        "fields x, y, z, label",
        "also holds note",
        "minimum 0 0 0",
        "maximum 0 0.5 0",
        "size 0 0.5 0",
        "spacing 0.5",
    ]


def test_ply_and_obj_import_no_heavy_library(tmp_path):
    script = "import sys, pcreg; [pcreg.read(path).declared_units for path in sys.argv[1:]]; print(*sys.modules)"
    paths = [make_file(tmp_path, name) for name in ("ascii.ply", "mesh.obj")]
    process = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True, check=True)
    assert not {"trimesh", "laspy", "pye57", "pyproj", "scipy"} & set(process.stdout.split())
