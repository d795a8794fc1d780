"""KITTI's LiDAR sweeps: float32 x, y, z and intensity, with no header."""

from pathlib import Path

import numpy as np

from pcreg.arrays import Floats
from pcreg.file_errors import FormatError
from pcreg.formats.fields import XYZ, iterate_row_blocks, make_named_fields
from pcreg.formats.scan import FileData

COLUMNS = (*XYZ, "intensity")
NUSCENES_SUFFIX = ".pcd.bin"  # the same, with the ring index as a fifth column
MAX_COORDINATE, MAX_INTENSITY = 1e8, 65_535
CANDIDATE_COLUMN_COUNTS = range(3, 13)
SAMPLE_VALUE_COUNT = 6_000
MIN_SCORE_GAIN = 0.02
# A multiple of the true column count also separates a sensor's interleaved beams, so it needs stronger evidence.
MIN_SCORE_GAIN_OF_MULTIPLE = 0.25


def read_file(path: Path) -> FileData:
    names = (*COLUMNS, "ring") if path.name.lower().endswith(NUSCENES_SUFFIX) else COLUMNS
    data, row_size = path.read_bytes(), 4 * len(names)
    if len(data) % row_size:
        raise FormatError(f"is truncated or not a KITTI scan: its size is no multiple of {row_size} bytes")
    if data.isascii() and b"\0" not in data:
        raise FormatError("is text, not a KITTI scan")
    table = np.frombuffer(data, "<f4").reshape(-1, len(names))
    if not _has_plausible_values(table):
        raise FormatError("is not a KITTI scan: its values are not float32 x, y, z and intensity")
    if (column_count := _estimate_column_count(table.ravel(), len(names))) != len(names):
        advice = (
            f"rename it to end in {NUSCENES_SUFFIX} if it is from nuScenes" if column_count == 5 else "save it as .npy"
        )
        raise FormatError(
            f"is not a KITTI scan: its rows seem to have {column_count} values, not {len(names)}; {advice}"
        )
    return FileData(make_named_fields(names, table))


def _has_plausible_values(table: Floats) -> bool:
    for rows in iterate_row_blocks(len(table)):
        block = table[rows]
        magnitudes, intensity = abs(block), block[:, 3]
        if ((magnitudes > MAX_COORDINATE) & (magnitudes < np.inf)).any() or (
            (intensity < 0) | (intensity > MAX_INTENSITY)
        ).any():
            return False
    sample = table.ravel()[:SAMPLE_VALUE_COUNT]
    return len(table) < 3 or bool(sample[::2].any() or not sample.any())  # the low halves of round float64 values are 0


def _estimate_column_count(values: Floats, expected_count: int) -> int:
    """Return the row width that separates `values` into the most distinct columns; `expected_count` by default."""
    start = max(len(values) - SAMPLE_VALUE_COUNT, 0) // 2
    sample = np.nan_to_num(values[start : start + SAMPLE_VALUE_COUNT])
    ranks, magnitude_ranks = (np.sort(keys).searchsorted(keys) for keys in (sample, abs(sample)))
    features = np.array([ranks, abs(ranks - len(sample) / 2), magnitude_ranks, sample % 1 == 0])
    best_count, best_score = expected_count, _score_column_count(features, expected_count)
    for count in CANDIDATE_COLUMN_COUNTS:
        min_gain = MIN_SCORE_GAIN_OF_MULTIPLE if count % best_count == 0 else MIN_SCORE_GAIN
        chance_gain = 4 * count / len(sample)  # four times the expected score of independent values
        if chance_gain < 1 and (score := _score_column_count(features, count)) > best_score + min_gain + chance_gain:
            best_count, best_score = count, score
    return best_count


def _score_column_count(features: Floats, column_count: int) -> float:
    """Return the largest fraction of a feature's variance that the column index explains (the correlation ratio)."""
    row_count = features.shape[1] // column_count
    table = features[:, : row_count * column_count].reshape(len(features), row_count, column_count)
    return float(np.nan_to_num(table.mean(axis=1).var(axis=1) / table.var(axis=(1, 2))).max())
