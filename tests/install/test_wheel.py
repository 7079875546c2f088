"""The wheel, with no installer. check_installers.py tries the real ones."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "pi-and-jetson"
# A module that is None in `sys.modules` can't be imported.
WITH_NO_EXTRAS = """
import sys
sys.modules.update(re2=None, psycopg=None, highspy=None)
import roost.cli.main
assert roost.__file__.startswith(sys.argv.pop(1)), roost.__file__
roost.cli.main.main()
"""


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def roost_in(site, *arguments):
    command = [sys.executable, "-c", WITH_NO_EXTRAS, site, *arguments]
    environ = {**os.environ, "PYTHONPATH": str(site)}
    return subprocess.run(command, cwd=site.parent, env=environ, capture_output=True, text=True)


def files_in(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(path) for path in paths if "__pycache__" not in path.parts}


def test_it_holds_every_file_of_the_package(unpacked):
    packed = files_in(unpacked / "roost")
    assert packed == files_in(ROOT / "src" / "roost")
    assert {"py.typed", "schemas/plan.json"} <= packed


def test_it_plans_with_no_extras(unpacked):
    files = "-f", EXAMPLE / "compose.yml", "--cluster", EXAMPLE / "cluster.yml"
    done = roost_in(unpacked, "plan", *files)
    assert done.returncode == 0, done.stderr
    assert "jetson-nano" in done.stdout


def test_it_drains_and_sizes_with_no_extras(unpacked):
    stack = ROOT / "examples" / "maintenance"
    files = "-f", stack, "--cluster", stack / "cluster.yml"
    assert "no downtime" in roost_in(unpacked, "drain", "a", *files).stdout
    assert "Remove 1" in roost_in(unpacked, "size", *files).stdout


def test_a_missing_extra_names_a_command_that_installs_it(unpacked):
    listen, engine = (f"unix://{unpacked.parent / name}" for name in ("gateway", "engine"))
    ledger = f"postgresql:///roost?host={unpacked.parent}"
    done = roost_in(unpacked, "gateway", "--listen", listen, "--engine", engine, "--ledger", ledger)
    assert done.returncode in (2, 3), done.stderr
    assert "pip install psycopg" in done.stderr


def test_nothing_asks_for_roost_by_name(unpacked):
    """That name on PyPI is not this project's."""
    by_name = re.compile(r"""roost\[|install ["']?roost|Requires-Dist: roost""")
    files = [*unpacked.rglob("*.py"), *unpacked.glob("*.dist-info/METADATA")]
    assert not [path for path in files if by_name.search(path.read_text())]
