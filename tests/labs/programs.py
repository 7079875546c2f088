"""Where the labs keep their programs, and whether this machine can get them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path


class LabUnavailable(Exception):
    """This machine can't run the lab. The message says what it lacks."""


def cache_folder(lab: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "roost-lab" / lab


def require_linux() -> None:
    if sys.platform != "linux":
        raise LabUnavailable("the labs need Linux")


def require_commands(*commands: str) -> None:
    if missing := [command for command in commands if shutil.which(command) is None]:
        raise LabUnavailable(f"not on PATH: {', '.join(missing)}")


def run(*command: str | Path) -> None:
    """Run a command quietly; a failure carries all that it printed."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        words = " ".join(map(str, command))
        raise RuntimeError(f"`{words}` exited {done.returncode}:\n{done.stdout}{done.stderr}")
