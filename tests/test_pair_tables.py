import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pcreg
from pcreg.batch_processing.jobs import list_jobs_for_reference
from pcreg.evaluation.suites import MATRIX_COLUMNS, list_pairs

CLEAN_TABLE = "source,reference\nscans/a 1.ply,r.ply\n\N{LATIN SMALL LETTER E WITH ACUTE}.las,r.ply\n"
FILE_NAMES = st.text(" ,;|\"'#aZ\N{EURO SIGN}", max_size=6).map(lambda stem: f"{stem}.ply".strip())


def read_table(directory, content):
    (directory / "pairs.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return pcreg.read_pairs(directory / "pairs.csv")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN_TABLE.replace("\n", "\r\n"),
        CLEAN_TABLE.replace("\n", "\r"),
        "sep=;\n" + CLEAN_TABLE.replace(",", ";"),
        CLEAN_TABLE.replace(",", "\t"),
        CLEAN_TABLE.replace(",", " , "),
        "Site 4, north wing\n\n" + CLEAN_TABLE.replace("\n", ",,\n") + ",,\n# the end\n",
        CLEAN_TABLE.replace("source,reference", "Source file,Target_path"),
        CLEAN_TABLE.replace("source,reference\n", ""),
        CLEAN_TABLE.replace("/", "\\"),
    ],
    ids=["bom", "cr", "semicolons", "tabs", "spaces", "title", "aliases", "no_header", "windows"],
)
def test_table_variants_list_the_same_pairs(tmp_path, text):
    assert read_table(tmp_path, text) == read_table(tmp_path, CLEAN_TABLE)
    assert read_table(tmp_path, text)[0] == pcreg.Job(tmp_path / "scans" / "a 1.ply", tmp_path / "r.ply")


def test_tsv_suffix_is_accepted_and_a_scan_is_rejected(tmp_path):
    (tmp_path / "pairs.tsv").write_text("source\treference\na.ply\tr.ply\n")
    assert pcreg.read_pairs(tmp_path / "pairs.tsv") == [pcreg.Job(tmp_path / "a.ply", tmp_path / "r.ply")]
    with pytest.raises(pcreg.InputError, match="is a scan"):
        pcreg.read_pairs(tmp_path / "a.ply")


def test_batch_and_benchmark_read_the_same_pairs(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in "scans/a.ply", "r.ply":
        (tmp_path / name).touch()
    header = ";".join(["Moving", "Fixed file", *MATRIX_COLUMNS])
    (job,) = read_table(tmp_path, f"Site 4\n{header}\nscans\\a.ply;r.ply;1;0;0;0,5;0;1;0;0;0;0;1;0\n{header}\n")
    (pair,) = list_pairs(tmp_path / "pairs.csv")
    assert (job.source, job.reference) == (tmp_path / pair.source, tmp_path / pair.reference)
    assert (pair.source, pair.reference_from_source[0].tolist()) == ("scans/a.ply", [1, 0, 0, 0.5])


def test_columns_are_found_by_name(tmp_path):
    jobs = read_table(tmp_path, "id,init,reference,output,source\n1,m.txt,r.ply,x.las,a.ply\n2,,r.ply,,b.ply")
    assert jobs[0] == pcreg.Job(tmp_path / "a.ply", tmp_path / "r.ply", "x.las", tmp_path / "m.txt")
    assert jobs[1] == pcreg.Job(tmp_path / "b.ply", tmp_path / "r.ply")


@given(st.lists(st.tuples(FILE_NAMES, FILE_NAMES), min_size=1), st.sampled_from(",;\t"))
def test_arbitrary_file_names_round_trip(tmp_path_factory, pairs, delimiter):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=delimiter).writerows([("source", "reference"), *pairs])
    assert [(job.source.name, job.reference.name) for job in pcreg.read_pairs(path)] == pairs


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("source,reference\n", "lists no pairs"),
        ("x,y,z\n1,2,3\n", "needs a header"),
        (CLEAN_TABLE + "c.ply\n", "line 4: has no reference"),
        (CLEAN_TABLE + "c,d.ply,r.ply\n", "line 4: has more cells than the table's 2 columns"),
        ("source,reference,target\n", "more than one column for the reference"),
        (CLEAN_TABLE.encode("utf-16"), "not UTF-8"),
        (CLEAN_TABLE.encode("cp1252"), "not UTF-8"),
    ],
)
def test_invalid_table_error_names_the_cause(tmp_path, content, cause):
    with pytest.raises(pcreg.InputError, match=rf"pairs\.csv: .*{cause}"):
        read_table(tmp_path, content)


def test_directory_expands_to_its_scans(tmp_path):
    for name in ("b.PLY", "a.las", "model.stl", "notes.md", "._a.las", "a_to_model.transform.txt", "a_to_model.las"):
        (tmp_path / name).touch()
    assert [Path(job.source).name for job in list_jobs_for_reference([tmp_path], tmp_path / "model.stl")] == [
        "a.las",
        "b.PLY",
    ]
