"""Kubernetes quantities, such as `250m`, `1.5Gi` and `1e3`."""

import re
from functools import lru_cache

from roost.formats.kubernetes.objects import Quantities, Quantity
from roost.formats.kubernetes.places import Place
from roost.model import CPU, NANO, UNLIMITED

_QUANTITY = re.compile(
    r"([+-]?)([0-9]{0,64})(?:\.([0-9]{0,64}))?(?:([KMGTPE]i)|[eE]([+-]?[0-9]{1,9})|([numkMGTPE]?))"
)
_POWERS_OF_TWO = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_POWERS_OF_TEN = {
    "n": -9,
    "u": -6,
    "m": -3,
    "": 0,
    "k": 3,
    "M": 6,
    "G": 9,
    "T": 12,
    "P": 15,
    "E": 18,
}
_NEAR_MISS = re.compile(
    r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}) *([kmgtpe])(i?)(b?)", re.IGNORECASE | re.ASCII
)
# Beyond this, any quantity is either one thousandth or more than a node can have.
_LARGEST_EXPONENT = 200


@lru_cache(maxsize=8192, typed=True)
def thousandths(quantity: Quantity) -> int:
    """The quantity times 1,000, rounded up as the API server does. Raises `ValueError`."""
    text = str(quantity).strip()
    match = _QUANTITY.fullmatch(text)
    if match is None or not (match[2] or match[3]):
        raise ValueError(f"{text!r} is not a quantity{_suggestion(text)}")
    sign, whole, fraction, binary, exponent, decimal = match.groups("")
    number = int(whole + fraction) << _POWERS_OF_TWO.get(binary, 0)
    if number and sign == "-":
        raise ValueError(f"{text} is below zero")
    power = (int(exponent) if exponent else _POWERS_OF_TEN[decimal]) + 3 - len(fraction)
    scale: int = 10 ** min(abs(power), _LARGEST_EXPONENT)
    return number * scale if power >= 0 else -(-number // scale)


def _suggestion(text: str) -> str:
    match = _NEAR_MISS.fullmatch(text)
    if match is None:
        return ", such as 250m, 2 or 512Mi"
    number, unit, binary, byte = match.groups()
    if unit == "m" and not binary and not byte:
        return f"; did you mean {number}m?"
    return f"; did you mean {number}{unit.upper()}i?"


def read_quantities(quantities: Quantities, place: Place, *steps: str | int) -> dict[str, int]:
    """Each quantity in thousandths."""
    amounts = {}
    for resource, quantity in quantities.items():
        try:
            amounts[resource] = thousandths(quantity)
        except ValueError as error:
            raise place.error(f"{resource}: {error}", *steps, resource) from None
    return amounts


def read_amounts(quantities: Quantities, place: Place, *steps: str | int) -> dict[str, int]:
    """Each quantity in the model's units."""
    amounts = read_quantities(quantities, place, *steps)
    for resource, amount in amounts.items():
        amounts[resource] = model_amount(resource, amount)
    return amounts


@lru_cache(maxsize=8192)
def model_amount(resource: str, amount: int) -> int:
    """Thousandths in the model's units. The scheduler rounds all but CPU up to whole units."""
    return min(amount * (NANO // 1000) if resource == CPU else -(-amount // 1000), UNLIMITED)


def spell(resource: str, amount: int) -> str:
    """Thousandths as a manifest would give them."""
    whole, rest = divmod(amount, 1000)
    if rest:
        return f"{amount}m"
    if whole and resource != CPU and "/" not in resource:
        for suffix, power in reversed(_POWERS_OF_TWO.items()):
            if whole % (1 << power) == 0:
                return f"{whole >> power}{suffix}"
        for suffix in "TGMk":
            if whole % 10 ** _POWERS_OF_TEN[suffix] == 0:
                return f"{whole // 10 ** _POWERS_OF_TEN[suffix]}{suffix}"
    return str(whole)
