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
def installing(lab: str, *, with_micromamba: bool = True) -> Iterator[Path]:
    """Its cache folder, for this process alone, since test files run side by side."""
    folder = cache_folder(lab)
    folder.parent.mkdir(parents=True, exist_ok=True)
    # All that use micromamba share its packages, and so one lock. lab/kube-lab takes it too.
    name = "installing" if with_micromamba else lab
    with (folder.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


def unpack_debs(cache: Path, *packages: str) -> None:
    """Into `cache/root`, with what they need and this machine lacks. Nothing is installed."""
    require_linux()
    require_commands("apt-get", "dpkg")
    for folder in ("debs/partial", "lists/partial", "root"):
        (cache / folder).mkdir(parents=True, exist_ok=True)
    settings = (
        f"Dir::Cache::archives={cache}/debs",
        f"Dir::State::lists={cache}/lists",
        "Dir::Cache::pkgcache=",
        "Dir::Cache::srcpkgcache=",
        "Debug::NoLocking=1",
        "APT::Sandbox::User=root",
    )
    apt = ("apt-get", "-qq", *(word for setting in settings for word in ("-o", setting)))
    fetch = ("install", "-y", "--download-only", "--reinstall", "--no-install-recommends")
    try:
        run(*apt, "update")
        run(*apt, *fetch, *packages)
    except RuntimeError as error:
        raise LabUnavailable(f"Debian's {packages[0]} can't be fetched: {error}") from error
    for package in sorted(cache.glob("debs/*.deb")):
        run("dpkg", "-x", package, cache / "root")
    shutil.rmtree(cache / "debs")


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
