"""The 3DMatch benchmark: feature-match recall and registration recall, by scene."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

from pcreg.evaluation.choices import THREEDMATCH_VOXEL_SIZE
from pcreg.evaluation.feature_matching import (
    DESCRIPTOR_NAMES,
    FeatureExtractor,
    compute_mutual_inlier_ratio,
    make_feature_extractor,
)
from pcreg.evaluation.methods import BenchmarkConfig, describe_method, run_method
from pcreg.evaluation.metrics import (
    MAX_RMSE_METERS,
    MIN_INLIER_RATIO,
    compute_information_rmse,
    compute_isotropic_errors,
    compute_mean,
    compute_median,
)
from pcreg.evaluation.results import BenchmarkResults, Row, get_values, group_rows
from pcreg.evaluation.running import ProgressCallback, map_in_processes, select_evenly_spaced_indices, track_progress
from pcreg.evaluation.threedmatch import FragmentPair, read_fragment_pairs
from pcreg.formats import read_scan
from pcreg.parallel import map_in_threads

OFFICIAL_SCENE_COUNT = 8
SKIPPED_REGISTRATION = dict.fromkeys(
    ["verdict", "registered", "rmse", "rotation_error", "translation_error", "seconds"]
)
SUMMED_KEYS = ("pairs", "registration_pairs", "wrong_aligned")  # over scenes; the other metrics are averaged


def run_threedmatch(
    data_directory: Path,
    poses_directory: Path,
    config: BenchmarkConfig,
    *,
    run_registration: bool = True,
    limit: int | None = None,
    progress_callback: ProgressCallback,
) -> BenchmarkResults:
    all_pairs = read_fragment_pairs(data_directory, poses_directory)
    pairs = [all_pairs[index] for index in select_evenly_spaced_indices(len(all_pairs), limit)]
    voxel_size = config.voxel_size or THREEDMATCH_VOXEL_SIZE
    ratios_by_descriptor = {}
    for name in dict.fromkeys(DESCRIPTOR_NAMES[method] for method in config.methods if method in DESCRIPTOR_NAMES):
        ratios = iterate_inlier_ratios(pairs, make_feature_extractor(name, config, voxel_size))
        ratios_by_descriptor[name] = list(
            track_progress(ratios, len(pairs), f"matching with {name}", progress_callback)
        )
    registrations = register_pairs(pairs, config, progress_callback) if run_registration else {}

    rows, summaries = [], []
    for method_index, method in enumerate(config.methods):
        inlier_ratios = ratios_by_descriptor.get(DESCRIPTOR_NAMES.get(method, ""), [None] * len(pairs))
        method_rows = [
            {"method": method.value, "scene": pair.scene, "source": pair.source.name, "reference": pair.reference.name}
            | {"inlier_ratio": inlier_ratios[index]}
            | (registrations[index][method_index] if index in registrations else SKIPPED_REGISTRATION)
            for index, pair in enumerate(pairs)
        ]
        rows += method_rows
        scene_summaries = [
            {"scene": scene} | summarize_rows(scene_rows)
            for (scene,), scene_rows in group_rows(method_rows, "scene").items()
        ]
        settings = {"descriptor": DESCRIPTOR_NAMES.get(method), **describe_method(method, config)}
        for summary in [*scene_summaries, aggregate_scenes(scene_summaries)]:
            summaries.append({"method": method.value} | summary | settings)
    description = (
        f"{data_directory}: {len({pair.scene for pair in all_pairs})} scenes (3DMatch has {OFFICIAL_SCENE_COUNT}), "
        f"{len(all_pairs):,} pairs listed in {poses_directory}; voxel {voxel_size:g}"
    )
    return BenchmarkResults(description, summaries, rows)


def iterate_inlier_ratios(pairs: Sequence[FragmentPair], extractor: FeatureExtractor) -> Iterator[float]:
    """Features are extracted once per fragment, and only those of one scene are held in memory."""
    for _, scene_pairs in groupby(pairs, lambda pair: pair.scene):
        yield from compute_scene_inlier_ratios(list(scene_pairs), extractor)


def compute_scene_inlier_ratios(pairs: Sequence[FragmentPair], extractor: FeatureExtractor) -> Iterator[float]:
    paths = sorted({path for pair in pairs for path in (pair.source, pair.reference)})
    features = dict(zip(paths, map_in_threads(extractor, paths), strict=True))

    def match_pair(pair: FragmentPair) -> float:
        return compute_mutual_inlier_ratio(features[pair.source], features[pair.reference], pair.reference_from_source)

    return map_in_threads(match_pair, pairs)


def register_pairs(
    pairs: Sequence[FragmentPair], config: BenchmarkConfig, progress_callback: ProgressCallback
) -> dict[int, list[Row]]:
    """Register the non-consecutive pairs. Returns one row per method for each, keyed by its index in `pairs`."""
    tasks = {index: pair for index, pair in enumerate(pairs) if pair.information_matrix is not None}
    results = map_in_processes(partial(evaluate_pair, config), tasks.values(), len(tasks), config.device)
    return dict(zip(tasks, track_progress(results, len(tasks), "registering", progress_callback), strict=True))


def evaluate_pair(config: BenchmarkConfig, pair: FragmentPair) -> list[Row]:
    assert pair.information_matrix is not None
    source, reference, rows = read_scan(pair.source), read_scan(pair.reference), []
    for method in config.methods:
        estimate, verdict, seconds = run_method(method, config, source, reference)
        rmse = compute_information_rmse(estimate, pair.reference_from_source, pair.information_matrix)
        errors = compute_isotropic_errors(estimate, pair.reference_from_source)
        is_registered = rmse <= MAX_RMSE_METERS
        rows.append({"verdict": verdict, "registered": is_registered, "rmse": rmse, **errors, "seconds": seconds})
    return rows


def summarize_rows(rows: Sequence[Row]) -> Row:
    """As in the usual evaluation, the median errors cover only the successfully registered pairs."""
    registered_rows = [row for row in rows if row["registered"]]
    inlier_ratios, successes = get_values(rows, "inlier_ratio"), get_values(rows, "registered")
    false_positive_count = sum(row["verdict"] == "aligned" and not row["registered"] for row in rows)
    return {
        "pairs": len(rows),
        "feature_match_recall": compute_mean([ratio > MIN_INLIER_RATIO for ratio in inlier_ratios]),
        "inlier_ratio": compute_mean(inlier_ratios),
        "registration_pairs": len(successes) or None,
        "registration_recall": compute_mean(successes),
        "rotation_median": compute_median(get_values(registered_rows, "rotation_error")),
        "translation_median": compute_median(get_values(registered_rows, "translation_error")),
        "wrong_aligned": false_positive_count if get_values(rows, "verdict") else None,
        "seconds": compute_mean(get_values(rows, "seconds")),
    }


def aggregate_scenes(scene_summaries: Sequence[Row]) -> Row:
    """Each scene has the same weight, regardless of its pair count."""
    aggregate: Row = {"scene": "mean"}
    for key in scene_summaries[0]:
        if key != "scene":
            values = get_values(scene_summaries, key)
            aggregate[key] = sum(values) if key in SUMMED_KEYS and values else compute_mean(values)
    return aggregate
