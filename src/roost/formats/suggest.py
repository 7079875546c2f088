"""Guesses at what a misspelt word was meant to be."""

from collections.abc import Iterable
from unicodedata import normalize

_MOST_COMPARED = 64  # Characters. Comparing is quadratic in the length.


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice most like the word, ignoring case, if any is like it at all."""
    from difflib import get_close_matches

    by_lower_case = {
        choice.lower()[:_MOST_COMPARED]: choice for choice in choices if choice != word
    }
    matches = get_close_matches(word.lower()[:_MOST_COMPARED], by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6, prefix: str = "") -> str:
    """A sentence to append to a message, with its leading space, or nothing."""
    match = closest(word, choices, cutoff)
    if match is None:
        return ""
    looks_alike = normalize("NFC", match) == normalize("NFC", word)
    cause = ", whose accents are encoded another way" if looks_alike else ""
    return f" Did you mean `{prefix}{match}`{cause}?"
