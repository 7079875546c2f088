"""The real process at a real terminal: colour, Ctrl-C and completion."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from benchmarks.tight_clusters import TightCluster

pytestmark = pytest.mark.usefixtures("roost")

PLAN = "plan -f examples/pi-and-jetson --cluster examples/pi-and-jetson/cluster.yml"


@contextmanager
def at_a_terminal(line, **variables):
    """Yields the process, and a function that gives what it has shown, up to some words."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "roost", *line.split()],
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables,
        # A shell starts its background jobs, and so perhaps this suite, with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(theirs)

    def shown(until=None):
        text = b""
        with suppress(OSError):  # The terminal has closed.
            while (until is None or until not in text) and (more := os.read(ours, 4096)):
                text += more
        return text

    with process:
        try:
            yield process, shown
        finally:
            process.kill()
            os.close(ours)


@pytest.mark.parametrize(
    ("variables", "has_colour"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_colour_is_for_terminals_that_want_it(variables, has_colour):
    with at_a_terminal(f"{PLAN} --down jetson-nano", **variables) as (_, shown):
        text = shown()
    assert b"unmet" in text
    assert (b"\x1b[0m" in text) == has_colour


def test_ctrl_c_while_it_waits_for_input():
    os.mkfifo("pipe.yml")
    with at_a_terminal(PLAN.replace("examples/pi-and-jetson ", "pipe.yml ")) as (process, shown):
        with open("pipe.yml", "w"):  # Returns once roost has opened the other end.
            process.send_signal(signal.SIGINT)
            assert shown().strip().endswith(b"roost: interrupted.")
        assert process.wait() == 130


def test_ctrl_c_during_a_search():
    tight = TightCluster(100, 1.0, 1)
    for name, items in ("nodes", tight.nodes), ("work", tight.deployments):
        Path(f"{name}.json").write_text(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        )
    line = "plan -f work.json --cluster nodes.json --time-limit 600"
    with at_a_terminal(line) as (process, shown):
        shown(until=b"Placing")
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in shown()
        assert process.wait() == -signal.SIGINT


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("re", ["rebalance", "resume"]),
        ("plan --st", ["--stack", "--strategy"]),
        ("check --scale web=2 -o s", ["sarif"]),
        ("deploy --d", ["--detach", "--dry-run", "--docker-context"]),
        ("plan -f ex", ["compopt -o default"]),
    ],
)
def test_bash_completes(typed, offered):
    script = """
        eval "$(roost completion bash)"
        compopt() { echo compopt "$@"; }  # The builtin works only under readline.
        COMP_WORDS=(roost "$@") COMP_CWORD=$#
        _roost_completion roost
        printf '%s\\n' "${COMPREPLY[@]}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    said = subprocess.check_output(
        ["bash", "-c", script, "bash", *typed.split()], env=os.environ | {"PATH": path}, text=True
    )
    assert said.strip().splitlines() == offered
