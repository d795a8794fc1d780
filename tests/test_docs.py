import re
from pathlib import Path

import pytest

import pcreg

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "weights" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPETS = [code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("code", SNIPPETS, ids=range(len(SNIPPETS)))
def test_python_snippets_run_and_succeed(code, monkeypatch):
    monkeypatch.chdir(ROOT)
    namespace = {}
    exec(code, namespace)
    assert any(
        value.verdict == "aligned" if name == "result" else isinstance(value, pcreg.Keypoints) and len(value.points)
        for name, value in namespace.items()
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_link_targets_exist(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
