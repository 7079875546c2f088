"""What the Python API refuses: bad arguments, at their call, and what a dialect can't say."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar, cast

_T = TypeVar("_T")
_LABEL_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_LABEL_RULE = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
MOST = 2**31 - 1


class CannotExpress(ValueError):
    """The target has no way to say a rule. The message names the rule, with its file and line."""


class Approximated(UserWarning):
    """The target says a rule only roughly. The message names the rule, and the difference."""


def instance(value: object, kind: type[_T], what: str, hint: str = "") -> _T:
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise wrong_type(value, what, f"of type {kind.__name__}", hint)
    return plain(value)


def plain(value: _T) -> _T:
    """Text or a number as the built-in type, since a member of an enum prints as its name."""
    if isinstance(value, str):
        return cast(_T, str.__str__(value))
    if isinstance(value, int | float) and not isinstance(value, bool):
        return cast(_T, int(value) if isinstance(value, int) else float(value))
    return value


def wrong_type(value: object, what: str, wanted: str, hint: str = "") -> TypeError:
    return TypeError(f"{what} must be {wanted}, not {type(value).__name__}. {hint}".rstrip())


def whole(value: object, what: str, least: int, most: int = MOST) -> int:
    number = instance(value, int, what)
    if not least <= number <= most:
        raise ValueError(f"{what} must be from {least:,} to {most:,}, not {number:,}.")
    return number


def weight(value: object) -> int | None:
    if value == 0 and type(value) is int:
        raise ValueError("weight must be from 1 to 100, not 0. Leave it out to require the rule.")
    return None if value is None else whole(value, "weight", 1, 100)


def text(value: object, what: str) -> str:
    if not (written := instance(value, str, what)).strip():
        raise ValueError(f"{what} can't be empty.")
    return written


def several(values: object, what: str) -> tuple[object, ...]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise wrong_type(values, what, "a list")
    # A set has no order of its own, and the same input must give the same output.
    listed = tuple(sorted(values, key=str) if isinstance(values, set | frozenset) else values)
    if not listed:
        raise ValueError(f"{what} can't be an empty list.")
    return listed


def tuple_of(values: object, kind: type[object], hint: str) -> None:
    """For a class that is called directly, where one of its makers was meant."""
    if not isinstance(values, tuple) or not all(isinstance(each, kind) for each in values):
        raise TypeError(hint)


def label_key(value: object) -> str:
    key = instance(value, str, "A label's key")
    prefix, slash, name = key.rpartition("/")
    if not _LABEL_NAME.fullmatch(name) or (slash and not is_subdomain(prefix)):
        raise ValueError(
            f"{key!r} is not a label's key: an optional DNS prefix and '/', then {_LABEL_RULE}."
        )
    return key


def label_value(value: object) -> str:
    written = instance(value, str, "A label's value", "Put it in quotes.")
    if written and not _LABEL_NAME.fullmatch(written):
        raise ValueError(f"{written!r} is not a label's value: {_LABEL_RULE}.")
    return written


def labels(value: object, what: str = "labels") -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise wrong_type(value, what, "a mapping")
    return {label_key(key): label_value(each) for key, each in value.items()}


def dns_label(value: object, what: str, longest: int = 63) -> str:
    name = instance(value, str, what)
    if not _DNS_LABEL.fullmatch(name) or len(name) > longest:
        raise ValueError(
            f"{what} must be up to {longest} lower-case letters, digits and '-', with a letter or "
            f"digit at each end, not {name!r}."
        )
    return name


def subdomain(value: object, what: str) -> str:
    name = instance(value, str, what)
    if not is_subdomain(name):
        raise ValueError(f"{what} must be lower-case letters, digits, '-' and '.', not {name!r}.")
    return name


def is_subdomain(name: str) -> bool:
    return len(name) <= 253 and all(map(_DNS_LABEL.fullmatch, name.split(".")))
