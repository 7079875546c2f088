"""What an unquoted YAML scalar means. Compose and kubectl each differ from both YAML standards."""

import re
from enum import Enum
from typing import TypeAlias

Scalar: TypeAlias = str | int | float | bool | None


class Dialect(Enum):
    COMPOSE = "compose"
    """`no` and `on` are text, a key given twice is an error, and `!reset` is known."""
    KUBERNETES = "kubernetes"
    """`no`, `on` and `y` are booleans, and of a key given twice the last counts."""
    ROOST = "roost"
    """For roost's own files: every scalar but null stays as written, so `1.10` is not `1.1`."""


def _spellings(words: str, value: Scalar) -> dict[str, Scalar]:
    return {form: value for word in words.split() for form in (word, word.title(), word.upper())}


_NULLS = {"": None, **_spellings("null ~", None)}
_GO_WORDS = {
    **_NULLS,
    **_spellings("true", True),
    **_spellings("false", False),
    **_spellings(".inf +.inf", float("inf")),
    **_spellings("-.inf", float("-inf")),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), float("nan")),
}
_WORDS = {
    Dialect.COMPOSE: _GO_WORDS,
    Dialect.KUBERNETES: _GO_WORDS | _spellings("y yes on", True) | _spellings("n no off", False),
    Dialect.ROOST: _NULLS,
}
_NUMBER_STARTS = frozenset("+-.0123456789")
_OCTAL = re.compile(r"[+-]?0[0-7]{1,22}")
_INTEGER = re.compile(
    r"[+-]?(0|[1-9][0-9]{0,19}|0[xX][0-9a-fA-F]{1,16}|0[oO][0-7]{1,22}|0[bB][01]{1,64})"
)
_FLOAT = re.compile(r"[+-]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][+-]?[0-9]+)?")


def resolve_scalar(text: str, dialect: Dialect) -> Scalar:
    words = _WORDS[dialect]
    if text in words:
        return words[text]
    if text[0] not in _NUMBER_STARTS or dialect is Dialect.ROOST:
        return text
    digits = text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    # Go keeps a number that overflows as text, such as the commit hash `12e4567`.
    if _FLOAT.fullmatch(digits) and abs(number := float(digits)) != float("inf"):
        return number
    return text


def scalar_text(value: object) -> str:
    """A scalar as Go's tools print it where text is due: `true`, `1000`, and nothing for null."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e21:
        return str(int(value))
    return str(value)
