"""JSON as Go reads it: keys in any case, and null for anything."""

from typing import TypeVar

import msgspec

from roost.model import NOWHERE, InputError

_T = TypeVar("_T")


class Loose:
    """An object whose fields raise `InputError` when they have the wrong type."""

    def __init__(self, value: object, path: str = "") -> None:
        if value is not None and not isinstance(value, dict):
            raise InputError(NOWHERE, f"{path or 'the body'} must be a JSON object")
        self._path = path
        self._fields = {
            key.lower(): each for key, each in (value or {}).items() if each is not None
        }

    def part(self, key: str) -> "Loose":
        return Loose(self._fields.get(key.lower()), self._to(key))

    def parts(self, key: str) -> "list[Loose]":
        return [Loose(each, self._to(key)) for each in self._read(key, list[object], [])]

    def named_parts(self, key: str) -> "dict[str, Loose]":
        found = self._read(key, dict[str, object], {})
        return {name: Loose(each, self._to(key)) for name, each in found.items()}

    def named_lists(self, key: str) -> "dict[str, list[Loose]]":
        found = self._read(key, dict[str, list[object] | None], {})
        return {
            name: [Loose(each, self._to(key)) for each in items or ()]
            for name, items in found.items()
        }

    def text(self, key: str) -> str:
        return self._read(key, str, "")

    def number(self, key: str) -> int:
        return self._read(key, int, 0)

    def texts(self, key: str) -> list[str]:
        return [each for each in self._read(key, list[str | None], []) if each]

    def text_lists(self, key: str) -> list[list[str]]:
        return [each or [] for each in self._read(key, list[list[str] | None], [])]

    def labels(self, key: str) -> dict[str, str]:
        return {
            name: text or "" for name, text in self._read(key, dict[str, str | None], {}).items()
        }

    def _to(self, key: str) -> str:
        return f"{self._path}.{key}" if self._path else key

    def _read(self, key: str, kind: type[_T], default: _T) -> _T:
        value = self._fields.get(key.lower())
        try:
            return default if value is None else msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            raise InputError(NOWHERE, f"{self._to(key)} has the wrong type: {error}") from None
