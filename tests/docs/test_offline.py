"""The commands and the Python that need no cluster, and what can be checked of those not run."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from functools import cache

import pytest

from tests.docs.finding import ROOT, sources, steps_of_page
from tests.docs.shell import Shell
from tests.docs.stand_ins import LABS, NOT_RUN, look_up, sessions_in

PYTHON_RUNNER = """
import contextlib, io, json, sys
names, printed = {"__name__": "__main__"}, []
for code in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile(code, "example.py", "exec"), names)
    printed.append(output.getvalue())
print(json.dumps(printed))
"""
WITH_PYTHON = [name for name, steps in sources().items() if any(s.kind == "python" for s in steps)]
COMMANDS = {s.text for steps in sources().values() for s in steps if s.kind == "command"}


@pytest.mark.parametrize("steps", sessions_in("none"))
def test_shown_commands_work(steps, tmp_path):
    Shell(tmp_path).follow(steps)


def run_python(steps, folder):
    """Beside the files of examples/python."""
    shutil.copytree(ROOT / "examples/python", folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "examples", folder / "examples")
    for step in steps:
        if step.kind == "file":
            (folder / step.text.split()[1]).write_text(step.text)
    programs = [step for step in steps if step.kind == "python"]
    done = subprocess.run(
        [sys.executable, "-c", PYTHON_RUNNER],
        input=json.dumps([step.text for step in programs]),
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for step, printed in zip(programs, json.loads(done.stdout.splitlines()[-1]), strict=True):
        if step.shown is not None:
            assert printed == step.shown


@pytest.mark.parametrize("page", WITH_PYTHON)
def test_shown_python_works(page, tmp_path):
    run_python(sources()[page], tmp_path)


@cache
def output_of_module(*words):
    command = [sys.executable, "-m", *words]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout


@cache
def variables_in_use():
    folders = ("src", "tests", "benchmarks", "scripts", "lab", "deploy")
    command = ["grep", "-rohIE", "ROOST_[A-Z_]+", *folders]
    return set(subprocess.check_output(command, cwd=ROOT, text=True).split())


def check_without_running(command):
    command = command.partition(" #")[0]
    for path in re.findall(r"(?<!\S)(?:scripts|tests|deploy|lab|\.ci)/[\w./-]+", command):
        assert (ROOT / path).exists(), path
    assert set(re.findall(r"ROOST_\w+", command)) <= variables_in_use()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for extras in re.findall(r"\[([\w,]+)\]", command):
        assert set(extras.split(",")) <= set(project["optional-dependencies"])
    if shell := re.search(r"roost completion (\w+)", command):
        assert "roost" in output_of_module("roost", "completion", shell[1])
    if module := re.search(r"python3? -m (\S+)(.*)", command):
        usage, arguments = output_of_module(module[1], "--help"), module[2]
    elif script := re.search(r"(scripts/\S+)(.*)", command):
        usage = (ROOT / script[1]).read_text() + output_of_module("pytest", "--help")
        arguments = script[2]
    else:
        return
    flags = r"(?<![\w-])--?[a-z][\w-]*"
    assert set(re.findall(flags, arguments)) <= set(re.findall(flags, usage))


@pytest.mark.parametrize("command", sorted(each for each in COMMANDS if look_up(NOT_RUN, each)))
def test_a_command_that_is_not_run_names_what_exists(command):
    check_without_running(command)


def test_every_lab_has_a_test_and_every_excuse_a_command():
    tests = "".join(path.read_text() for path in (ROOT / "tests/docs").glob("test_*.py"))
    assert set(re.findall(r'sessions_in\("(\w+)"\)', tests)) == set(LABS.values())
    assert [key for key in NOT_RUN if not any(re.search(key, each) for each in COMMANDS)] == []


def test_the_example_of_a_teams_own_test_passes():
    assert "3 passed" in output_of_module("pytest", "-q", "-pno:cacheprovider", "examples/python")


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```sh\ntrue\nfalse | cat\n```", "false | cat"),
        ("```sh\ntrue  # exits 1\n```", "exits 1"),
        ("```console\n$ echo a; echo b\na\n```", "is shown as"),
        ("```console\n$ echo a\n...\nb\n```", "is shown as"),
        ("```sh\necho ssh://me@elsewhere\n```", "no stand-in"),
        ("```bash\ntrue\n```", "No test runs this"),
        ("```text\n$ true\n```", "No test runs this"),
        ("Try:\n\n    roost plan\n", "No test runs this"),
    ],
)
def test_a_wrong_command_is_caught(page, complaint, tmp_path):
    with pytest.raises(AssertionError, match=re.escape(complaint)):
        Shell(tmp_path).follow(steps_of_page(page))


@pytest.mark.parametrize(
    "page", ["```python\n1 / 0\n```", "```python\nprint(2)\n```\n```text\n3\n```"]
)
def test_wrong_python_is_caught(page, tmp_path):
    with pytest.raises(AssertionError):
        run_python(steps_of_page(page), tmp_path)


@pytest.mark.parametrize(
    "command",
    ["scripts/test tests/absent", "scripts/test --absent", "python -m benchmarks --absent"],
)
def test_a_wrong_command_that_is_not_run_is_caught(command):
    with pytest.raises(AssertionError):
        check_without_running(command)
