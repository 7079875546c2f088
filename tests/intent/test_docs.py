"""Runs the Python in the README and docs/.

A page's `python` blocks run in order, as one program, beside the files of examples/python. A `text`
block straight after one is what it must print. A YAML block whose first line is a comment with a
file's name is saved as that file.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import roost

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```\n", re.MULTILINE | re.DOTALL)
RUNNER = """
import contextlib, io, json, sys
names, printed = {"__name__": "__main__"}, []
for code in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile(code, "example.py", "exec"), names)
    printed.append(output.getvalue())
print(json.dumps(printed))
"""
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    if "```py" in page.read_text()
]


def run_page(text, folder):
    """What each block printed, and what the page says that it prints."""
    shutil.copytree(ROOT / "examples/python", folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "examples", folder / "examples")
    programs, shown, end_of_program = [], {}, None
    for block in BLOCK.finditer(text):
        language, body = block[2], re.sub(f"(?m)^{block[1]}", "", block[3])
        if language.startswith("py"):
            assert language == "python", "Only `python` blocks can be run."
            programs.append(body)
            end_of_program = block.end()
        elif language == "text" and programs and not text[end_of_program : block.start()].strip():
            shown[len(programs) - 1] = body
        elif language == "yaml" and (name := re.match(r"# ([\w.-]+\.ya?ml)\n", body)):
            (folder / name[1]).write_text(body)
    assert len(programs) == text.count("```py")
    command = [sys.executable, "-c", RUNNER]
    done = subprocess.run(
        command, input=json.dumps(programs), cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    printed = json.loads(done.stdout.splitlines()[-1])
    return {index: printed[index] for index in shown}, shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_print_what_it_shows(page, tmp_path):
    printed, shown = run_page(page.read_text(), tmp_path)
    assert printed == shown


def test_a_page_that_is_wrong_is_caught(tmp_path):
    page = "```python\nprint(1 + 1)\n```\n\n```text\n3\n```\n"
    assert run_page(page, tmp_path / "a") == ({0: "2\n"}, {0: "3\n"})
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        run_page("```python\n1 / 0\n```\n", tmp_path / "b")


def test_the_manual_has_every_public_name():
    manual = (ROOT / "docs/reference/python.md").read_text()
    assert [name for name in roost.__all__ if not re.search(rf"\b{name}\b", manual)] == []


def test_the_example_of_a_teams_own_test_passes():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "examples/python"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout
