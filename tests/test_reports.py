import html
import io
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from shapes import REFERENCE, SOURCE, make_asymmetric_mesh, make_scan_pair, save_obj

import pcreg
from pcreg.formats import make_scan_from_array
from pcreg.geometry.transforms import convert_rotation_vector, make_transform, transform_points
from pcreg.reports import html_report, png_report
from pcreg.reports.contents import build_alignment_report
from pcreg.reports.inlier_views import build_inlier_views

NAME_WITH_MARKUP = "<b>a&b $\\x$ <!--<script> \N{CJK UNIFIED IDEOGRAPH-70B9}.ply"
UTM_OFFSET = np.array([512_345.0, 5_412_345.0, 321.0])
BROWSER_FLAGS = """--headless --use-angle=swiftshader --enable-unsafe-swiftshader --window-size=700,600 --no-first-run
--disable-background-networking --disable-component-update --disable-sync --disable-quic --virtual-time-budget=20000"""


def rotate_about_z(transform, degrees):
    return transform @ make_transform(convert_rotation_vector(np.radians([0, 0, degrees])), np.zeros(3))


def make_random_inlier_views(source, reference, transform, iteration_count):
    weights = [np.random.default_rng(0).random((iteration_count, len(cloud))) for cloud in (source, reference)]
    transforms = np.array([rotate_about_z(transform, 10 * step) for step in reversed(range(iteration_count))])
    return build_inlier_views(pcreg.Inliers(source, reference, transforms, *weights, None, None))


@pytest.fixture(scope="module")
def pair():
    """In millimeters near the origin, and in meters at UTM_OFFSET coordinates."""
    source, reference, _ = make_scan_pair(make_asymmetric_mesh(0), count=3000, cut=True)
    scans = make_scan_from_array(1000 * source, NAME_WITH_MARKUP), make_scan_from_array(reference + UTM_OFFSET, "site")
    return *scans, pcreg.align(*scans, source_unit="mm", reference_unit="m")


@pytest.fixture(scope="module")
def full_report(pair):
    """A report with every kind of view."""
    source, reference, result = pair
    report = build_alignment_report(source, reference, replace(result, rivals=(rotate_about_z(result.transform, 90),)))
    return report._replace(
        views=[*report.views, *make_random_inlier_views(source.points, reference.points, result.transform, 2)]
    )


def test_views_have_the_expected_transforms_and_captions(pair, full_report):
    source, reference, result = pair
    views = {view.title: view for view in full_report.views}
    assert result.verdict == "aligned"
    assert np.allclose(
        views["After"].layers[0].world_points - UTM_OFFSET,
        transform_points(result.transform, source.points) - UTM_OFFSET,
    )
    assert "90.0 degrees" in views["Rivals"].caption
    assert views["Before"].compute_bounding_sphere()[1] < 2
    assert all(text in views["Before"].caption for text in ("side by side", "scaled by 0.001"))
    misaligned_report = build_alignment_report(
        source, reference, replace(result, transform=rotate_about_z(result.transform, 90))
    )
    inlier_counts = [
        int(re.search(r"(\d+) of", view.caption)[1]) for view in (views["Matches"], misaligned_report.views[-1])
    ]
    assert inlier_counts[0] >= 10 > 2 >= inlier_counts[1]
    assert full_report.histogram.counts.sum() == len(pcreg.deviation(source, reference, result).measured)


def test_inlier_views_pair_each_iterations_weights_with_its_transform():
    rng = np.random.default_rng(0)
    source, reference, transforms = (
        rng.random((5, 3)),
        rng.random((7, 3)),
        np.array([np.eye(4), rotate_about_z(np.eye(4), 30)]),
    )
    source_weights, reference_weights = rng.random((2, 5)), rng.random((2, 7))
    views = build_inlier_views(
        pcreg.Inliers(source, reference, transforms, source_weights, reference_weights, None, None)
    )
    assert [view.step for view in views] == ["1", "2"]
    for step, view in enumerate(views):
        assert np.allclose(view.layers[0].world_points, transform_points(transforms[step], source))
        assert np.array_equal(view.layers[1].world_points, reference)
        assert [layer.values.tolist() for layer in view.layers] == [
            source_weights[step].tolist(),
            reference_weights[step].tolist(),
        ]


