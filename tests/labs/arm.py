"""Debian's Python for 32-bit ARM, as on a Raspberry Pi, under emulation."""

import os
import subprocess
from pathlib import Path

from tests.labs.programs import LabUnavailable, require_commands, require_linux

ROOT = Path(__file__).parents[2]


def run_on_arm(*arguments: str | Path, **environ: str) -> subprocess.CompletedProcess[str]:
    """Python's arguments. It runs at the top of the checkout, and imports roost from there."""
    return subprocess.run(
        [ROOT / "lab" / "arm-python", *arguments],
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": str(ROOT / "src"), **environ},
        capture_output=True,
        text=True,
        check=False,
    )


def install_arm_python() -> Path:
    """A folder for PATH, whose `python3` has Debian's NumPy and PyYAML, and nothing from pip."""
    require_linux()
    require_commands("apt-get", "dpkg", "flock", "python3")
    done = run_on_arm("-c", "import sys; print(sys.executable)")
    if done.returncode:
        raise LabUnavailable(f"lab/arm-python exited {done.returncode}: {done.stderr[-2000:]}")
    return Path(done.stdout.strip()).parent
