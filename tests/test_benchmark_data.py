"""Reading and downloading the benchmark datasets."""

import hashlib
import json
import shutil
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import h5py
import numpy as np
import pytest

from pcreg import InputError
from pcreg.evaluation import download
from pcreg.evaluation.download import ARCHIVE_NAME, ArchiveSource, Checksum, fetch_modelnet_archive
from pcreg.evaluation.modelnet import load_split
from pcreg.evaluation.modelnet_run import open_test_split
from pcreg.evaluation.suites import MATRIX_COLUMNS, list_pairs
from pcreg.evaluation.threedmatch import read_fragment_pairs

DATASET_NAME = "modelnet40_ply_hdf5_2048"
TABLE = f"source,reference,max_degrees,{','.join(MATRIX_COLUMNS)}\na.ply,b c.ply,2.5,0,-1,0,0.5,1,0,0,0,0,0,1,-3\n"
TETRAHEDRON = "OFF4 4 0\n0 0 0\n9 0 0\n0 9 0\n0 0 30\n3 0 2 1\n3 0 1 3\n3 0 3 2\n3 1 2 3\n"


@pytest.fixture
def modelnet_directory(tmp_path):
    """A directory, and a zip beside it, in the official layout. The file list is not in alphabetical order."""
    directory = tmp_path / "site" / DATASET_NAME
    directory.mkdir(parents=True)
    for index, labels in enumerate([[3, 25], [39]]):
        with h5py.File(directory / f"ply_data_test{index}.h5", "w") as file:
            file["data"], file["normal"] = np.random.default_rng(index).random((2, len(labels), 2048, 3), np.float32)
            file["label"] = np.array(labels, np.uint8)[:, None]
    (directory / "test_files.txt").write_text(
        "".join(f"data/{DATASET_NAME}/ply_data_test{n}.h5\r\n" for n in (1, 0)), "utf-8-sig"
    )
    shutil.make_archive(directory, "zip", directory.parent, DATASET_NAME)
    return directory


def test_directory_parent_directory_and_zip_give_the_same_shapes(modelnet_directory):
    shapes = load_split(modelnet_directory, "test")
    assert shapes.labels.tolist() == [39, 3, 25]
    with h5py.File(modelnet_directory / "ply_data_test1.h5") as file:
        assert np.array_equal(shapes.points[:1], file["data"]) and np.array_equal(shapes.normals[:1], file["normal"])
    for data_path in modelnet_directory.parent, modelnet_directory.with_suffix(".zip"):
        assert all(map(np.array_equal, shapes, load_split(data_path, "test"), strict=True))


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda directory: (directory / "ply_data_test0.h5").unlink(), "test0.h5: is listed, but missing"),
        (lambda directory: (directory / "ply_data_test0.h5").write_text("x"), "test0.h5: cannot be read"),
        (lambda directory: h5py.File(directory / "ply_data_test0.h5", "w").close(), "test0.h5: has no `data`"),
        (lambda directory: (directory / "test_files.txt").write_text(""), "lists no files"),
        (lambda directory: (directory / "test_files.txt").unlink(), "not ModelNet40"),
        (shutil.rmtree, "no such directory"),
    ],
)
def test_invalid_modelnet_data_error_names_the_cause(modelnet_directory, corrupt, cause):
    corrupt(modelnet_directory)
    with pytest.raises(InputError, match=cause):
        load_split(modelnet_directory, "test")


def test_off_meshes_are_sampled_into_the_unit_sphere_with_y_up(tmp_path):
    for name in "sofa/test/sofa_1", "bed/test/bed_1", "bed/train/bed_2":
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / f"{name}.off").write_text(TETRAHEDRON)
    points, normals, labels = load_split(tmp_path, "test")
    assert (points.shape, labels.tolist(), np.ptp(points[0], axis=0).argmax()) == ((2, 2048, 3), [0, 1], 1)
    assert np.linalg.norm(points, axis=2).max(1) == pytest.approx(1)
    assert (np.vecdot(points, normals) > 0).all() and np.linalg.norm(normals, axis=2) == pytest.approx(1, abs=1e-6)
    (tmp_path / "bed/test/bed_1.off").write_text("OFF\n1 0 0\n0 0 0\n")
    with pytest.raises(InputError, match=r"bed_1\.off: has no faces"):
        load_split(tmp_path, "test")


