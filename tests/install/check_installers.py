"""Installs a wheel, and the last commit by its git URL, with pip, pipx and uv.

It downloads packages, so it runs only when named: scripts/test tests/install/check_installers.py
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "pipx", "uv")
    return folder / "bin"


@pytest.fixture(scope="module", params=["wheel", "git"])
def source(request, tools, tmp_path_factory):
    if request.param == "git":
        return f"git+{ROOT.as_uri()}"
    # By way of the source distribution, so that is tried too.
    folder = tmp_path_factory.mktemp("dist")
    run(tools / "uv", "build", "--no-cache", "--python", sys.executable, "-o", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    return wheel


@pytest.mark.parametrize("installer", ["pip", "pipx", "uv"])
def test_it_installs_and_plans_with_no_extras(installer, source, tools, tmp_path):
    programs = tmp_path / "bin"
    homes = ("PIPX_HOME", "PIPX_MAN_DIR", "UV_TOOL_DIR", "UV_CACHE_DIR")
    environ = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environ |= {name: str(tmp_path / name.lower()) for name in homes}
    environ |= dict.fromkeys(("PIPX_BIN_DIR", "UV_TOOL_BIN_DIR"), str(programs))
    outside = {"cwd": shutil.copytree(ROOT / "examples/pi-and-jetson", tmp_path / "work")}
    outside["env"] = environ

    if installer == "pip":
        run(sys.executable, "-m", "venv", tmp_path)
        run(programs / "pip", "install", source, **outside)
    elif installer == "pipx":
        run(tools / "pipx", "install", source, **outside)
    else:
        run(tools / "uv", "tool", "install", "--python", sys.executable, source, **outside)

    installed = {path.name for path in tmp_path.rglob("site-packages/*")}
    assert installed & {"roost", "psycopg"} == {"roost"}
    plan = programs / "roost", "plan", "-f", "compose.yml", "--cluster", "cluster.yml", "-o"
    workloads = json.loads(run(*plan, "json", **outside))["workloads"]
    assert {each["name"]: each["nodes"] for each in workloads}["detector"] == {"jetson-nano": 1}
    assert "<script" in run(*plan, "html", **outside)
    shop, stack = ROOT / "examples/sizing", ROOT / "examples/maintenance"
    size = "size", "-f", shop / "app.yaml", "--types", shop / "types.csv", "--zones", "a,b,c"
    assert run(programs / "roost", *size, **outside).startswith("3 nodes, for 0.24.")
    drain = "drain", "a", "-f", stack, "--cluster", stack / "cluster.yml"
    assert "no downtime" in run(programs / "roost", *drain, **outside)
    assert "nodes" in json.loads(run(programs / "roost", "schema", "cluster"))["properties"]
