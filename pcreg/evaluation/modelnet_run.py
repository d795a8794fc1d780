"""The ModelNet40 benchmark: runs each method on the pairs of each protocol."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from pcreg.errors import InputError
from pcreg.evaluation.choices import DEFAULT_KEEP_RATIO, SYNTHETIC_DATA, Protocol
from pcreg.evaluation.methods import BenchmarkConfig, describe_method, run_method
from pcreg.evaluation.metrics import (
    MAX_ROTATION_ERROR_DEGREES,
    compute_anisotropic_errors,
    compute_isotropic_errors,
    compute_median,
    compute_modified_chamfer,
)
from pcreg.evaluation.modelnet import SEEN_CLASS_COUNT, open_split
from pcreg.evaluation.protocols import ShapePair, make_shape_pair, select_test_shapes
from pcreg.evaluation.results import BenchmarkResults, Row, get_values, group_rows
from pcreg.evaluation.running import ProgressCallback, map_in_processes, select_evenly_spaced_indices, track_progress
from pcreg.evaluation.splits import Split

AVERAGED_KEYS = ("rotation_error", "translation_error", "chamfer", "r_mse", "r_mae", "t_mse", "t_mae", "seconds")


def open_test_split(data: str | None, progress_callback: ProgressCallback) -> Split:
    """`data` is a path, SYNTHETIC_DATA, or None for the downloaded archive."""
    if data == SYNTHETIC_DATA:
        from pcreg.evaluation.meshes import generate_synthetic_split

        return generate_synthetic_split()
    if data:
        return open_split(Path(data).expanduser(), "test")
    from pcreg.evaluation.download import fetch_modelnet_archive

    return open_split(fetch_modelnet_archive(progress_callback), "test")


def run_modelnet(
    split: Split,
    protocols: Sequence[Protocol],
    config: BenchmarkConfig,
    *,
    keep_ratio: float = DEFAULT_KEEP_RATIO,
    separate_noise: bool = False,
    limit: int | None = None,
    progress_callback: ProgressCallback,
) -> BenchmarkResults:
    protocol_options: dict[Protocol, Row] = {
        Protocol.CROP: {"keep": keep_ratio},
        Protocol.DCP_NOISE: {"separate_noise": separate_noise},
    }
    rows, summaries = [], []
    for protocol in dict.fromkeys(protocols):
        shape_indices = select_test_shapes(protocol, split.labels).tolist()
        if not shape_indices:
            raise InputError(f"{split.description}; {protocol} needs classes after the first {SEEN_CLASS_COUNT}")
        seeds = select_evenly_spaced_indices(len(shape_indices), limit)
        tasks = (
            (
                {"protocol": protocol.value, "pair": seed, "label": int(split.labels[shape_indices[seed]])},
                make_shape_pair(protocol, split.cloud(shape_indices[seed]), seed, keep_ratio, separate_noise),
            )
            for seed in seeds
        )
        results = map_in_processes(partial(evaluate_pair, config, protocol), tasks, len(seeds), config.device)
        results = track_progress(results, len(seeds), protocol, progress_callback)
        protocol_rows = [row for pair_rows in results for row in pair_rows]
        rows += protocol_rows
        for method, method_rows in zip(config.methods, group_rows(protocol_rows, "method").values(), strict=True):
            summaries.append(
                {"method": method.value, "protocol": protocol.value, **protocol_options.get(protocol, {})}
                | summarize_rows(method_rows)
                | describe_method(method, config, split.has_normals and not protocol.is_dcp)
            )
    return BenchmarkResults(split.description, summaries, rows)


def evaluate_pair(config: BenchmarkConfig, protocol: Protocol, task: tuple[Row, ShapePair]) -> list[Row]:
    """Return one row per method. `task` holds the columns that identify the pair, and the pair."""
    identifiers, (source, reference, ground_truth, complete_reference) = task
    rows = []
    for method in config.methods:
        estimate, verdict, seconds = run_method(method, config, source, reference)
        errors = compute_isotropic_errors(estimate, ground_truth)
        errors |= compute_anisotropic_errors(estimate, ground_truth, "zyx" if protocol.is_dcp else "xyz")
        errors["chamfer"] = compute_modified_chamfer(estimate, ground_truth, source, reference, complete_reference)
        rows.append({"method": method.value, **identifiers, "verdict": verdict, **errors, "seconds": seconds})
    return rows


def summarize_rows(rows: Sequence[Row]) -> Row:
    """Every pair is included, regardless of its verdict."""
    means = {key: float(np.mean(get_values(rows, key))) for key in AVERAGED_KEYS}
    incorrect_rows = [row for row in rows if row["rotation_error"] > MAX_ROTATION_ERROR_DEGREES]
    return {
        "pairs": len(rows),
        **means,
        "r_rmse": means["r_mse"] ** 0.5,
        "t_rmse": means["t_mse"] ** 0.5,
        "rotation_median": compute_median(get_values(rows, "rotation_error")),
        "translation_median": compute_median(get_values(rows, "translation_error")),
        "over_5_degrees": len(incorrect_rows) / len(rows),
        "wrong_aligned": get_values(incorrect_rows, "verdict").count("aligned") if rows[0]["verdict"] else None,
    }
