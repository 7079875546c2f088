"""Where the labs keep their programs, and whether this machine can get them."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class LabUnavailable(Exception):
    """This machine can't run the lab. The message says what it lacks."""


def cache_folder(lab: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "roost-lab" / lab


@contextmanager
def installing(lab: str) -> Iterator[Path]:
    """Its cache folder, for this process alone, since test files run side by side."""
    folder = cache_folder(lab)
    folder.parent.mkdir(parents=True, exist_ok=True)
    # One lock for all, and for lab/kube-lab too: they share micromamba's packages.
    with (folder.parent / "installing.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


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
