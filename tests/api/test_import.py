import subprocess
import sys

import pytest

from benchmarks import importing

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


def test_the_benchmark_prints_a_row_for_each_statement(monkeypatch, capsys):
    monkeypatch.setattr(importing, "STATEMENTS", importing.STATEMENTS[:2])
    monkeypatch.setattr(sys, "argv", ["importing", "--runs", "1"])
    importing.main()
    rows = capsys.readouterr().out.splitlines()[2:]
    assert [row.split("`")[1] for row in rows] == list(importing.STATEMENTS)
    assert all(row.count(" ms") == 3 for row in rows)
