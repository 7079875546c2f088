import gc
import shlex

import pytest
from click.testing import CliRunner

from roost.cli.main import main


@pytest.fixture
def roost(tmp_path, monkeypatch):
    """Runs a command line in a scratch folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "300")
    monkeypatch.delenv("ROOST_DEBUG", raising=False)
    yield lambda line: CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    gc.unfreeze()
