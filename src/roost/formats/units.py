"""Amounts of memory and CPU as Docker spells them."""

import re
from decimal import Decimal
from fractions import Fraction

from roost.model import NANO, UNLIMITED, InputError, Origin

# The digits are bounded so that no amount takes long to work out.
_NUMBER = r"\+?((?:[0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})(?:e[+-]?[0-9]{1,3})?)"
_BYTES = re.compile(_NUMBER + r" ?(?:b|([kmgtp])i?b?)?", re.IGNORECASE | re.ASCII)
_CPUS = re.compile(_NUMBER, re.IGNORECASE)
_MILLICPUS = re.compile(r"([0-9]{1,20})m")


def parse_bytes(value: object, origin: Origin) -> int:
    """Whole bytes. Every unit is a power of 1024: `4g`, `4GB` and `4Gi` are the same."""
    match = _BYTES.fullmatch(_text_of(value))
    if match is None:
        raise InputError(origin, _refusal(value, "an amount of memory", "512m or 1.5g"))
    number, unit = match.groups()
    power = "kmgtp".index(unit.lower()) + 1 if unit else 0
    return _bounded(int(Fraction(number) * 1024**power), value, origin)


def parse_cpus(value: object, origin: Origin) -> int:
    """Billionths of a CPU."""
    text = _text_of(value)
    if millis := _MILLICPUS.fullmatch(text):
        meant = (Decimal(millis[1]) / 1000).normalize()
        raise InputError(
            origin, f"`{text}` is how Kubernetes counts CPUs; did you mean `{meant:f}`?"
        )
    match = _CPUS.fullmatch(text)
    if match is None:
        raise InputError(origin, _refusal(value, "a number of CPUs", "2 or 0.5"))
    nanos = Fraction(match[1]) * NANO
    if nanos.denominator != 1:
        raise InputError(origin, f"`{text}` is too precise: CPUs have at most 9 decimal places")
    return _bounded(nanos.numerator, value, origin)


def _text_of(value: object) -> str:
    """A float's shortest spelling is what its author wrote, so 0.1 stays exactly a tenth."""
    if isinstance(value, int) and value.bit_length() > 128:
        return ""
    return str(value).strip() if isinstance(value, str | int | float | Decimal) else ""


def _refusal(value: object, wanted: str, example: str) -> str:
    text = _text_of(value)
    if text.startswith("-"):
        return f"`{text}` is below zero, which {wanted} can't be"
    if not text:
        return f"expected {wanted}, such as {example}"
    return f"`{text}` is not {wanted}; write it like {example}"


def _bounded(amount: int, value: object, origin: Origin) -> int:
    if amount > UNLIMITED:
        raise InputError(origin, f"`{value}` is too large")
    return amount
