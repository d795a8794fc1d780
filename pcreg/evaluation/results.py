"""Benchmark results and their output files: a CSV with one row per pair, and a plot of recall curves."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pcreg.atomic_files import FileTransaction, validate_output_paths
from pcreg.errors import OutputError

type Row = dict[str, Any]  # plain JSON values; None where a metric does not apply

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet evaluates a cell that starts with one
AXIS_LABELS = {
    "rotation_error": "rotation error, degrees",
    "translation_error": "translation error",
    "inlier_ratio": "inlier ratio",
}
MAX_PLOTTED_DECADES = 5  # below the largest error, so that near-zero errors do not stretch the log axis


@dataclass(frozen=True)
class BenchmarkResults:
    data_description: str
    summaries: list[Row]
    pair_rows: list[Row]  # one for each pair and method


def group_rows(rows: Iterable[Row], *keys: str) -> dict[tuple[Any, ...], list[Row]]:
    """Group the rows by their values of `keys`, in order of first appearance."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row.get(key) for key in keys), []).append(row)
    return groups


def get_values(rows: Iterable[Row], key: str) -> list[Any]:
    """Return the values of `key` that are neither missing nor None."""
    return [value for row in rows if (value := row.get(key)) is not None]


def check_result_paths(csv_path: Path | None, plot_path: Path | None, inputs: Iterable[Path], force: bool) -> None:
    """Raise before the run the errors that `write_results` would raise after it."""
    output_paths = [path for path in (csv_path, plot_path) if path]
    validate_output_paths(output_paths, inputs)
    if csv_path and csv_path.suffix.lower() != ".csv":
        raise OutputError(f"{csv_path}: the table of pairs must end in .csv")
    if plot_path and plot_path.suffix.lower() not in PLOT_SUFFIXES:
        raise OutputError(f"{plot_path}: a plot must end in {', '.join(PLOT_SUFFIXES)}")
    for path in output_paths:
        if path.exists() and not force:
            raise OutputError(f"{path}: already exists; use --force to replace it")


def write_results(results: BenchmarkResults, csv_path: Path | None, plot_path: Path | None, force: bool) -> None:
    with FileTransaction(force=force) as transaction:
        if csv_path:
            with transaction.open(csv_path) as stream:
                stream.write(format_csv(results.pair_rows).encode(errors="backslashreplace"))
        if plot_path:
            with transaction.open(plot_path) as stream:
                plot_recall_curves(results.pair_rows, stream, plot_path.suffix[1:].lower())


def format_csv(rows: Sequence[Row]) -> str:
    def escape_formula(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES) else cell

    buffer = io.StringIO()
    csv.writer(buffer).writerows([rows[0], *(map(escape_formula, row.values()) for row in rows)])
    return buffer.getvalue()


def plot_recall_curves(rows: Sequence[Row], stream: BinaryIO, image_format: str) -> None:
    """For each metric, plot the percentage of pairs that meet a threshold against that threshold."""
    from matplotlib.figure import Figure

    keys = [key for key in AXIS_LABELS if get_values(rows, key)] or ["rotation_error"]
    figure = Figure(figsize=(4.8 * len(keys), 3.8), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        is_error = key != "inlier_ratio"
        nonzero_values = [value for value in get_values(rows, key) if value] or [1]
        maximum = max(nonzero_values)
        x_min, x_max = max(min(nonzero_values), maximum / 10**MAX_PLOTTED_DECADES) / 1.2, 1.2 * maximum
        thresholds = np.geomspace(x_min, x_max, 400) if is_error else np.linspace(0, x_max, 400)
        for color_index, (names, curve_rows) in enumerate(group_rows(rows, "method", "protocol").items()):
            if values := sorted(get_values(curve_rows, key)):
                percentages = 100 * np.searchsorted(values, thresholds, side="right") / len(values)
                label = ", ".join(filter(None, names))
                axes.plot(thresholds, percentages if is_error else 100 - percentages, f"C{color_index}", label=label)
        axes.set(xlabel=AXIS_LABELS[key], ylabel=f"pairs {'within' if is_error else 'above'}, %", ylim=(-1, 101))
        axes.set_xscale("log" if is_error else "linear")
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend()
    figure.savefig(stream, format=image_format, dpi=150)
