"""Rules' weights as single numbers that also carry the tie-break."""

from roost.model import Rule, Spread

HARD = 2.0**20
"""The price of a hard rule where it can only be traded: in choosing what to remove or mend."""

_NESTED = 2.0**-8


def price_of(rule: Rule, position: int) -> float:
    """`position` counts the workload's soft rules before this one. Earlier ones cost a hair more.

    Every term is a power of two or a whole number, so that equal sums compare equal.
    """
    if rule.weight is None:
        return HARD
    if isinstance(rule, Spread) and rule.within:
        return rule.weight * 2.0**-24 * _NESTED ** min(len(rule.within) - 1, 2)
    return rule.weight + 2.0 ** -(10 + min(position, 28))


def priced(rules: tuple[Rule, ...]) -> list[tuple[Rule, float]]:
    result = []
    position = 0
    for rule in rules:
        result.append((rule, price_of(rule, position)))
        position += rule.weight is not None
    return result
