from collections.abc import Callable
from pathlib import Path
from textwrap import dedent

import pytest

from roost.formats.compose import read_compose
from roost.formats.reading import Reading, ReadOptions
from roost.formats.sources import Source


@pytest.fixture
def write(tmp_path, monkeypatch) -> Callable[[str, str], Source]:
    """Writes a file under the current folder, which is a fresh one called `shop`."""
    (tmp_path / "shop").mkdir()
    monkeypatch.chdir(tmp_path / "shop")

    def write_file(name: str, text: str) -> Source:
        source = Source(name, dedent(text).lstrip("\n"))
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(source.text)
        return source

    return write_file


@pytest.fixture
def read(write) -> Callable[..., Reading]:
    """Reads each text as a file: 1.yml, 2.yml and so on."""

    def read_texts(*texts: str, **options) -> Reading:
        sources = [write(f"{number}.yml", text) for number, text in enumerate(texts, 1)]
        return read_compose(sources, ReadOptions(**options))

    return read_texts


@pytest.fixture
def read_web(read) -> Callable[..., Reading]:
    """Reads a project of `web`, whose keys start at line 4, and `db`."""

    def read_service(keys: str, top: str = "", **options) -> Reading:
        body = "".join(f"    {line}\n" for line in dedent(keys).strip("\n").splitlines())
        return read(f"services:\n  web:\n    image: w\n{body}  db: {{image: d}}\n{top}", **options)

    return read_service
