"""How the process starts, ends and uses its terminal."""

import io
import os
import subprocess
import sys
import threading

import pytest
from msgspec.structs import replace

from roost import engine
from roost.cli.terminal import Progress
from roost.engine.search import planning

PLAN = "plan -f examples/pi-and-jetson --cluster examples/pi-and-jetson/cluster.yml"


def run_process(line, **arguments):
    command = [sys.executable, "-m", "roost", *line.split()]
    return subprocess.run(command, stderr=subprocess.PIPE, check=False, **arguments)


def test_a_plan_that_fails_verification_is_never_shown(roost, monkeypatch):
    find = planning.find_plan
    monkeypatch.setattr(planning, "find_plan", lambda *given: replace(find(*given), additions=()))
    result = roost(PLAN)
    assert (result.exit_code, result.stdout) == (70, "")
    assert "failed its check" in result.stderr


@pytest.mark.parametrize(
    ("error", "code", "words"),
    [(KeyboardInterrupt, 130, "interrupted"), (KeyError, 70, "a fault in roost")],
)
def test_an_exception_ends_in_one_line(roost, monkeypatch, error, code, words):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(engine, "plan", fail)
    result = roost(PLAN)
    assert (result.exit_code, len(result.stderr.splitlines())) == (code, 1)
    assert words in result.stderr


@pytest.mark.usefixtures("roost")
def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    result = run_process(PLAN, stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.usefixtures("roost")
def test_an_ascii_terminal_gets_escaped_names(tmp_path):
    (tmp_path / "c.yml").write_text("nodes: [{name: café}]", encoding="utf-8")
    result = run_process(
        "plan -f - --cluster c.yml",
        input=b"services: {web: {image: w}}",
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert (result.returncode, b"caf\\xe9" in result.stdout) == (0, True)


def test_help_imports_nothing_heavy():
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = run_process("plan --help", stdout=subprocess.PIPE, env=environment)
    imported = {line.split("|")[-1].strip() for line in result.stderr.decode().splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "yaml", "msgspec", "roost.engine"}


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.painted = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.painted.set()


def test_progress_shows_on_a_terminal_and_is_wiped(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    terminal = Terminal()
    with Progress(terminal, lambda: "Placing", interval=0.001):
        assert terminal.painted.wait(60)
    assert terminal.getvalue().startswith("\rPlacing")
    assert terminal.getvalue().endswith("\r\x1b[K")
