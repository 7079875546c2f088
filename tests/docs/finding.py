"""Finds what the README, the pages under docs/ and each `--help` show.

| Block | Is |
|---|---|
| `sh` | Commands. Each must exit 0, or as a comment `# exits N` says |
| `console` | The same, each after `$ ` and before all that it prints. `...` stands for any text |
| `python` | A page's are one program. A `text` block straight after one is what it prints |
| `yaml` | Saved as a file, if its first line is a comment with the file's name |
"""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from click.testing import CliRunner
from markdown_it import MarkdownIt

from roost.cli.main import COMMANDS, main

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    *sorted(str(p.relative_to(ROOT)) for p in (ROOT / "docs").rglob("*.md")),
]
_NOT_CODE = ("", "text", "yaml", "json", "jsonc")
_LIKE_A_COMMAND = re.compile(
    r"^ *(\$ |(\w+=\S+ )*(roost|docker|kubectl|pip|pytest|python3?|(scripts|\.venv)/\S+) )", re.M
)


@dataclass(frozen=True)
class Step:
    kind: str  # command, python or file
    text: str
    shown: str | None = None


def parse(markdown):
    return MarkdownIt("commonmark").enable("table").parse(markdown)


def steps_of_page(markdown):
    steps, tokens = [], parse(markdown)
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        if token.type not in ("fence", "code_block"):
            continue
        language, body = token.info, token.content
        if language == "sh":
            steps += _commands(body)
        elif language == "console":
            before, *parts = re.split(r"(?m)^\$ ((?:.*\\\n)*.*)\n", body)
            assert not before, f"This `console` block doesn't start with `$ `:\n{body}"
            pairs = zip(parts[::2], parts[1::2], strict=True)
            steps += [Step("command", *pair) for pair in pairs]
        elif language == "python":
            is_shown = following and following.info == "text"
            steps.append(Step("python", body, following.content if is_shown else None))
        elif language == "yaml" and re.match(r"# [\w./-]+\.ya?ml\n", body):
            steps.append(Step("file", body))
        else:
            is_code = language not in _NOT_CODE or _LIKE_A_COMMAND.search(body)
            assert not is_code, f"No test runs this. Mark it `sh`, `console` or `python`:\n{body}"
    return steps


def _steps_of_help(command):
    text = CliRunner().invoke(main, [*command.split(), "--help"], terminal_width=200).output
    examples = re.search(r"Examples?:\n((?: +\S.*\n)+)", text)
    assert examples, f"`roost {command} --help` has no example."
    return _commands(examples[1])


def _commands(text):
    lines = map(str.strip, text.replace("\\\n", "").splitlines())
    return [Step("command", line) for line in lines if line and not line.startswith("#")]


@cache
def sources():
    """The steps of each page by its path, and of each help by a name such as `plan --help`."""
    pages = {page: steps_of_page((ROOT / page).read_text()) for page in PAGES}
    return pages | {f"{name} --help".strip(): _steps_of_help(name) for name in ("", *COMMANDS)}