@pytest.fixture
def server_url(modelnet_directory, tmp_path, monkeypatch):
    """A loopback server for the directory that contains the zip. It is the only download source that is configured."""
    monkeypatch.setenv("PCREG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("PCREG_DATA", raising=False)
    monkeypatch.delenv("PCREG_MODELNET_URL", raising=False)
    with HTTPServer(("127.0.0.1", 0), partial(RedirectingHandler, directory=modelnet_directory.parent)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        archive = modelnet_directory.with_suffix(".zip").read_bytes()
        checksum = Checksum(len(archive), hashlib.sha256(archive).hexdigest())
        sources = ArchiveSource(f"{url}/redirect", checksum), ArchiveSource(f"{url}/fallback.zip")
        monkeypatch.setattr(download, "DEFAULT_SOURCES", sources)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield url
        server.shutdown()


class RedirectingHandler(SimpleHTTPRequestHandler):
    """Redirects /redirect to the archive, as a host with a content delivery network does."""

    def do_GET(self):
        if self.path != "/redirect":
            return super().do_GET()
        self.send_response(302)
        self.send_header("Location", f"/{ARCHIVE_NAME}")
        return self.end_headers()

    def log_message(self, *_):
        """Keep stderr empty for the assertions on the CLI's output."""


def corrupt_archive(path, corruption):
    data = path.read_bytes()
    path.unlink()
    if corruption != "missing":
        replacements = {"html": b"<html>", "truncated": data[:-999], "zeroed": data[:9000] + bytes(8) + data[9008:]}
        path.write_bytes(replacements[corruption])


def test_archive_is_downloaded_once_with_progress(server_url, modelnet_directory, tmp_path):
    archive_path, events = modelnet_directory.with_suffix(".zip"), []
    assert fetch_modelnet_archive(events.append).read_bytes() == archive_path.read_bytes()
    assert events[-1].completed_fraction == 1
    archive_path.unlink()
    assert open_test_split(None, events.append).labels.tolist() == [39, 3, 25]
    assert list((tmp_path / "cache").iterdir()) == [tmp_path / "cache" / ARCHIVE_NAME]


def test_command_without_data_downloads_and_evaluates(server_url, run_cli):
    exit_code, stdout, _ = run_cli("benchmark", "modelnet40", "--method", "plain-icp", "--device", "cpu", "--json")
    assert (exit_code, json.loads(stdout)["results"][0]["pairs"]) == (0, 2)


@pytest.mark.parametrize(
    ("corruption", "cause"),
    [("missing", "HTTP 404"), ("html", "has 6 bytes"), ("truncated", "bytes, expected"), ("zeroed", "has the SHA-256")],
)
def test_download_with_wrong_checksum_is_not_cached(server_url, modelnet_directory, tmp_path, corruption, cause):
    corrupt_archive(modelnet_directory.with_suffix(".zip"), corruption)
    with pytest.raises(InputError, match=f"/redirect: [^;]*{cause}.*; .*/fallback.zip: .*HTTP 404"):
        fetch_modelnet_archive([].append)
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize("corruption", ["missing", "zeroed"])
def test_second_source_is_used_if_the_first_fails(server_url, modelnet_directory, corruption):
    fallback_path = shutil.copy(modelnet_directory.with_suffix(".zip"), modelnet_directory.with_name("fallback.zip"))
    corrupt_archive(modelnet_directory.with_suffix(".zip"), corruption)
    assert fetch_modelnet_archive([].append).read_bytes() == fallback_path.read_bytes()


def test_user_mirror_needs_no_checksum(server_url, modelnet_directory, monkeypatch):
    (modelnet_directory / "README").write_text("Changes the checksum.")
    shutil.make_archive(modelnet_directory.with_name("mirror"), "zip", modelnet_directory)
    monkeypatch.setenv("PCREG_MODELNET_URL", f"{server_url}/mirror.zip")
    assert fetch_modelnet_archive([].append).read_bytes() == modelnet_directory.with_name("mirror.zip").read_bytes()


@pytest.mark.parametrize("corruption", ["html", "truncated", "zeroed"])
def test_invalid_mirror_download_is_not_cached(server_url, modelnet_directory, tmp_path, monkeypatch, corruption):
    monkeypatch.setenv("PCREG_MODELNET_URL", f"{server_url}/{ARCHIVE_NAME}")
    corrupt_archive(modelnet_directory.with_suffix(".zip"), corruption)
    with pytest.raises(InputError, match="not the ModelNet40 archive"):
        fetch_modelnet_archive([].append)
    assert not list((tmp_path / "cache").iterdir())


def test_connection_error_explains_how_to_get_the_data(server_url, run_cli, monkeypatch):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PCREG_MODELNET_URL", f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}")
        exit_code, stdout, stderr = run_cli("benchmark", "modelnet40", "--device", "cpu")
    assert (exit_code, stdout, stderr.count("\n")) == (1, "", 1)
    assert all(text in stderr for text in ("cannot be downloaded", "--data", "PCREG_DATA", "synthetic"))


def test_docs_list_the_default_sources():
    docs = (Path(__file__).parent.parent / "docs/benchmark_command.md").read_text()
    primary, fallback = download.DEFAULT_SOURCES
    texts = primary.url, f"{primary.checksum.byte_count:,}", primary.checksum.sha256, fallback.url
    assert all(text in docs for text in texts)


@pytest.fixture
def read_table(tmp_path):
    def read(text):
        for name in "a.ply", "b c.ply":
            (tmp_path / name).touch()
        (tmp_path / "pairs.csv").write_bytes(text.encode())
        return list_pairs(tmp_path / "pairs.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n") + ",,,\r\n",
        TABLE.replace(",", ";").replace(".5", ",5"),
        TABLE.replace(",", "\t"),
        "My pairs\n\n" + TABLE.replace(",", " , ").replace("max_degrees", "Max Degrees"),
    ],
)
def test_pair_table_dialects_give_the_same_pair(read_table, text):
    [pair] = read_table(text)
    assert pair._replace(reference_from_source=None) == ("a.ply", "b c.ply", None, 2.5, None)
    assert pair.reference_from_source.tolist() == [[0, -1, 0, 0.5], [1, 0, 0, 0], [0, 0, 1, -3], [0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("t00", "x", "has no header"),
        ("t23", "t22", "line 1: the header needs one column named t22"),
        ("a.ply", "missing.ply", "line 2: its source, .*missing.ply', is not a file"),
        (",-3", "", "line 2: t23 is '', not a number"),
        (",-3", ",-3,5", "line 2: has more cells"),
        ("-1", "1", "line 2: .* rigid"),
        ("2.5", "0", "above 0"),
        ("max_degrees", "max_angle", "max_angle is neither"),
        ("a.ply", "#a.ply", "lists no pairs"),
    ],
)
def test_invalid_pair_table_error_names_the_line(read_table, old, new, cause):
    with pytest.raises(InputError, match=f"pairs.csv: .*{cause}"):
        read_table(TABLE.replace(old, new))


@pytest.mark.parametrize(("poses", "suite"), [("3dmatch", "rooms"), ("3dlomatch", "rooms_low")])
def test_official_ground_truth_matches_the_suites_derived_from_it(shared_directory, poses, suite):
    scans = shared_directory / "scans"
    official_pairs = read_fragment_pairs(scans / "3dmatch", scans / poses)
    expected = {(pair.source, pair.reference): pair.reference_from_source for pair in official_pairs}
    actual = {
        (scans / pair.source, scans / pair.reference): pair.reference_from_source
        for pair in list_pairs(scans / f"{suite}.csv")
    }
    assert expected.keys() == actual.keys()
    assert max(np.abs(expected[key] - actual[key]).max() for key in actual) < 0.01
