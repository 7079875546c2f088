"""YAML as dicts and lists that remember their lines.

An alias gives the very object that its anchor names, so copy a container before changing it.
"""

from roost.formats.yaml_scalars import Dialect, scalar_text
from roost.model import Origin

__all__ = ["Dialect", "YamlList", "YamlMap", "scalar_text"]


class YamlMap(dict[str, object]):
    """`lines` has each key's line, and `tags` the keys marked `!reset` or `!override`."""

    __slots__ = ("file", "line", "lines", "tags")

    def __init__(self, file: str = "", line: int = 1) -> None:
        self.file = file
        self.line = line
        self.lines: dict[str, int] = {}
        self.tags: dict[str, str] = {}

    def origin(self, key: str | None = None, text: str = "") -> Origin:
        """Where the key is, or else where the mapping starts."""
        line = self.line if key is None else self.lines.get(key, self.line)
        return Origin(text, self.file, line)


class YamlList(list[object]):
    """`lines` has each item's line, and `tags` the indexes marked `!reset` or `!override`."""

    __slots__ = ("file", "line", "lines", "tags")

    def __init__(self, file: str = "", line: int = 1) -> None:
        self.file = file
        self.line = line
        self.lines: list[int] = []
        self.tags: dict[int, str] = {}

    def origin(self, index: int | None = None, text: str = "") -> Origin:
        """Where the item is, or else where the list starts."""
        if index is None or not 0 <= index < len(self.lines):
            return Origin(text, self.file, self.line)
        return Origin(text, self.file, self.lines[index])
