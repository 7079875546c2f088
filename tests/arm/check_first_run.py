"""The README's first command in a fresh checkout, with the board's own venv, pip and packages.

It downloads, and takes minutes, so it runs only when named:
scripts/test tests/arm/check_first_run.py
"""

import pytest

from tests.arm.boards import Board

pytestmark = pytest.mark.lab
EXAMPLE = "examples/pi-and-jetson"


def test_it_installs_and_plans_under_a_64_bit_kernel(arm_programs, tmp_path):
    board = Board(arm_programs, tmp_path, kernel="aarch64")
    done = board.run("scripts/roost", "plan", "-f", EXAMPLE, "--cluster", f"{EXAMPLE}/cluster.yml")
    assert done.returncode == 0, done.stderr
    assert "jetson-nano" in done.stdout
    installed = {path.name for path in board.checkout.glob(".venv/lib/*/site-packages/*")}
    assert installed & {"highspy", "msgspec", "numpy", "yaml"} == {"msgspec"}
    again = board.run("scripts/roost", "--version")
    assert (again.returncode, again.stderr) == (0, "")
