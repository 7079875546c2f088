"""Which tools carry a project's rules to the cluster, since stock ones drop some on the way."""

from collections.abc import Set
from enum import Enum, auto

NEEDS_GATEWAY = "These rules need `docker compose` to go through roost's gateway."


class Form(Enum):
    """Where a rule is written."""

    PLACEMENT = auto()
    EXTENDED_CONSTRAINT = auto()
    EXTENSION = auto()
    SERVICE_LABEL = auto()
    CONTAINER = auto()
    """`roost.rules` under `labels`, and Classic's entries and labels."""


def route_note(forms: Set[Form], *, is_stack: bool) -> str | None:
    """Names the form that fewest routes carry. Rules that stock tools keep need no note."""
    if not is_stack:
        if forms - {Form.CONTAINER}:
            dropped = "x-roost" if Form.EXTENSION in forms else "rules under `deploy`"
            return (
                f"`docker compose` drops {dropped}; to reach roost's gateway, put the rules in "
                "the label roost.rules. `roost convert --to labels` does that."
            )
        return NEEDS_GATEWAY if forms else None
    if Form.EXTENSION in forms:
        return "x-roost needs `roost deploy`; stock tools drop it."
    if Form.EXTENDED_CONSTRAINT in forms:
        return (
            "These constraints need `roost deploy` or roost's gateway; "
            "`docker stack deploy` alone refuses them."
        )
    if forms - {Form.PLACEMENT}:
        return "These rules need `roost deploy`, or `docker stack deploy` with roost's controller."
    return None
