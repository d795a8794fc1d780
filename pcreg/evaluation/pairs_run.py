"""The benchmark on a user-supplied table of pairs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from pcreg.evaluation.methods import BenchmarkConfig, describe_method, run_method
from pcreg.evaluation.metrics import MAX_ROTATION_ERROR_DEGREES, compute_isotropic_errors, compute_mean, compute_median
from pcreg.evaluation.results import BenchmarkResults, Row, get_values, group_rows
from pcreg.evaluation.running import ProgressCallback, map_in_processes, select_evenly_spaced_indices, track_progress
from pcreg.evaluation.suites import ListedPair
from pcreg.formats import read_scan

# The default `max_distance` over the source's diagonal: about the displacement that a 5-degree rotation causes.
DEFAULT_MAX_DISTANCE_RATIO = 0.02


def run_pairs(
    table_path: Path,
    all_pairs: Sequence[ListedPair],
    config: BenchmarkConfig,
    limit: int | None,
    progress_callback: ProgressCallback,
) -> BenchmarkResults:
    pairs = [all_pairs[index] for index in select_evenly_spaced_indices(len(all_pairs), limit)]
    results = map_in_processes(partial(evaluate_pair, config, table_path.parent), pairs, len(pairs), config.device)
    results = track_progress(results, len(pairs), "registering", progress_callback)
    rows = [row for pair_rows in results for row in pair_rows]
    summaries = [
        {"method": method.value} | summarize_rows(method_rows) | describe_method(method, config)
        for method, method_rows in zip(config.methods, group_rows(rows, "method").values(), strict=True)
    ]
    return BenchmarkResults(f"{table_path}: {len(all_pairs):,} pairs", summaries, rows)


def evaluate_pair(config: BenchmarkConfig, directory: Path, pair: ListedPair) -> list[Row]:
    """Return one row per method. The pair's paths are relative to `directory`."""
    source, reference = read_scan(directory / pair.source), read_scan(directory / pair.reference)
    diagonal = float(np.linalg.norm(np.ptp(source.bounds, axis=0)))
    max_degrees = pair.max_degrees or MAX_ROTATION_ERROR_DEGREES
    max_distance = pair.max_distance or DEFAULT_MAX_DISTANCE_RATIO * diagonal
    ground_truth, rows = pair.reference_from_source, []
    for method in config.methods:
        estimate, verdict, seconds = run_method(method, config, source, reference)
        is_correct, rotation_error, translation_error = False, None, None
        if ground_truth is not None:
            rotation_error = compute_isotropic_errors(estimate, ground_truth)["rotation_error"]
            # Taken at the source's centroid: far from the origin, rotation error dominates the translation columns.
            translation_error = float(np.linalg.norm((estimate - ground_truth) @ np.r_[source.points.mean(0), 1]))
            is_correct = rotation_error < max_degrees and translation_error < max_distance
        rows.append(
            {"method": method.value, "source": pair.source, "reference": pair.reference, "verdict": verdict}
            | {"right": is_correct, "rotation_error": rotation_error, "translation_error": translation_error}
            | {"seconds": seconds}
        )
    return rows


def summarize_rows(rows: Sequence[Row]) -> Row:
    """A pair without a ground truth is excluded from recall and errors, and is a false positive if it is aligned."""
    rotation_errors, translation_errors = get_values(rows, "rotation_error"), get_values(rows, "translation_error")
    aligned_correctness = [row["right"] for row in rows if row["verdict"] == "aligned"]
    has_verdict = rows[0]["verdict"] is not None
    return {
        "pairs": len(rows),
        "recall": compute_mean([row["right"] for row in rows if row["rotation_error"] is not None]),
        "right_aligned": aligned_correctness.count(True) if has_verdict else None,
        "wrong_aligned": aligned_correctness.count(False) if has_verdict else None,
        "rotation_error": compute_mean(rotation_errors),
        "rotation_median": compute_median(rotation_errors),
        "translation_error": compute_mean(translation_errors),
        "translation_median": compute_median(translation_errors),
        "over_5_degrees": compute_mean([error > MAX_ROTATION_ERROR_DEGREES for error in rotation_errors]),
        "seconds": compute_mean(get_values(rows, "seconds")),
    }
