import csv

import numpy as np
import pytest
from shapes import compute_mean_error

import pcreg


def read_suite_rows(shared_directory, suite):
    with (shared_directory / "scans" / f"{suite}.csv").open() as file:
        return list(csv.DictReader(file))


def parse_true_transform(row):
    return np.array([[float(row[f"t{i}{j}"]) for j in range(4)] for i in range(3)] + [[0, 0, 0, 1]])


def test_bunny_error_is_below_200_micrometers(shared_directory):
    row = read_suite_rows(shared_directory, "objects")[0]  # with the roles swapped
    source, reference = (shared_directory / "scans" / row[side] for side in ("reference", "source"))
    result = pcreg.align(source, reference)
    assert (source.name, reference.name, result.verdict) == ("bun045.ply", "bun000.ply", "aligned")
    assert (
        compute_mean_error(result.transform, np.linalg.inv(parse_true_transform(row)), pcreg.read(source).points)
        < 0.0002
    )


@pytest.mark.parametrize("suite", ["objects_noisy", "rooms", "large", "survey", "lidar"])
def test_the_first_pair_of_each_suite(shared_directory, suite):
    row = read_suite_rows(shared_directory, suite)[0]
    source, reference = (pcreg.read(shared_directory / "scans" / row[side]) for side in ("source", "reference"))
    result = pcreg.align(source, reference, method="graphite")
    assert result.verdict == "aligned"
    assert compute_mean_error(result.transform, parse_true_transform(row), source.points) < float(row["max_distance"])


def test_unrelated_scans_are_not_aligned(shared_directory):
    for row in read_suite_rows(shared_directory, "unrelated")[::15]:
        assert (
            pcreg.align(*(shared_directory / "scans" / row[side] for side in ("source", "reference"))).verdict
            != "aligned"
        )
