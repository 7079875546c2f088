"""Builds deploy/Dockerfile with no registry, and runs deploy/roost-stack.yml on the result.

It takes a minute, so it runs only when named: scripts/test tests/clients/docker/check_image.py
"""

import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
from pathlib import Path

import pytest

from tests.labs import wait_for
from tests.labs.programs import cache_folder, run

ROOT = Path(__file__).parents[3]
UNNEEDED = re.compile(r"/(site-packages|test|idlelib|tkinter|config-3[^/]*)$|\.opt-\d\.pyc$")


def pack_python(archive: Path) -> Path:
    """This machine's Python and the libraries that it links, at their own paths."""
    python = Path(sys.executable).resolve()
    library = Path(sysconfig.get_path("stdlib"))
    binaries = [python, *(library / "lib-dynload").glob("*.so")]
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    files = {Path(path) for path in re.findall(r"(/\S+) \(0x", linked)}
    # What wheels may expect of any Linux.
    system = next(path.parent for path in files if path.name == "libc.so.6")
    for name in ("libstdc++.so.6", "libgcc_s.so.1", "libpthread.so.0", "libdl.so.2", "librt.so.1"):
        files.add(system / name)
    with tarfile.open(archive, "w", dereference=True) as tar:
        for path in (python, library, *files, Path("/usr/share/python-wheels")):
            if path.exists():
                tar.add(path, filter=lambda entry: None if UNNEEDED.search(entry.name) else entry)
    return python


def wheels() -> Path:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    folder, pins = cache_folder("wheels"), ROOT / "requirements-dev.txt"
    download = [sys.executable, "-m", "pip", "download", "-q", "-c", pins, "-d", folder, *wanted]
    if subprocess.run([*download, "--no-index", "-f", folder], capture_output=True).returncode:
        run(*download)
    return folder


@pytest.fixture
def context(tmp_path):
    folder = tmp_path / "context"
    for name in ("src", "deploy"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".dockerignore"):
        shutil.copy(ROOT / name, folder)
    shutil.copytree(wheels(), folder / "deploy/wheels", dirs_exist_ok=True)
    return folder


def test_the_image_runs_the_controller_as_a_healthy_service(docker_lab, context, tmp_path):
    lab = docker_lab(["pi"])
    base = tmp_path / "base"
    base.mkdir()
    python = pack_python(base / "python.tar")
    (base / "Dockerfile").write_text(
        f"FROM lab/busybox\nADD python.tar /\nRUN ln -s {python} /bin/python3\n"
    )
    lab.docker("build", "-t", "lab/python", base)
    dockerfile = context / "deploy/Dockerfile"
    lab.docker("build", "--build-arg=BASE=lab/python", "-f", dockerfile, "-t", "roost", context)

    stack = (ROOT / "deploy/roost-stack.yml").read_text().replace("interval: 30s", "interval: 1s")
    subprocess.run(
        ["docker", "stack", "deploy", "--resolve-image=never", "-c", "-", "roost"],
        input=stack.encode(),
        env=lab.environ() | {"ROOST_IMAGE": "roost", "ROOST_DOCKER_SOCKET": str(lab.socket_path())},
        check=True,
    )

    def is_running():
        """Swarm says so only once the health check has passed."""
        states = [task["Status"]["State"] for task in lab.api("/tasks")]
        if "failed" in states:
            subprocess.run(["docker", "service", "logs", "roost_controller"], env=lab.environ())
            pytest.fail("the controller exited; its log is in the captured output")
        return lab.running("roost_controller")

    assert wait_for(is_running, "a healthy controller") == {"pi": 1}
    container = lab.docker("ps", "--quiet")
    lab.docker("stop", container)
    assert lab.api(f"/containers/{container}/json")["State"]["ExitCode"] == 0
