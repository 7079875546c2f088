"""Predicates on nodes, as roost's expressions and Swarm's constraints."""

import re
from typing import Literal, TypeAlias

from roost.formats.rules.expressions import KEY
from roost.formats.rules.node_keys import node_key
from roost.formats.rules.swarm import parse_stock_constraint
from roost.model import (
    AllOf,
    AnyOf,
    Compare,
    Exists,
    Glob,
    InNetwork,
    Not,
    OneOf,
    Predicate,
    Regex,
    SameText,
    all_of,
    any_of,
    keys,
)
from roost.model.patterns import compile_regex

_BARE = re.compile(
    r"\w[\w.:/@+-]*(?<!/)"
)  # A last `/` could close a regex that a glob seems to open.
_REGEX_MARK = re.compile(r"[\\.^$*+?()\[\]{}|]")
_WHOLE = "^[+-]?[0-9]+$"
_Ordering: TypeAlias = Literal["<", "<=", ">", ">="]
_OPPOSITES: dict[str, _Ordering] = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_CASELESS_KEYS = (keys.NODE_HOSTNAME, keys.NODE_NAME)


class Unwritable(Exception):
    """The grammar has no words for it. The message says why."""


def in_normal_form(predicate: Predicate, *, wanted: bool = True) -> Predicate:
    """With `Not` only around tests, and only tests that an expression has.

    Text in an expression ignores case. That is taken for equality where the value has no capital,
    and for the name of a host. Any other value becomes a regex, in which case counts.
    """
    match predicate:
        case Not(part):
            return in_normal_form(part, wanted=not wanted)
        case AllOf(parts) | AnyOf(parts):
            join = all_of if isinstance(predicate, AllOf) == wanted else any_of
            return join(*dict.fromkeys(in_normal_form(part, wanted=wanted) for part in parts))
        case OneOf(key, values):
            choices = (_equal(key, value) for value in sorted(values))
            return in_normal_form(any_of(*choices), wanted=wanted)
        case Compare(key, operator, bound, True):
            if wanted:
                return all_of(Regex(key, _WHOLE), Compare(key, operator, bound))
            return any_of(Not(Regex(key, _WHOLE)), Compare(key, _OPPOSITES[operator], bound))
    return predicate if wanted else Not(predicate)


def stock_constraint(predicate: Predicate) -> str | None:
    """The constraint that means just this to stock Swarm, if there is one."""
    test, operator = (predicate.part, "!=") if isinstance(predicate, Not) else (predicate, "==")
    if not isinstance(test, SameText):
        return None
    text = f"{test.key} {operator} {test.text}"
    condition = parse_stock_constraint(text)
    return text if condition and condition.predicate == predicate else None


def expression(predicate: Predicate) -> str:
    """Of a predicate in normal form."""
    match predicate:
        case AllOf(()):
            return f"{keys.NODE_NAME} == *"
        case AnyOf(()):
            return f"{keys.NODE_NAME} != *"
        case AllOf(parts) | AnyOf(parts):
            joiner = " && " if isinstance(predicate, AllOf) else " || "
            return joiner.join(
                f"({expression(part)})" if isinstance(part, AllOf | AnyOf) else expression(part)
                for part in parts
            )
        case Compare(key, operator, bound):
            return f"{written_key(key)} {operator} {bound:f}"
    test, sign = (predicate.part, "!=") if isinstance(predicate, Not) else (predicate, "==")
    if not isinstance(test, Exists | SameText | Glob | Regex | InNetwork):
        raise Unwritable("an expression can't negate a comparison of numbers")
    return f"{written_key(test.key)} {sign} {_value(test)}"


def written_key(key: str) -> str:
    if not KEY.fullmatch(key) or node_key(key) != key:
        raise Unwritable(f"a rule has no way to name `{key}`")
    return key


def _equal(key: str, value: str) -> Predicate:
    if value == value.lower() or key in _CASELESS_KEYS:
        return SameText(key, value)
    return _exactly(key, value)


def _exactly(key: str, value: str) -> Regex:
    return Regex(key, "^" + _REGEX_MARK.sub(r"\\\g<0>", value) + "$")


def _value(test: Exists | SameText | Glob | Regex | InNetwork) -> str:
    match test:
        case Regex(_, pattern):
            escaped = re.sub(
                r"\\.|/", lambda found: r"\/" if found[0] == "/" else found[0], pattern
            )
            try:
                compile_regex(escaped)
            except ValueError as error:
                raise Unwritable(f"it takes a regex that is past a limit: {error}") from None
            return f"/{escaped}/"
        case Glob(_, text) | InNetwork(_, text):
            return text
        case SameText(key, text):
            if _BARE.fullmatch(text):
                return text
            for quote in "\"'":
                if quote not in text:
                    return quote + text + quote
            return _value(Regex(key, "(?i)" + _exactly(key, text).pattern))
    return "*"
