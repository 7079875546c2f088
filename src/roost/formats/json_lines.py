"""Finds the line of a value in JSON text, indexing only the containers on the way to it."""

import json
import re
from collections.abc import Iterator, Sequence

import msgspec

_GAP = re.compile(rb"[\s,]*")
_KEY = re.compile(rb'("(?:[^"\\]|\\.)*+")\s*:\s*')


def skip_gap(raw: bytes, position: int) -> int:
    """The offset of the next value or key."""
    gap = _GAP.match(raw, position)
    return gap.end() if gap else position


def value_length(text: memoryview) -> int:
    """The bytes that the first value takes. Raises `msgspec.DecodeError` if it is malformed."""
    try:
        return len(msgspec.json.decode(text, type=msgspec.Raw))
    except msgspec.DecodeError as error:
        # msgspec has no call that decodes a prefix, but it does say where the prefix ends.
        trailing = re.search(r"trailing characters \(byte (\d+)\)", str(error))
        if trailing is None:
            raise
        return int(trailing[1]) - 1


class JsonSpan:
    """One value in valid JSON. `line` is that of its key, if it has one."""

    __slots__ = ("_children", "_raw", "_start", "_start_line", "line")

    def __init__(self, raw: bytes, start: int, start_line: int, line: int) -> None:
        self._raw = raw
        self._start = start
        self._start_line = start_line
        self._children: dict[str | int, JsonSpan] | None = None
        self.line = line

    def line_of(self, path: Sequence[str | int]) -> int:
        span = self
        for step in path:
            if span._children is None:
                try:
                    span._children = dict(span._scan())
                except RecursionError:  # It was just within reach of a shallower stack.
                    break
            if step not in span._children:
                break
            span = span._children[step]
        return span.line

    def _scan(self) -> Iterator[tuple[str | int, "JsonSpan"]]:
        raw, view = self._raw, memoryview(self._raw)
        if raw[self._start] not in b"{[":
            return
        is_object = raw[self._start] == ord("{")
        counted, line, index = self._start, self._start_line, 0
        position = skip_gap(raw, self._start + 1)
        while raw[position] not in b"}]":
            line += raw.count(b"\n", counted, position)
            counted = position
            key = _KEY.match(raw, position) if is_object else None
            start = key.end() if key else position
            child = JsonSpan(raw, start, line + raw.count(b"\n", position, start), line)
            yield (json.loads(key[1]) if key else index), child
            position = skip_gap(raw, start + value_length(view[start:]))
            index += 1
