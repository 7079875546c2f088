"""Globs and regular expressions from users. Nothing else may make a pattern of their text.

No matcher here backtracks, and patterns are bounded, so a match takes time in step with its text.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from importlib.util import find_spec

MAX_REGEX_LENGTH = 1000
MAX_RE2_INSTRUCTIONS = 10_000
_RE2_BYTES = 1 << 19  # For each pattern in the cache.
_GLOB = re.compile(r"(\^?)((?:\.\*|\\[!-/:-@[\]^`{-~]|[^\\^$*+?|()[\]{}])*+)(\$?)")


class PatternPastLimit(ValueError):
    """The regex may be valid, but this install won't run it."""


def has_re2() -> bool:
    return find_spec("re2") is not None


@lru_cache(maxsize=1024)
def compile_regex(pattern: str) -> Callable[[str], bool]:
    """Whether a text has a match. Raises `ValueError`."""
    if len(pattern) > MAX_REGEX_LENGTH:
        raise PatternPastLimit(f"it is longer than {MAX_REGEX_LENGTH:,} characters")
    return _by_re2(pattern) if has_re2() else _as_glob(pattern)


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


def _as_glob(pattern: str) -> Callable[[str], bool]:
    """Classic's globs are read as regexes with only text, `.` and `.*`. Those need no RE2."""
    if (found := _GLOB.fullmatch(pattern)) is None:
        raise PatternPastLimit(
            "only text and globs work without RE2. Install it with `pip install google-re2`, or on"
            " a 32-bit board with `sudo apt install python3-re2`"
        )
    first, *rest = re.split(r"(?<!\\)\.\*", found[2])
    # An atomic group takes the first place where its piece fits, and never tries another.
    middle = "".join(f"(?>.*?{piece})" for piece in rest[:-1])
    ending = "".join(f".*{piece}" for piece in rest[-1:]) + (r"\Z" if found[3] else "")
    start = found[1] + first if found[1] or not rest else f"(?m:^)(?>.*?{first})"
    search = re.compile(start + middle + ending).search
    return lambda text: search(text) is not None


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
