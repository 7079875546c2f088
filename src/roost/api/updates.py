"""How a new revision replaces the old."""

import re
from dataclasses import dataclass

from roost.api import checks


@dataclass(frozen=True, kw_only=True)
class Rolling:
    """A few replicas at a time. Each limit is a number of replicas, or a share such as "25%"."""

    max_surge: int | str = 0
    """How many may run beyond the count."""
    max_unavailable: int | str = 0
    """How many may be missing from it."""

    def __post_init__(self) -> None:
        amounts = [_amount(getattr(self, name), name) for name in ("max_surge", "max_unavailable")]
        if not any(amounts):
            raise ValueError(
                "With max_surge and max_unavailable both zero, nothing can be updated."
            )


@dataclass(frozen=True)
class Recreate:
    """All the old replicas stop before a new one starts."""


def _amount(value: object, what: str) -> int:
    if not isinstance(value, str):
        return checks.whole(value, what, 0)
    if not re.fullmatch(r"(0|[1-9][0-9]{0,5})%", value):
        raise ValueError(f'{what} must be a whole number, or a share such as "25%", not {value!r}.')
    if what == "max_unavailable" and int(value[:-1]) > 100:
        raise ValueError(f'{what} can be "100%" at most, not {value!r}.')
    return int(value[:-1])
