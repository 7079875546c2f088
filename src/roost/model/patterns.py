"""Globs and regular expressions from users. Nothing else may make a pattern of their text.

No matcher here backtracks, and both a pattern and its text are bounded, so a match ends soon.
"""

from collections.abc import Callable
from functools import lru_cache
from importlib.util import find_spec

MAX_REGEX_LENGTH = 1000
MAX_MATCHED_LENGTH = 1024  # Even RE2 takes time for each character, at each part of a pattern.
MAX_RE2_INSTRUCTIONS = 10_000
_RE2_BYTES = 1 << 19  # For each pattern in the cache.


class PatternPastLimit(ValueError):
    """The regex may be valid, but this install won't run it."""


def has_re2() -> bool:
    return find_spec("re2") is not None


@lru_cache(maxsize=1024)
def compile_regex(pattern: str) -> Callable[[str], bool]:
    """Whether a text has a match; one over `MAX_MATCHED_LENGTH` has none. Raises `ValueError`."""
    if len(pattern) > MAX_REGEX_LENGTH:
        raise PatternPastLimit(f"it is longer than {MAX_REGEX_LENGTH:,} characters")
    search = _by_re2(pattern) if has_re2() else _by_own_matcher(pattern)
    return lambda text: len(text) <= MAX_MATCHED_LENGTH and search(text)


def _by_re2(pattern: str) -> Callable[[str], bool]:
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, _RE2_BYTES
    too_large = PatternPastLimit(f"it takes more than {MAX_RE2_INSTRUCTIONS:,} RE2 instructions")
    try:
        compiled = re2.compile(pattern.encode(errors="surrogatepass"), options)
    except re2.error as error:
        detail = error.args[0]
        detail = detail.decode(errors="replace") if isinstance(detail, bytes) else detail
        if detail.startswith("invalid repetition size"):
            raise PatternPastLimit("it repeats something more than 1,000 times") from None
        raise (too_large if "too large" in detail else ValueError(detail)) from None
    if compiled.programsize > MAX_RE2_INSTRUCTIONS:
        raise too_large
    return lambda text: compiled.search(text.encode(errors="surrogatepass")) is not None


def _by_own_matcher(pattern: str) -> Callable[[str], bool]:
    from roost.model.regex_matcher import NeedsRe2, compile_matcher

    try:
        return compile_matcher(pattern)
    except NeedsRe2 as error:
        raise PatternPastLimit(f"{error}. Simplify it, or `pip install google-re2`") from None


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