def test_every_view_renders_in_a_browser_and_dragging_rotates_the_camera(full_report, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("Chromium is not installed")
    driver = Path(__file__).with_name("drive_report.js").read_bytes()
    (tmp_path / "report.html").write_bytes(html_report.render_report(full_report) + b"<script>" + driver + b"</script>")
    flags = BROWSER_FLAGS.split() + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    arguments = [
        browser,
        *flags,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        (tmp_path / "report.html").as_uri(),
    ]
    dom = subprocess.run(arguments, capture_output=True, text=True, timeout=300, check=True).stdout
    results = json.loads(html.unescape(re.search("<body[^>]*><output>(.*)</output>", dom)[1]))
    views = results["views"]
    assert list(views) == [
        "After",
        "Before",
        "Rivals 1",
        "Deviation",
        "Matches",
        "Inlier weights 1",
        "Inlier weights 2",
    ]
    assert all(
        min(views[name]["red"], views[name]["blue"]) > 500 for name in ("After", "Before", "Rivals 1", "Matches")
    )
    assert all(views[name]["green"] > 200 for name in ("Deviation", "Matches", "Inlier weights 1", "Inlier weights 2"))
    assert views["After"] != views["Rivals 1"]
    assert np.linalg.norm(np.diff([list(eye.values()) for eye in results["eyes"]], axis=0)) > 0.1
    assert (results["errors"], results["requests"], results["barCount"]) == ([], [], len(full_report.histogram.counts))
    assert results["title"] == f"{NAME_WITH_MARKUP} onto site"


def test_png_report_shows_both_scans_and_accepts_any_file_name(full_report):
    red, _, blue, _ = np.moveaxis(imread(io.BytesIO(png_report.render_report(full_report))), 2, 0)
    assert min((red > blue + 0.3).mean(), (blue > red + 0.3).mean()) > 0.01


def test_html_report_stays_under_10_mb_at_all_limits():
    source, reference, _ = make_scan_pair(make_asymmetric_mesh(0), count=320_000)
    result = pcreg.align(source, reference)
    result = replace(result, rivals=tuple(rotate_about_z(result.transform, 40 * step) for step in range(1, 9)))
    report = build_alignment_report(make_scan_from_array(source, "a"), make_scan_from_array(reference, "b"), result)
    report = report._replace(
        views=[*report.views, *make_random_inlier_views(source[:8192], reference[:8192], np.eye(4), 50)]
    )
    assert len(html_report.render_report(report)) < 10_000_000
    assert "300,000 of the 320,000" in dict(report.summary_rows)["sample"]


def test_report_is_deterministic_and_written_atomically_with_other_outputs(run_cli):
    source, reference, _ = make_scan_pair(make_asymmetric_mesh(0), count=2000)
    arguments = "align", save_obj("a.obj", source), save_obj("b.obj", reference), "--report", "r.html"
    assert run_cli(*arguments)[0] == run_cli(*arguments)[0] == 0
    Path("a_to_b.obj").unlink()
    exit_code, _, stderr = run_cli(*arguments, "--tolerance", 0.01)
    assert (exit_code, Path("a_to_b.obj").exists()) == (1, False)
    assert "r.html: already exists" in stderr


def test_failed_alignment_writes_a_report_but_no_deviation(run_cli):
    unrelated = save_obj("unrelated.obj", 3 * make_scan_pair(make_asymmetric_mesh(0), count=2000)[1])
    exit_code, stdout, _ = run_cli("align", SOURCE, unrelated, "--report", "r.html", "--deviation", "d.ply", "--json")
    result = json.loads(stdout)
    assert (exit_code, result["written"], result["deviation"]) == (4, ["r.html"], None)
    assert html.escape(f"failed: {result['reason']}") in Path("r.html").read_text("utf-8")
    assert sorted(path.name for path in Path().iterdir()) == ["r.html", "unrelated.obj"]


def test_a_scan_without_keypoints_still_gets_a_report(run_cli):
    assert run_cli("keypoints", SOURCE, "--min-score", 1, "--report", "k.html")[0] == 0
    assert "0 keypoints of" in Path("k.html").read_text("utf-8")


@pytest.mark.parametrize("command", [("align", SOURCE, REFERENCE), ("keypoints", SOURCE)], ids=["align", "keypoints"])
def test_invalid_suffix_or_missing_display_fails_before_any_output(run_cli, command, monkeypatch):
    exit_code, _, stderr = run_cli(*command, "--report", "r.pdf")
    assert (exit_code, stderr) == (1, "pcreg: r.pdf: the name of a report must end in .html or .png\n")
    if sys.platform == "linux":
        monkeypatch.delenv("DISPLAY", raising=False)
        monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
        assert "there is no display" in run_cli(*command, "--show")[2]
    assert list(Path().iterdir()) == []


def test_viewer_geometries_match_the_layers(full_report):
    pytest.importorskip("open3d", exc_type=ImportError)
    from pcreg.reports.window import make_open3d_geometry

    view = next(view for view in full_report.views if view.title == "Matches")
    center, radius = view.compute_bounding_sphere()
    for layer in view.layers:
        assert np.allclose(
            make_open3d_geometry(layer, center, radius).get_center(),
            (layer.world_points.mean(0) - center) / radius,
            atol=1e-6,
        )


def test_default_align_imports_no_report_dependencies(tmp_path):
    arguments = ["align", str(SOURCE), str(REFERENCE), "-o", str(tmp_path / "aligned.ply")]
    script = f"import sys, pcreg.cli; pcreg.cli.app({arguments}, standalone_mode=False); print(*sys.modules)"
    loaded_modules = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    ).stdout.split()
    assert {"plotly", "matplotlib", "open3d", "pcreg.inspection", "pcreg.batch_processing"}.isdisjoint(loaded_modules)
