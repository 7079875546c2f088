"""Text that every match of a pattern contains, so that few values need the pattern tried."""

import re
from collections.abc import Iterator

START = "\n"
"""Stands before a value, and before a clue that must be at the value's start."""

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", re.DOTALL)
# Flags, counted repeats, named classes and escapes of several letters are not worth following.
_INTRICATE = re.compile(r"\(\?[^:>]|\{|\[:|\\[^dDwWsSbB\W]")
_HEX = re.compile(r"\n?[0-9a-f]*")
_CHUNK = 64


def clues_of(pattern: str) -> list[str] | None:
    """Whatever the pattern matches contains one of these. `None` if nothing is sure."""
    if _INTRICATE.search(pattern):
        return None
    branches: list[list[str]] = [[""]]
    depth = 0
    for position, token in enumerate(_TOKEN.findall(pattern)):
        runs = branches[-1]
        if depth or token == "(":
            depth += (token == "(") - (token == ")")
            runs.append("")
        elif token == "|":
            branches.append([""])
        elif token in "*?":
            runs[-1:] = runs[-1][:-1], ""
        elif token == "^" and not position:
            runs[-1] = START
        elif len(token) == 1 and token not in ".+^$\n":
            runs[-1] += token
        else:
            runs.append("")
    clues = [max(runs, key=lambda run: len(run.lstrip(START))) for runs in branches]
    return clues if all(clue.lstrip(START) for clue in clues) else None


def is_hex(text: str) -> bool:
    """IDs are most of all text, and few clues could be in one."""
    return _HEX.fullmatch(text) is not None


class _Chunk:
    __slots__ = ("joined", "of_ids", "values")

    def __init__(self, of_ids: bool) -> None:
        self.of_ids = of_ids
        self.values: list[str] = []
        self.joined = ""

    def join(self) -> None:
        self.joined = START + START.join(self.values)


class Haystack:
    """Distinct values, joined in chunks so that the search for a clue runs at the speed of C."""

    def __init__(self) -> None:
        self._chunk_of: dict[str, _Chunk] = {}
        self._chunks: dict[bool, dict[_Chunk, None]] = {True: {}, False: {}}
        self._roomy: dict[bool, dict[_Chunk, None]] = {True: {}, False: {}}

    def add(self, value: str) -> None:
        of_ids = is_hex(value)
        roomy = self._roomy[of_ids]
        chunk = self._chunk_of[value] = roomy.popitem()[0] if roomy else _Chunk(of_ids)
        self._chunks[of_ids][chunk] = None
        chunk.values.append(value)
        chunk.join()
        if len(chunk.values) < _CHUNK:
            roomy[chunk] = None

    def remove(self, value: str) -> None:
        chunk = self._chunk_of.pop(value)
        chunk.values.remove(value)
        chunk.join()
        self._roomy[chunk.of_ids][chunk] = None
        if not chunk.values:
            del self._roomy[chunk.of_ids][chunk], self._chunks[chunk.of_ids][chunk]

    def containing(self, clue: str) -> Iterator[str]:
        for of_ids in (False, True) if is_hex(clue) else (False,):
            for chunk in [each for each in self._chunks[of_ids] if clue in each.joined]:
                yield from [value for value in chunk.values if clue in START + value]
