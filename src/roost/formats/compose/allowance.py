"""Bounds what a project grows to through aliases, variables, `include` and `extends`."""

from roost.model import InputError, Origin

MAX_VALUES = 1_000_000
_CHARACTERS_IN_A_VALUE = 100


class SizeAllowance:
    def __init__(self) -> None:
        self._left = MAX_VALUES

    def spend(self, values: int, origin: Origin) -> None:
        self._left -= values
        if self._left < 0:
            raise InputError(
                origin,
                "with its aliases, variables, `include` and `extends` written out, this project "
                f"has more than {MAX_VALUES:,} values",
            )


def size_of(value: object, known: dict[int, int]) -> int:
    """In values; a long text counts as several. `known` spares walking an alias's target twice."""
    if isinstance(value, str):
        return 1 + len(value) // _CHARACTERS_IN_A_VALUE
    if not isinstance(value, dict | list):
        return 1
    if id(value) not in known:
        parts = value.values() if isinstance(value, dict) else value
        known[id(value)] = 1 + sum([size_of(part, known) for part in parts])
    return known[id(value)]
