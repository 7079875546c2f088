import gc
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from roost.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def roost(tmp_path, monkeypatch):
    """Runs a command line in a scratch folder that holds a copy of the examples."""
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("ROOST_DEBUG", raising=False)

    def run(line, stdin=None):
        return CliRunner().invoke(main, shlex.split(line), input=stdin, catch_exceptions=False)

    yield run
    gc.unfreeze()
