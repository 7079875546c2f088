"""Swarm Mode's constraints, with the meaning that stock Docker gives them."""

import re
from functools import lru_cache

from roost.formats.rules.expressions import Expression
from roost.formats.rules.node_keys import (
    SWARM_KEYS,
    guess_key,
    impossible_value,
    is_network,
    node_key,
)
from roost.model import NEVER, InNetwork, Not, Predicate, SameText, keys

# Classic Swarm has the same alphabets.
KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]+")
VALUE = re.compile(r"[A-Za-z0-9 \t\n\f\r:_.*()?+\[\]\\^$|/-]+")
_MOST_QUOTED = 20


def cut_at_operator(text: str) -> tuple[str, str, str]:
    """Key, operator and value. `==` wins wherever it is; the operator is "" if there is none."""
    return text.partition("==" if "==" in text else "!=")


@lru_cache(maxsize=4096)
def parse_stock_constraint(text: str) -> Expression | None:
    """What the constraint means to Swarm, or `None` if Swarm refuses it."""
    written, operator, value = (part.strip() for part in cut_at_operator(text))
    if not (operator and KEY.fullmatch(written) and VALUE.fullmatch(value)):
        return None
    key = node_key(written, SWARM_KEYS)
    if key is None:
        return _never(
            f"Swarm has no key `{written}`, so this matches no node."
            f" Did you mean `{guess_key(written)}`?"
        )
    test: Predicate
    if key == keys.NODE_IP:
        if not is_network(value):
            return _never(
                f"`{value}` is not an address, so this matches no node."
                " Write an address, or a network such as 10.0.0.0/24"
            )
        test, doubt = InNetwork(key, value), None
    else:
        test = SameText(key, value)
        doubt = _taken_literally(key, operator, value) or impossible_value(key, value)
    if doubt is None:
        return Expression(test if operator == "==" else Not(test))
    if operator == "==":
        return Expression(test, doubts=(doubt,), why=doubt)
    return Expression(Not(test), doubts=(f"this has no effect: {doubt}",))


def _never(why: str) -> Expression:
    return Expression(NEVER, doubts=(why,), why=why)


def _taken_literally(key: str, operator: str, value: str) -> str | None:
    """Swarm lets a value look like a pattern, and then compares it as text."""
    if len(value) > 2 and value[0] == value[-1] == "/":
        meant = f"{key} {operator} {value}"
    elif "|" in value:
        choices = [choice.strip(" ()") for choice in value.split("|") if choice.strip(" ()")]
        joiner = " || " if operator == "==" else " && "
        meant = joiner.join(f"{key} {operator} {choice}" for choice in choices[:_MOST_QUOTED])
        meant += f"{joiner}…" if len(choices) > _MOST_QUOTED else ""
    elif "*" in value:
        meant = f"{key} {operator} {value}"
    else:
        return None
    return (
        f"under `constraints`, `{value}` is plain text and matches nothing but itself."
        f" For a pattern, write `{meant}` under x-roost or in the label roost.rules"
    )
