"""Conditions on the attributes of a node or a workload.

A test fails when its attribute is missing, so `Not(test)` passes. When the attribute has several
values, the test passes if any of them does.
"""

import operator
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from itertools import repeat
from typing import Literal, TypeAlias, final

from msgspec import Struct

from roost.model.patterns import compile_regex, glob_matches

Value: TypeAlias = str | tuple[str, ...]
Attributes: TypeAlias = Mapping[str, Value]

_INTEGER = re.compile(r"[+-]?0*[0-9]{1,19}")
_DECIMAL = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def folded(text: str) -> str:
    """Without regard to case, or to whether an accent is a character of its own."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.lower())


class Exists(Struct, frozen=True, cache_hash=True):
    key: str

    def accepts(self, value: str) -> bool:
        return True


class OneOf(Struct, frozen=True, cache_hash=True):
    """Equal to one of the values, with the same case."""

    key: str
    values: frozenset[str]

    def accepts(self, value: str) -> bool:
        return value in self.values


class SameText(Struct, frozen=True, cache_hash=True):
    """Equal to the text, ignoring case."""

    key: str
    text: str

    def accepts(self, value: str) -> bool:
        return folded(value) == folded(self.text)


class Glob(Struct, frozen=True, cache_hash=True):
    """Fits a pattern with `*`, ignoring case."""

    key: str
    pattern: str

    def accepts(self, value: str) -> bool:
        return glob_matches(folded(self.pattern), folded(value))


class Regex(Struct, frozen=True, cache_hash=True):
    """Contains a match. The reader has checked the pattern with `compile_regex`."""

    key: str
    pattern: str

    def accepts(self, value: str) -> bool:
        return bool(compile_regex(self.pattern)(value))


class Compare(Struct, frozen=True, cache_hash=True):
    """Is a number on the given side of the bound; with `integer`, a 64-bit integer."""

    key: str
    operator: Literal["<", "<=", ">", ">="]
    bound: Decimal
    integer: bool = False

    def accepts(self, value: str) -> bool:
        if not (_INTEGER if self.integer else _DECIMAL).fullmatch(value):
            return False
        number = Decimal(value)
        if self.integer and not -(2**63) <= number < 2**63:
            return False
        return bool(_COMPARISONS[self.operator](number, self.bound))


class InNetwork(Struct, frozen=True, cache_hash=True):
    """Is an IP address in a network, written as CIDR or as one address."""

    key: str
    network: str

    def accepts(self, value: str) -> bool:
        import ipaddress

        try:
            return ipaddress.ip_address(value) in ipaddress.ip_network(self.network, strict=False)
        except ValueError:
            return False


@final
class Not(Struct, frozen=True, cache_hash=True):
    part: "Predicate"


@final
class AllOf(Struct, frozen=True, cache_hash=True):
    parts: "tuple[Predicate, ...]"


@final
class AnyOf(Struct, frozen=True, cache_hash=True):
    parts: "tuple[Predicate, ...]"


Test: TypeAlias = Exists | OneOf | SameText | Glob | Regex | Compare | InNetwork
Predicate: TypeAlias = Test | Not | AllOf | AnyOf

ALWAYS = AllOf(())
NEVER = AnyOf(())


def equals(key: str, value: str) -> OneOf:
    return OneOf(key, frozenset((value,)))


def all_of(*parts: Predicate) -> Predicate:
    """The conjunction, flattened."""
    flat = [p for part in parts for p in (part.parts if type(part) is AllOf else (part,))]
    return flat[0] if len(flat) == 1 else AllOf(tuple(flat))


def any_of(*parts: Predicate) -> Predicate:
    """The disjunction, flattened."""
    flat = [p for part in parts for p in (part.parts if isinstance(part, AnyOf) else (part,))]
    return flat[0] if len(flat) == 1 else AnyOf(tuple(flat))


def holds(predicate: Predicate, attributes: Attributes) -> bool:
    # `isinstance` is slow to say no of a struct.
    if type(predicate) is AllOf:
        return all(map(holds, predicate.parts, repeat(attributes)))
    if type(predicate) is AnyOf:
        return any(map(holds, predicate.parts, repeat(attributes)))
    if type(predicate) is Not:
        return not holds(predicate.part, attributes)
    value = attributes.get(predicate.key)
    if value is None:
        return False
    if isinstance(value, str):
        return predicate.accepts(value)
    return any(map(predicate.accepts, value))


def tests_in(predicate: Predicate) -> list[Test]:
    """The predicate's tests, in the order written."""
    if isinstance(predicate, AllOf | AnyOf):
        return [test for part in predicate.parts for test in tests_in(part)]
    return tests_in(predicate.part) if isinstance(predicate, Not) else [predicate]


def swapped(predicate: Predicate, was: Predicate, now: Predicate) -> Predicate:
    """With one part, wherever it stands, in place of another."""
    if predicate == was:
        return now
    if isinstance(predicate, Not):
        return Not(swapped(predicate.part, was, now))
    if isinstance(predicate, AllOf | AnyOf):
        return type(predicate)(tuple(swapped(part, was, now) for part in predicate.parts))
    return predicate


def examples_of(test: Test) -> list[str]:
    """Values that it names, or that lie on either side of its bound."""
    if isinstance(test, OneOf):
        return sorted(test.values)
    if isinstance(test, Compare):
        return [str(test.bound + step) for step in (0, 1, -1)]
    return [test.text] if isinstance(test, SameText) else []
