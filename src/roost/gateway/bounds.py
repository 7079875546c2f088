"""Refuses a body that would take so long to read that the engines' pings would time out."""

from collections.abc import Iterable

from roost.gateway.errors import ApiError

MOST_ENTRIES = 10_000


def insist_on_bounds(body: object, fields: Iterable[str]) -> None:
    """`fields` are dotted paths to lists and mappings. Their types are checked elsewhere."""
    for field in fields:
        value = body
        for key in field.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, list | dict) and len(value) > MOST_ENTRIES:
            raise ApiError(400, f"{field} has {len(value)} entries; the limit is {MOST_ENTRIES}")
