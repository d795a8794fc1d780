import os
import sys

import numpy as np
import pytest
from shapes import REFERENCE, SOURCE, make_asymmetric_mesh, make_scan_pair

import pcreg
from pcreg.geometry.pyramid import build_pyramid
from pcreg.geometry.transforms import sample_random_rotation
from pcreg.networks.bundled import get_bundled_weights_path
from pcreg.networks.runtime import load_graphite
from pcreg.options import Device


@pytest.fixture(scope="module")
def patches():
    pyramid = build_pyramid(
        make_scan_pair(make_asymmetric_mesh(0))[1].astype(np.float32), 0.05, 1024, np.random.default_rng(0)
    )
    return pyramid.build_node_table()[
        pyramid.get_patch_indices(np.arange(0, len(pyramid.base.points), 5), (16, 24, 24))
    ]


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs the torch extra")


def compute_descriptors(patches, *weights):
    return load_graphite(weights, Device.CPU).run_batch(patches, np.arange(1))[0]


def test_descriptors_are_invariant_to_pose_and_normal_signs(patches):
    rng = np.random.default_rng(0)
    rotation, transformed = sample_random_rotation(rng), patches.copy()
    transformed[..., :3] = patches[..., :3] @ rotation + 5
    transformed[..., 3:6] = patches[..., 3:6] @ rotation * rng.choice([-1, 1], (*patches.shape[:2], 1))
    descriptors = compute_descriptors(patches)
    assert descriptors.shape == (len(patches), 32)
    assert np.allclose(np.linalg.norm(descriptors, axis=1), 1, atol=1e-5)
    assert np.median(np.abs(compute_descriptors(transformed) - descriptors).max(1)) < 1e-3


def test_descriptors_are_not_invariant_to_reflection(patches):
    mirrored = patches * np.float32([-1, 1, 1, -1, 1, 1, 1])
    assert np.vecdot(compute_descriptors(patches), compute_descriptors(mirrored)).mean() < 0.9


def test_bundled_onnx_and_safetensors_agree(patches, torch):
    assert np.allclose(
        compute_descriptors(patches),
        compute_descriptors(patches, get_bundled_weights_path("graphite.safetensors")),
        atol=1e-3,
    )


def test_bundled_onnx_contains_no_source_paths():
    assert b".py" not in get_bundled_weights_path("graphite.onnx").read_bytes().replace(b".pytorch", b"")


@pytest.mark.parametrize("is_zip_format", [True, False])
def test_loading_a_checkpoint_executes_no_code(tmp_path, torch, is_zip_format):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    torch.save(
        {"state_dict": DirectoryCreator()}, tmp_path / "unsafe.pth", _use_new_zipfile_serialization=is_zip_format
    )
    with pytest.raises(pcreg.InputError, match=r"unsafe\.pth"):
        pcreg.align(SOURCE, REFERENCE, weights=tmp_path / "unsafe.pth")
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    "name", ["missing.onnx", "invalid.onnx", "invalid.safetensors", "invalid.pth", "other.pth", "newer.pth"]
)
def test_invalid_checkpoint_error_names_the_file(tmp_path, torch, name):
    for invalid_name in ("invalid.onnx", "invalid.safetensors", "invalid.pth"):
        (tmp_path / invalid_name).write_text("not a checkpoint")
    torch.save({"weight": torch.ones(3)}, tmp_path / "other.pth")
    torch.save({"network": "graphite", "format_version": "99"}, tmp_path / "newer.pth")
    with pytest.raises(pcreg.InputError, match=name):
        pcreg.align(SOURCE, REFERENCE, weights=tmp_path / name)


def test_unavailable_device_raises_option_error(torch):
    if torch.cuda.is_available():
        pytest.skip("this machine has a GPU")
    with pytest.raises(pcreg.OptionError, match="cuda"):
        pcreg.align(SOURCE, REFERENCE, device="cuda")


def test_missing_extra_error_includes_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "custom.pth").touch()
    with pytest.raises(pcreg.MissingExtraError, match=r"pip install .*\[torch\]"):
        pcreg.align(SOURCE, REFERENCE, weights=tmp_path / "custom.pth")
