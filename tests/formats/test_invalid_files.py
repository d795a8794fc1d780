"""Invalid input raises a one-line error that names the file and the cause."""

import json
import struct
import tracemalloc

import numpy as np
import pytest
from format_samples import (
    POINTS,
    READ_ONLY_SAMPLES,
    SAMPLE_NAMES,
    TRANSFORM,
    encode_binary_stl,
    encode_las,
    encode_npy,
    encode_off,
    encode_pcd,
    encode_ply,
    make_file,
)
from hypothesis import given
from hypothesis import strategies as st

from pcreg import InputError, PcregError
from pcreg.file_errors import FormatError, wrap_library_errors
from pcreg.formats import get_output_suffix, make_scan_from_array, read_scan, write_transformed_scan

# HEADERLESS files declare no length. FUZZED excludes the formats that a third-party library parses.
HEADERLESS = {"mesh.obj", "cloud.xyz", "cloud.csv", "sweep.bin"}
FUZZED = [name for name in SAMPLE_NAMES if not name.endswith((".las", ".laz", ".e57", ".glb"))]
MEMORY_CAP = 20 << 20
HUGE_COUNT = b"999999999999"


def get_read_error(path):
    with pytest.raises(InputError) as caught:
        read_scan(path)
    message = str(caught.value)
    assert message.startswith(f"{path}: ")
    assert "\n" not in message
    return message.removeprefix(f"{path}: ")


@pytest.mark.parametrize("name", SAMPLE_NAMES)
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html>\n<html>1 2 3</html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n", "Git LFS"),
        (b"Neither a scan nor anything else of any use to us.\n" * 16, ""),
    ],
)
def test_file_of_another_type_is_refused(tmp_path, name, content, cause):
    assert cause in get_read_error(make_file(tmp_path, name, content))


