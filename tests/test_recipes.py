"""The manual's recipes that write files, each run in a temporary directory."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from shapes import EXAMPLES

# Page name -> the outputs of its commands, and the outputs of its script.
EXPECTED_OUTPUTS = {
    "reports": (["report.html", "keypoints.png"], ["report.html", "keypoints.html"]),
    "inspection": (["deviation.ply"], ["deviation.csv"]),
    "batch": (
        ["checked/source_to_reference.ply", "aligned/reference_to_source.ply", "aligned/results.jsonl"],
        ["results/source_to_reference.transform.txt"],
    ),
}


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (EXAMPLES.parent / "docs" / f"{page}.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("page", EXPECTED_OUTPUTS)
def test_documented_commands_write_their_outputs(run_cli, page):
    shutil.copytree(EXAMPLES, "examples")
    Path("pairs.csv").write_text("".join(extract_code_blocks(page, "csv")))
    for line in "".join(extract_code_blocks(page, "console")).splitlines():
        assert run_cli(*shlex.split(line)[1:])[0] == 0
    assert all(Path(name).stat().st_size for name in EXPECTED_OUTPUTS[page][0])


@pytest.mark.parametrize("page", EXPECTED_OUTPUTS)
def test_documented_script_writes_its_outputs(tmp_path, page):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    (tmp_path / "recipe.py").write_text(*extract_code_blocks(page, "py"))
    subprocess.run([sys.executable, "recipe.py"], cwd=tmp_path, check=True)
    assert all((tmp_path / name).stat().st_size for name in EXPECTED_OUTPUTS[page][1])
