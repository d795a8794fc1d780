"""Output of the results of `pcreg benchmark`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import typer

from pcreg.cli.terminal import make_plain_text, print_message, stdout
from pcreg.options import Device

if TYPE_CHECKING:
    from pcreg.evaluation.results import BenchmarkResults, Row

METRIC_FORMATS = {  # each key's label and number format
    "pairs": ("pairs", ","),
    "recall": ("recall", ".1%"),
    "feature_match_recall": ("feature-match recall", ".1%"),
    "inlier_ratio": ("inlier ratio", ".1%"),
    "registration_pairs": ("pairs to register", ","),
    "registration_recall": ("registration recall", ".1%"),
    "r_mse": ("Euler MSE, deg^2", ".4g"),
    "r_rmse": ("Euler RMSE, deg", ".4g"),
    "r_mae": ("Euler MAE, deg", ".4g"),
    "t_mse": ("translation MSE", ".3g"),
    "t_rmse": ("translation RMSE", ".3g"),
    "t_mae": ("translation MAE", ".3g"),
    "rotation_error": ("rotation mean, deg", ".4g"),
    "rotation_median": ("rotation median, deg", ".4g"),
    "translation_error": ("translation mean", ".3g"),
    "translation_median": ("translation median", ".3g"),
    "chamfer": ("modified Chamfer", ".3g"),
    "over_5_degrees": ("over 5 deg", ".1%"),
    "right_aligned": ("correct and aligned", ","),
    "wrong_aligned": ("incorrect and aligned", ","),
    "seconds": ("seconds per pair", ".3f"),
}
SCENE_NAMES = {  # as in the published tables
    "7-scenes-redkitchen": "Kitchen",
    "sun3d-home_at-home_at_scan1_2013_jan_1": "Home 1",
    "sun3d-home_md-home_md_scan9_2012_sep_30": "Home 2",
    "sun3d-hotel_uc-scan3": "Hotel 1",
    "sun3d-hotel_umd-maryland_hotel1": "Hotel 2",
    "sun3d-hotel_umd-maryland_hotel3": "Hotel 3",
    "sun3d-mit_76_studyroom-76-1studyroom2": "Study",
    "sun3d-mit_lab_hj-lab_hj_tea_nov_2_2012_scan1_erika": "MIT Lab",
}


class TableLayout(NamedTuple):
    """Metrics are the rows of a table, since there are too many to fit the terminal's width."""

    table_keys: tuple[str, ...]  # the keys whose values each get a table
    column_key: str  # the key whose values each get a column


MODELNET_LAYOUT = TableLayout(("protocol", "keep", "separate_noise"), "method")
THREEDMATCH_LAYOUT = TableLayout(("method",), "scene")
PAIRS_LAYOUT = TableLayout((), "method")
MAX_COLUMN_COUNT = 4  # value columns per table, to fit 80 characters


def output_results(
    results: BenchmarkResults,
    layout: TableLayout,
    device: Device,
    as_json: bool,
    csv_path: Path | None,
    plot_path: Path | None,
    force: bool,
) -> None:
    """Print the results before writing the files, so that a write error does not lose them."""
    from pcreg.evaluation.results import group_rows, write_results

    if as_json:
        typer.echo(json.dumps({"results": results.summaries, "data": results.data_description, "device": device}))
    else:
        print_message(f"{results.data_description}; on the {device}")
        for values, rows in group_rows(results.summaries, *layout.table_keys).items():
            settings = [(key, value) for key, value in zip(layout.table_keys, values, strict=True) if value]
            title = ", ".join(key.replace("_", " ") if value is True else f"{key} {value}" for key, value in settings)
            for start in range(0, len(rows), MAX_COLUMN_COUNT):
                print_table(title, rows[start : start + MAX_COLUMN_COUNT], layout.column_key)
            for line in dict.fromkeys(map(format_settings, rows)):
                print_message(line, "dim")
    write_results(results, csv_path, plot_path, force)
    for path in (csv_path, plot_path):
        if path and not as_json:
            print_message(f"wrote {path}")


def print_table(title: str, rows: list[Row], column_key: str) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.table import Table

    table = Table(box=SIMPLE_HEAD)
    table.add_column(make_plain_text(title), overflow="fold")
    for row in rows:
        table.add_column(
            make_plain_text(SCENE_NAMES.get(row[column_key]) or row[column_key]), justify="right", overflow="fold"
        )
    for key, (label, format_spec) in METRIC_FORMATS.items():
        if any(row.get(key) is not None for row in rows):
            table.add_row(label, *("-" if row[key] is None else format(row[key], format_spec) for row in rows))
    stdout.print(table, soft_wrap=False)


def format_settings(row: Row) -> str:
    checkpoints = ", ".join(row["checkpoints"]) or "none"
    icp = "on" if row["icp"] else "off"
    return f"  {row['method']}: checkpoints {checkpoints}; normals {row['normals']}; ICP {icp}"
