"""Importing the engine loads nothing that only a hard problem needs."""

import subprocess
import sys


def test_the_solver_and_numpys_dice_are_not_loaded():
    # NumPy 1 loads its own `random` with itself.
    run = "import sys, numpy; old = {*sys.modules}; import roost.engine; "
    run += "print(*{*sys.modules} - old)"
    loaded = subprocess.check_output([sys.executable, "-c", run], text=True).split()
    assert "roost.engine.search.lp" in loaded
    assert not {"highspy", "numpy.random"} & set(loaded)
