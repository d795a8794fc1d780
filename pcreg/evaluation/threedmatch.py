"""The 3DMatch reader: fragments in SCENE/cloud_bin_N.ply, and ground truth in SCENE-evaluation/gt.log and gt.info."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcreg.arrays import Floats
from pcreg.errors import InputError
from pcreg.file_errors import FormatError, wrap_file_errors
from pcreg.formats.text_normalization import normalize_text


class FragmentPair(NamedTuple):
    scene: str
    source: Path
    reference: Path
    reference_from_source: Floats  # 4x4 ground truth
    information_matrix: Floats | None  # 6x6; None for consecutive fragments, which registration recall excludes


def read_fragment_pairs(data_directory: Path, poses_directory: Path) -> list[FragmentPair]:
    """Return the pairs that `poses_directory` lists for every scene with fragments in `data_directory`."""
    for directory in (data_directory, poses_directory):
        if not directory.is_dir():
            raise InputError(f"{directory}: no such directory")
    pairs = []
    for log_path in sorted(poses_directory.glob("*/gt.log")):
        scene_directory = data_directory / log_path.parent.name.removesuffix("-evaluation")
        if scene_directory.is_dir():
            pairs += read_scene_pairs(scene_directory, log_path)
    if not pairs:
        raise InputError(
            f"{poses_directory}: has no SCENE-evaluation/gt.log with pairs of a SCENE directory in {data_directory}"
        )
    return pairs


def read_scene_pairs(scene_directory: Path, log_path: Path) -> list[FragmentPair]:
    info_path = log_path.with_suffix(".info")
    transforms, information_matrices = read_matrix_records(log_path, 4), read_matrix_records(info_path, 6)
    pairs = []
    for (reference_index, source_index), reference_from_source in transforms.items():
        source, reference = (scene_directory / f"cloud_bin_{index}.ply" for index in (source_index, reference_index))
        information_matrix = information_matrices.get((reference_index, source_index))
        if missing_paths := [path for path in (source, reference) if not path.is_file()]:
            raise InputError(f"{missing_paths[0]}: is listed in {log_path}, but missing")
        if abs(np.linalg.det(reference_from_source) - 1) > 0.1:
            raise InputError(f"{log_path}: the matrix of the pair {reference_index} {source_index} is not rigid")
        if information_matrix is None:
            raise InputError(f"{info_path}: has no matrix for the pair {reference_index} {source_index}")
        if source_index - reference_index <= 1:
            information_matrix = None
        pairs.append(FragmentPair(scene_directory.name, source, reference, reference_from_source, information_matrix))
    return pairs


def read_matrix_records(path: Path, size: int) -> dict[tuple[int, int], Floats]:
    """Each record is a line `i j fragment_count`, followed by a `size` x `size` matrix."""
    with wrap_file_errors(path, InputError):
        try:
            records = np.array(normalize_text(path.read_bytes()).split(), float).reshape(-1, 3 + size * size)
        except ValueError:
            records = np.full((1, 3), np.nan)
        if not np.isfinite(records).all() or (records[:, :3] % 1).any():
            raise FormatError(f"is not a list of lines `i j n`, each followed by a {size}x{size} matrix")
    return {(int(record[0]), int(record[1])): record[3:].reshape(size, size) for record in records}
