"""Text, amounts and lists as people read them."""

import re
from collections.abc import Sequence
from decimal import Decimal

from roost.model.node import CPU, MEMORY, NANO, STORAGE, UNLIMITED

_BYTE_UNITS = (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))


def printable(text: str) -> str:
    """The text on one line, with control characters spelled out so that no terminal obeys them."""
    if text.isprintable():
        return text
    text = re.sub(r"\s*[\n\t]\s*", " ", text.strip("\n"))
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount_of(resource: str, amount: int, *, exact: bool = False) -> str:
    """`0.25 CPU`, `1.5 GiB`, `2`. Bytes are rounded unless `exact`."""
    if amount >= UNLIMITED // 2:
        return "unlimited"
    if resource == CPU:
        return f"{(Decimal(amount) / NANO).normalize():f} CPU"
    if (
        resource in (MEMORY, STORAGE)
        or resource.endswith("storage")
        or resource.startswith("hugepages-")
    ):
        for unit, size in () if exact else _BYTE_UNITS:
            if amount >= size:
                return f"{round(amount / size, 2):g} {unit}"
        return count_of(amount, "byte")
    return f"{amount:,}"


def some_of(names: Sequence[str], most: int = 3, *, count: int = 0) -> str:
    """`a`, `a and b`, or `a, b, c and 4 more`. Given the `count`, `most` + 1 names will do."""
    if (count := count or len(names)) > most + 1:
        return f"{', '.join(names[:most])} and {count - most:,} more"
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
