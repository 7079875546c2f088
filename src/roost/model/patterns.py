"""Globs and regular expressions from users' rules."""

import re
from collections.abc import Callable
from functools import lru_cache
from importlib.util import find_spec


def has_linear_regex() -> bool:
    """Whether RE2 is installed. Without it a pattern can take exponential time."""
    return find_spec("re2") is not None


@lru_cache(maxsize=1024)
def compile_regex(pattern: str) -> Callable[[str], object]:
    """A function that searches a text for the pattern. Raises `ValueError` for a bad pattern."""
    search: Callable[[str], object]
    if has_linear_regex():
        import re2

        options = re2.Options()
        options.log_errors = False
        try:
            search = re2.compile(pattern, options).search
        except re2.error as error:
            detail = error.args[0]
            raise ValueError(
                detail.decode(errors="replace") if isinstance(detail, bytes) else detail
            ) from None
        return search
    try:
        return re.compile(pattern, re.ASCII).search
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(str(error)) from None


def glob_matches(pattern: str, text: str) -> bool:
    """Whether the whole text fits a pattern in which only `*` is special. Never backtracks."""
    first, *rest = pattern.split("*")
    if not rest:
        return text == pattern
    *middle, last = rest
    start, end = len(first), len(text) - len(last)
    if start > end or not text.startswith(first) or not text.endswith(last):
        return False
    for piece in middle:
        found = text.find(piece, start, end)
        if found < 0:
            return False
        start = found + len(piece)
    return True
