import sys
from pathlib import Path

import pytest
from hypothesis import settings

from pcreg.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared_directory():
    """The third-party scans and sample files, which are stored next to the checkout."""
    directory = ROOT.parent / "shared"
    if not directory.is_dir():
        pytest.skip("the ../shared data directory is absent")
    return directory


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Return a function that runs the CLI in an empty directory and returns its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["pcreg", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command
