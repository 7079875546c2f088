"""What scripts/setup asks of a board. check_first_run.py lets it install."""

import pytest

from tests.arm.boards import Board

pytestmark = pytest.mark.lab


@pytest.mark.parametrize(
    ("lacking", "environ", "packages"),
    [
        (("ensurepip", "numpy", "yaml"), {}, "python3-venv python3-numpy python3-yaml"),
        ((), {"CC": "no-such-compiler"}, "gcc"),
    ],
)
def test_it_names_what_is_missing_and_installs_nothing(
    arm_programs, tmp_path, lacking, environ, packages
):
    board = Board(arm_programs, tmp_path, lacking=lacking, kernel="aarch64")
    done = board.run("scripts/roost", "--version", **environ)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"sudo apt install {packages}\n" in done.stderr
    assert not (board.checkout / ".venv").exists()


def test_the_systems_msgspec_needs_no_compiler(arm_programs, tmp_path):
    board = Board(arm_programs, tmp_path, lacking=("numpy",))
    (board.site / "msgspec.py").touch()
    done = board.run("scripts/roost", "--version", CC="no-such-compiler")
    assert "sudo apt install python3-numpy\n" in done.stderr


def test_the_development_tools_are_refused(arm_programs, tmp_path):
    done = Board(arm_programs, tmp_path).run("scripts/setup")
    assert done.returncode == 1
    assert "need a 64-bit system" in done.stderr
