"""Importing the engine loads nothing that only a hard problem needs."""

import subprocess
import sys

from benchmarks.mix import Mix, write_mix


def test_the_solver_and_numpys_dice_are_not_loaded():
    # NumPy 1 loads its own `random` with itself.
    run = "import sys, numpy; old = {*sys.modules}; import roost.engine; "
    run += "print(*{*sys.modules} - old)"
    loaded = subprocess.check_output([sys.executable, "-c", run], text=True).split()
    assert "roost.engine.search.lp" in loaded
    assert not {"highspy", "numpy.random"} & set(loaded)


def test_a_plan_from_json_loads_neither_yaml_nor_the_other_searches(tmp_path):
    nodes, workloads = write_mix(Mix("small", 10, 2, 4), 1, tmp_path)
    run = "import sys; from roost.cli.main import main; main(standalone_mode=False); "
    run += "print(*sys.modules)"
    arguments = ["plan", "-f", workloads, "--cluster", nodes, "-o", "json"]
    loaded = subprocess.check_output([sys.executable, "-c", run, *arguments], text=True).split()
    assert "roost.engine.search.greedy" in loaded
    assert not {"yaml", "roost.engine.search.size", "roost.engine.search.drain"} & set(loaded)
