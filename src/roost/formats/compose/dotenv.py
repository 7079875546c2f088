"""Files of `NAME=value` lines, in Compose's dialect. No message quotes a value."""

import re
from collections import ChainMap
from collections.abc import Iterator, Sequence

from roost.formats.compose.interpolation import Expansion, Variables, expand
from roost.formats.sources import read_text
from roost.model import InputError, Origin
from roost.model.wording import printable

_BLANK = re.compile(r"(?:\s+|#[^\n]*)*+")
_KEY = re.compile(r"(?:export[ \t]+)?([\w.\[\]-]+)[ \t]*(?:([=:])[ \t]*|(?=\n)|\Z)")
_QUOTED = {q: re.compile(rf"{q}((?:[^{q}\\]|\\.)*+){q}", re.DOTALL) for q in "'\""}
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPED = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True)) | {"$": "$$"}
_MAX_SIZE = 16_000_000


def with_env_files(outer: Variables, paths: Sequence[str]) -> Variables:
    """The variables with those of the files added. `outer` wins, and then the last file."""
    found: dict[str, Expansion] = {}
    for path in paths:
        for name, value, _ in parse_dotenv(read_text(path), path, {**found, **outer}, outer):
            found[name] = Expansion(value.text, value.unset, (name,))
    return {**found, **outer}


def parse_dotenv(
    text: str, file: str, known: Variables, fixed: Variables
) -> Iterator[tuple[str, Expansion, Origin]]:
    """Each assignment. A value sees `fixed`, then the lines above it, then `known`."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    above: dict[str, Expansion] = {}
    visible = ChainMap(dict(fixed), above, dict(known))
    position, counted, line, size = 0, 0, 1, 0
    while (blank := _BLANK.match(text, position)) and blank.end() < len(text):
        line += text.count("\n", counted, blank.end())
        counted = blank.end()
        key = _KEY.match(text, counted)
        if key is None:
            found = printable(text[counted : counted + 40].partition("\n")[0].partition("=")[0])
            problem = "expected `NAME=value`, with no space in the name"
            raise InputError(Origin("", file, line), problem + f": `{found}`" * ("\\" in found))
        name, position = key[1], key.end()
        origin = Origin(name, file, line)
        if key[2]:
            above[name], position = _value(text, position, visible, origin)
            size += _size_of(above[name])
            if size > _MAX_SIZE:
                raise InputError(origin, "the values in this file expand to more than 16 MB")
            yield name, above[name], origin
        elif name in visible:
            yield name, visible[name], origin


def _size_of(value: Expansion) -> int:
    """About its bytes. A value also carries the names of the variables that it came from."""
    return len(value.text) + 16 * (len(value.unset) + len(value.from_files))


def _value(text: str, start: int, variables: Variables, origin: Origin) -> tuple[Expansion, int]:
    quote = text[start : start + 1]
    if quote not in _QUOTED:
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        return expand(text[start:end].partition(" #")[0].rstrip(), variables, origin), end
    quoted = _QUOTED[quote].match(text, start)
    if quoted is None:
        raise InputError(origin, f"the value of {origin.text} has no closing {quote}")
    if quote == "'":
        return Expansion(quoted[1].replace("\\'", "'")), quoted.end()
    template = _ESCAPE.sub(lambda escape: _ESCAPED.get(escape[1], escape[0]), quoted[1])
    return expand(template, variables, origin), quoted.end()
