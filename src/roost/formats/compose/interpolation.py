"""`$NAME` and `${NAME:-default}`, as Compose expands them.

A missing variable is recorded and never raised here, because whether it matters depends on where
the text is used.
"""

import re
from collections.abc import Mapping
from typing import TypeAlias

from msgspec import Struct

from roost.model import InputError, Origin

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_OPERATOR = re.compile(r":?[-+?]")
_MAX_DEPTH = 50
_MAX_LENGTH = 4_000_000  # Each line of a .env file can double the one before.


class Unset(Struct, frozen=True):
    """A variable that had no value. `demand` is the message of `${NAME?message}`."""

    name: str
    demand: str | None = None


class Expansion(Struct, frozen=True):
    text: str
    unset: tuple[Unset, ...] = ()
    from_files: tuple[str, ...] = ()
    """The variables in it whose values came from a file such as `.env`."""


Variables: TypeAlias = Mapping[str, Expansion]


def expand(template: str, variables: Variables, origin: Origin) -> Expansion:
    expander = _Expander(variables, origin)
    text = expander.expand(template, 0)
    return Expansion(text, tuple(expander.unset), tuple(expander.from_files))


class _Expander:
    def __init__(self, variables: Variables, origin: Origin) -> None:
        self.variables = variables
        self.origin = origin
        self.used: set[str] = set()
        self.unset: dict[Unset, None] = {}
        self.from_files: dict[str, None] = {}

    def expand(self, template: str, depth: int) -> str:
        if depth > _MAX_DEPTH:
            raise InputError(self.origin, f"`${{…}}` is nested more than {_MAX_DEPTH} deep")
        pieces: list[str] = []
        start = length = 0
        while (dollar := template.find("$", start)) >= 0:
            pieces.append(template[start:dollar])
            if template.startswith("${", dollar):
                end = self._closing_brace(template, dollar + 1)
                piece, start = self._braced(template[dollar + 2 : end], depth), end + 1
            elif name := _NAME.match(template, dollar + 1):
                piece, start = self._value(name[0]), name.end()
            else:
                piece, start = "$", dollar + (2 if template.startswith("$$", dollar) else 1)
            pieces.append(piece)
            length += len(piece)
            if length > _MAX_LENGTH:
                raise InputError(self.origin, "the variables here expand to more than 4 MB")
        return "".join(pieces) + template[start:]

    def _closing_brace(self, template: str, opening: int) -> int:
        open_braces, start = 0, opening
        while (closing := template.find("}", start)) >= 0:
            open_braces += template.count("{", start, closing) - 1
            if open_braces == 0:
                return closing
            start = closing + 1
        # A default may hold a lone `{`.
        if (last := template.rfind("}", opening)) < 0:
            raise InputError(self.origin, "`${` is never closed; write `$$` for a plain `$`")
        return last

    def _braced(self, body: str, depth: int) -> str:
        name = _NAME.match(body)
        if name and name.end() == len(body):
            return self._value(body)
        operator = _OPERATOR.match(body, name.end()) if name else None
        if not name or not operator:
            raise InputError(
                self.origin,
                "Compose can't expand this `${…}`: it knows `${NAME}`, `${NAME:-default}`, "
                "`${NAME:+other}` and `${NAME:?message}`. Write `$$` for a plain `$`",
            )
        variable = self.variables.get(name[0])
        present = variable is not None and bool(variable.text or operator[0][0] != ":")
        argument = body[operator.end() :]
        if operator[0].endswith("+"):
            return self.expand(argument, depth + 1) if present else ""
        if present:
            return self._value(name[0])
        if operator[0].endswith("-"):
            return self.expand(argument, depth + 1)
        self.unset[Unset(name[0], argument)] = None
        return ""

    def _value(self, name: str) -> str:
        variable = self.variables.get(name)
        if variable is None:
            self.unset[Unset(name)] = None
            return ""
        if name not in self.used:
            self.used.add(name)
            self.unset.update(dict.fromkeys(variable.unset))
            self.from_files.update(dict.fromkeys(variable.from_files))
        return variable.text