@pytest.mark.parametrize("name", sorted(set(SAMPLE_NAMES) - HEADERLESS))
def test_truncated_file_is_refused(tmp_path, name):
    data = make_file(tmp_path, name).read_bytes()
    for length in np.linspace(1, len(data) - 40, 12, dtype=int):
        assert get_read_error(make_file(tmp_path, name, data[:length]))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.obj", encode_ply(), "holds PLY data"),
        ("a.xyz", "# Blender\no part\nv 0 0 0\nf 1 1 1\n", "holds OBJ data"),
        ("a.xyz", encode_off(), "holds OFF data"),
        ("a.txt", encode_pcd("ascii"), "holds PCD data"),
        ("a.ply", encode_las(), "holds LAS data"),
        ("a.step", b"ISO-10303", "unknown suffix"),
        ("a.ply", encode_ply().replace(b"vertex 12", b"vertex " + HUGE_COUNT), "truncated"),
        ("a.ply", encode_ply().replace(b"face 3", b"face " + HUGE_COUNT), "truncated"),
        ("a.ply", encode_ply(text=True).replace(b"vertex 12", b"vertex " + HUGE_COUNT), "truncated"),
        ("a.ply", encode_ply().replace(b"face 3", b"face 2"), "more bytes"),
        ("a.ply", encode_ply(text=True).replace(b"face 3", b"face 2"), "more rows"),
        ("a.ply", encode_ply([[0, 1, 2], [0, 1, 12]]), "face 2 has an invalid index"),
        ("a.ply", encode_ply([[0, 1, -1]], text=True), "face 1 has an invalid index"),
        ("a.ply", encode_ply().replace(b"float x", b"float u"), "x, y and z"),
        ("a.obj", "v 0 0 0\nf 0 1 1\n", "invalid index"),
        ("a.obj", "v 0 0 0\nf 1 1 -2\n", "invalid index"),
        ("a.obj", "v 0 0 0 1 1 1\nv 1 1 1 0.", "line 2: is incomplete"),
        ("a.obj", "v 0 0 0\nv 1 1", "line 2: is incomplete"),
        ("a.obj", "v 0 0 0\nf 1/1 1/1", "line 2: is incomplete"),
        ("a.off", encode_off().replace(b"3 9 10 11", b"3 9 10 12"), "invalid index"),
        ("a.pcd", encode_pcd("binary_compressed").replace(b" 12\n", b" " + HUGE_COUNT + b"\n"), "cannot be"),
        ("a.stl", encode_binary_stl()[:80] + b"\xff\xff\xff\0" + encode_binary_stl()[84:], "truncated"),
        ("a.las", encode_las()[:100] + b"\xff" * 4 + encode_las()[104:], "truncated"),
        ("a.xyz", "nan nan nan\n", "no finite points"),
        ("a.npy", encode_npy(np.array([print])), "not an NPY file of numbers"),
        ("a.npy", encode_npy(POINTS[:, :2]), "shape"),
        ("a.bin", np.column_stack([POINTS, np.ones((12, 2))]).astype("<f4").tobytes(), "not a KITTI scan"),
        ("a.bin", bytes(30), "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_the_cause(tmp_path, name, content, cause):
    assert cause in get_read_error(make_file(tmp_path, name, content))


@pytest.mark.parametrize(
    ("offset", "replacement", "cause"),
    [
        (lambda data: data.index(b"laszip encoded") + 52, b"\1", "LASzip 1"),
        (lambda data: data.index(b"laszip encoded") + 67, b"\x7f", "chunk table"),
        (lambda data: data.rindex(b"\0\0\0\0\1\0\0\0") + 7, b"\xff", "chunk table"),
        (lambda data: data.rindex(b"\0\0\0\0\1\0\0\0") + 8, b"\xf8", "chunk table"),
    ],
    ids=["compressor", "chunk size", "chunk count", "chunk entry"],
)
def test_laz_that_would_make_lazrs_panic_is_refused_silently(tmp_path, capfd, offset, replacement, cause):
    data = bytearray(encode_las(compress=True))
    data[offset(data)] = ord(replacement)
    assert cause in get_read_error(make_file(tmp_path, "a.laz", bytes(data)))
    assert capfd.readouterr() == ("", "")


def test_rust_panic_becomes_a_format_error_and_an_interrupt_does_not():
    with pytest.raises(FormatError, match="overflow"), wrap_library_errors("a LAS file"):
        raise type("PanicException", (BaseException,), {})("overflow")
    with pytest.raises(KeyboardInterrupt), wrap_library_errors("a LAS file"):
        raise KeyboardInterrupt


def edit_glb(edit):
    """Return the sample GLB after `edit` has changed its JSON document."""
    data = READ_ONLY_SAMPLES["mesh.glb"]()
    json_end = 20 + int.from_bytes(data[12:16], "little")
    document = json.loads(data[20:json_end])
    node = next(node for node in document["nodes"] if "mesh" in node)
    edit(document, node, document["accessors"][document["meshes"][0]["primitives"][0]["attributes"]["POSITION"]])
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    body = struct.pack("<I4s", len(text), b"JSON") + text + data[json_end:]
    return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body


GLB_FEATURES = {
    "EXT_mesh_gpu_instancing": lambda document, *_: document.update(extensionsUsed=["EXT_mesh_gpu_instancing"]),
    "KHR_draco": lambda document, *_: document.update(extensionsRequired=["KHR_draco_mesh_compression"]),
    "EXT_unknown": lambda document, *_: document.update(extensionsRequired=["EXT_unknown"]),
    "CESIUM_RTC": lambda document, *_: document.update(extensionsUsed=["CESIUM_RTC"]),
    "external buffer": lambda document, *_: document["buffers"][0].update(uri="mesh.bin"),
    "sparse accessor": lambda _, __, positions: positions.update(sparse={"count": 1}),
    "missing vertex data": lambda _, __, positions: positions.pop("bufferView"),
    "skinned": lambda _, node, __: node.update(skin=0),
    "morph targets": lambda _, node, __: node.update(weights=[0.5]),
    "camera": lambda _, node, __: node.update(camera=0),
}


@pytest.mark.parametrize("feature", GLB_FEATURES)
def test_unsupported_gltf_feature_is_refused(tmp_path, feature):
    assert feature in get_read_error(make_file(tmp_path, "a.glb", edit_glb(GLB_FEATURES[feature])))


def test_gltf_extension_for_appearance_is_accepted(tmp_path):
    data = edit_glb(lambda document, *_: document.update(extensionsRequired=["KHR_texture_transform"]))
    assert np.allclose(read_scan(make_file(tmp_path, "a.glb", data)).points, POINTS)


RNG = np.random.default_rng(0)
POSITIVE_POINTS, FRACTIONS, BYTES = RNG.uniform(0, 5, (1200, 3)), RNG.random((1200, 3)), RNG.integers(0, 256, (1200, 3))
OTHER_BIN_LAYOUTS = {
    "x, y, z": (POSITIVE_POINTS * [8, 4, 1]).astype("<f4"),
    "nuScenes": np.c_[POSITIVE_POINTS, BYTES[:, 0], np.arange(1200) % 32].astype("<f4"),
    "8-bit colors": np.c_[POSITIVE_POINTS, BYTES].astype("<f4"),
    "colors from 0 to 1": np.c_[POSITIVE_POINTS, FRACTIONS].astype("<f4"),
    "intensity and colors": np.c_[POSITIVE_POINTS, FRACTIONS[:, 0], BYTES].astype("<f4"),
    "eight columns": np.c_[POSITIVE_POINTS, FRACTIONS[:, 0], BYTES, BYTES[:, 0]].astype("<f4"),
    "float64": np.c_[POSITIVE_POINTS, FRACTIONS[:, 0]],
    "round float64": np.c_[BYTES, BYTES[:, 0]].astype("<f8"),
}


@pytest.mark.parametrize("layout", OTHER_BIN_LAYOUTS)
def test_other_bin_layout_is_refused(tmp_path, layout):
    assert "not a KITTI scan" in get_read_error(make_file(tmp_path, "a.bin", OTHER_BIN_LAYOUTS[layout].tobytes()))


@pytest.mark.parametrize("beam_count", [1, 16, 40, 64])
@pytest.mark.parametrize("name", ["a.bin", "a.pcd.bin"])
def test_sweep_with_interleaved_beams_is_read(tmp_path, name, beam_count):
    index = np.arange(4000)
    ring = index % beam_count
    elevation, azimuth = np.radians((ring // 2 * 30 / beam_count) - 15 * (1 - ring % 2)), index // beam_count * 0.004
    directions = np.c_[np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)]
    points = directions * np.minimum(20, 1.7 / np.maximum(-directions[:, 2:], 1e-9))
    table = np.c_[points, np.resize(BYTES, 4000), ring][:, : 4 + name.count(".pcd")]
    assert np.allclose(read_scan(make_file(tmp_path, name, table.astype("<f4").tobytes())).points, points)


def test_missing_file_and_directory_are_refused(tmp_path):
    assert "No such file" in get_read_error(tmp_path / "gone.ply")
    assert "directory" in get_read_error(tmp_path)


@pytest.mark.parametrize("array", [POINTS.T, POINTS[:0], POINTS.astype(str), POINTS * 1j, [[1, 2, 3], [4]], None])
def test_invalid_array_is_refused(array):
    with pytest.raises(InputError, match=r"^source: "):
        make_scan_from_array(array, "source")


FRAGMENTS = st.sampled_from(
    [b"", b"\n", b" ", b"-", b"0", b"nan", b"1e999", HUGE_COUNT, b"\xff" * 4, b'"', b",", b"#", b"/"]
)
MUTATIONS = st.lists(st.tuples(st.integers(0, 4_000), st.integers(0, 6), FRAGMENTS | st.binary(max_size=3)), max_size=4)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", FUZZED)
def test_mutated_file_gives_a_scan_or_a_one_line_error_in_bounded_memory(tmp_path, name):
    original = make_file(tmp_path, name).read_bytes()
    output = tmp_path / f"out{get_output_suffix(tmp_path / name)}"
    write_transformed_scan(read_scan(tmp_path / name), TRANSFORM, output)  # imports do not count towards the cap

    @given(MUTATIONS)
    def check_mutated_file(mutations):
        data = bytearray(original)
        for offset, length, fragment in mutations:
            data[offset % len(data) : offset % len(data) + length] = fragment
        tracemalloc.start()
        try:
            scan = read_scan(make_file(tmp_path, name, bytes(data)))
            assert np.isfinite(scan.points[scan.triangles]).all()
            write_transformed_scan(scan, TRANSFORM, output, force=True)
        except PcregError as error:
            assert "\n" not in str(error)
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < MEMORY_CAP

    check_mutated_file()
