"""What a client is told when its request can't be met, or not in full."""

from collections.abc import Iterable

from roost.model import RuleReason

MOST_ENTRIES = 10_000


class ApiError(Exception):
    """Becomes an answer in the form that Docker gives its own errors."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message


def worded(reason: RuleReason) -> str:
    return f"`{reason.origin.text}`: {reason.why}" if reason.origin.text else reason.why


def insist_on_bounds(body: object, fields: Iterable[str]) -> None:
    """`fields` are dotted paths to lists and mappings. Their types are checked elsewhere."""
    for field in fields:
        value = body
        for key in field.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, list | dict) and len(value) > MOST_ENTRIES:
            raise ApiError(400, f"{field} has {len(value)} entries; the limit is {MOST_ENTRIES}")
