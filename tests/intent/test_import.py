import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import roost
from benchmarks import importing

ROOT = Path(__file__).parents[2]
BUILD = """
from roost import Cluster, Node, Topology, Workload
web = Workload("web", image="nginx").attract(Node.labeled({"a": "b"})).spread(Topology.ZONE)
"""


def modules_after(code):
    program = f"import sys, roost\n{code}\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


def test_the_package_alone_loads_nothing_else_of_roosts():
    assert {name for name in modules_after("") if name.startswith(("roost", "numpy"))} == {"roost"}


def test_building_and_writing_for_kubernetes_needs_only_the_standard_library():
    loaded = modules_after(BUILD + "assert roost.to_kubernetes([web])")
    assert not loaded & {"numpy", "roost.engine", "msgspec", "yaml", "click"}


@pytest.mark.parametrize(
    ("last_step", "expected"),
    [("", set()), ("roost.plan([web], cluster)", {"numpy", "roost.engine"})],
)
def test_the_engine_is_loaded_only_when_a_plan_is_asked_for(last_step, expected):
    code = "from roost import *\ncluster = Cluster.of([{'name': 'pi'}])\n" + last_step
    assert modules_after(BUILD + code) & {"numpy", "roost.engine"} == expected


def test_the_lists_of_public_names_agree():
    lazy = [name for names in roost._NAMES_BY_MODULE.values() for name in names]
    assert sorted(lazy) == sorted(roost.__all__)
    assert all(getattr(roost, name).__name__ == name for name in roost.__all__)


def test_the_wheel_says_that_it_is_typed(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"roost/py.typed", "roost/intent/verbs.py"} <= set(archive.namelist())


def test_the_benchmark_prints_a_row_for_each_statement(monkeypatch, capsys):
    monkeypatch.setattr(importing, "STATEMENTS", importing.STATEMENTS[:2])
    monkeypatch.setattr(sys, "argv", ["importing", "--runs", "1"])
    importing.main()
    rows = capsys.readouterr().out.splitlines()[2:]
    assert [row.split("`")[1] for row in rows] == list(importing.STATEMENTS)
    assert all(row.count(" ms") == 3 for row in rows)
