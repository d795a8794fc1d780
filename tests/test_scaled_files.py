import json
from pathlib import Path

import laspy
import numpy as np
import pytest
from shapes import compute_mean_error, make_asymmetric_mesh, make_scan_pair

import pcreg
from pcreg.formats import make_scan_from_array, read_matrix, write_transformed_scan
from pcreg.formats.fields import NORMAL, XYZ, make_named_fields, stack_fields
from pcreg.formats.ply import write_fields
from pcreg.geometry.transforms import make_transform, sample_random_rotation, transform_points

RNG = np.random.default_rng(0)
ROTATION, TRANSLATION, POINTS = sample_random_rotation(RNG), RNG.normal(size=3), RNG.normal(size=(50, 3))
NORMALS = POINTS / np.linalg.norm(POINTS, axis=1, keepdims=True)


@pytest.mark.parametrize("scale", [0.001, 25.4])
@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".obj", ".xyz", ".csv", ".las"])
def test_points_scale_and_keep_their_precision_and_normals_keep_their_length(tmp_path, suffix, scale):
    first, second = tmp_path / f"first{suffix}", tmp_path / f"second{suffix}"
    write_transformed_scan(make_scan_from_array(np.c_[POINTS, NORMALS], "array"), np.eye(4), first)
    transform = make_transform(scale * ROTATION, scale * TRANSLATION)
    write_transformed_scan(pcreg.read(first), transform, second)
    assert abs(pcreg.read(second).points - transform_points(transform, POINTS)).max() < 1e-5 * scale
    assert np.allclose(pcreg.read(second).normals, NORMALS @ ROTATION.T, atol=1e-6)
    if suffix == ".las":
        assert 0.3 < laspy.read(second).header.scales[0] / laspy.read(first).header.scales[0] / scale <= 2


def test_splat_scales_follow_the_scale_factor(tmp_path):
    scale_names, rotation_names = ("scale_0", "scale_1", "scale_2"), ("rot_0", "rot_1", "rot_2", "rot_3")
    with (tmp_path / "splats.ply").open("wb") as stream:
        write_fields(
            make_named_fields(
                XYZ + NORMAL + scale_names + rotation_names, np.c_[POINTS, NORMALS, POINTS, NORMALS, np.zeros(50)]
            ),
            stream,
        )
    write_transformed_scan(
        pcreg.read(tmp_path / "splats.ply"), make_transform(4 * ROTATION, TRANSLATION), tmp_path / "out.ply"
    )
    fields = pcreg.read(tmp_path / "out.ply").content.fields
    assert np.allclose(np.exp(stack_fields(fields, scale_names)), 4 * np.exp(POINTS))
    assert np.allclose(np.linalg.norm(stack_fields(fields, rotation_names), axis=1), 1)


@pytest.mark.parametrize("diagonal", [(1, 2, 1, 1), (-2, -2, -2, 1), (0, 0, 0, 1)])
def test_non_uniform_mirroring_or_singular_matrix_is_refused(tmp_path, diagonal):
    np.savetxt(tmp_path / "matrix.txt", np.diag(diagonal))
    with pytest.raises(pcreg.InputError, match="non-uniformly, shears or mirrors"):
        read_matrix(tmp_path / "matrix.txt", allow_scale=True)


@pytest.mark.parametrize(
    ("scale", "options"), [(0.001, ["--source-unit", "mm", "--reference-unit", "m"]), (0.37, ["--estimate-scale"])]
)
def test_scaled_alignment_is_summarized_applied_and_inverted(run_cli, scale, options):
    source, reference, reference_from_source = make_scan_pair(make_asymmetric_mesh(0), count=6000)
    np.save("source.npy", source / scale)
    np.save("reference.npy", reference)
    code, stdout, _ = run_cli("align", "source.npy", "reference.npy", "-o", "moved.ply", *options)
    rows = dict(line.split()[:2] for line in stdout.splitlines()[1:])
    assert code == 0
    assert float(rows["scale"]) == pytest.approx(scale, rel=0.002)
    assert float(rows["rotation"]) == pytest.approx(
        np.degrees(np.arccos(np.trace(reference_from_source) / 2 - 1)), abs=0.2
    )
    assert abs(pcreg.read("moved.ply").points - transform_points(reference_from_source, source)).max() < 0.002
    assert "scaled by" in run_cli("apply", "moved.transform.txt", "source.npy", "-o", "again.ply")[1]
    assert Path("again.ply").read_bytes() == Path("moved.ply").read_bytes()
    assert run_cli("apply", "moved.transform.txt", "moved.ply", "--inverse", "-o", "back.ply")[0] == 0
    assert np.allclose(pcreg.read("back.ply").points, source / scale)


def test_init_lock_and_region_options_constrain_the_search(run_cli):
    source, reference, reference_from_source = make_scan_pair(make_asymmetric_mesh(0), count=6000)
    np.save("source.npy", np.r_[source, reference[:3000] + 10])
    np.save("reference.npy", reference)
    np.savetxt("init.txt", make_transform(reference_from_source[:3, :3], reference_from_source[:3, 3] + 0.05))
    region = ["--region", *source.min(0), *source.max(0)]
    options = ["--init", "init.txt", "--lock", "translation", *region, "--json"]
    code, stdout, _ = run_cli("align", "source.npy", "reference.npy", *options)
    result = json.loads(stdout)
    estimated_transform = np.array(result["transform"])
    assert (code, len(pcreg.read("source_to_reference.ply").points)) == (0, 9000)
    assert np.allclose(estimated_transform[:3, :3], reference_from_source[:3, :3], rtol=0, atol=1e-9)
    assert compute_mean_error(estimated_transform, reference_from_source, source) < 0.001
    assert result["overlap"] > 0.9
    assert "is an input" in run_cli("align", "source.npy", "reference.npy", *options, "--transform", "init.txt")[2]
