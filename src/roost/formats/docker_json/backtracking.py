"""Keeps users' patterns from hanging a server that has only Python's backtracking matcher."""

import re

from msgspec.structs import replace

from roost.model import AllOf, AnyOf, InputError, Not, On, Origin, Predicate, Regex, Rule
from roost.model.patterns import has_linear_regex

_GLOB = re.compile(r"\^(?:\.\*|[^*+?|()\[\]{}\\^$])*\$")
_ONE_CHARACTER = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", re.DOTALL)
_REPEATED_GROUP = re.compile(r"\)[*+{]|\(\?[a-zA-Z]*x|\(\?#")
_MOST_REPEATS = 3
_MOST_CHOICES = 8


def tamed(rule: Rule) -> Rule:
    """The same rule with patterns that are safe to try. Raises `InputError` if one isn't."""
    if isinstance(rule, On):
        return replace(rule, predicate=_tamed(rule.predicate, rule.origin))
    return replace(rule, selector=_tamed(rule.selector, rule.origin))


def _tamed(predicate: Predicate, origin: Origin) -> Predicate:
    if isinstance(predicate, Not):
        return Not(_tamed(predicate.part, origin))
    if isinstance(predicate, AllOf | AnyOf):
        return type(predicate)(tuple(_tamed(part, origin) for part in predicate.parts))
    if not isinstance(predicate, Regex) or _is_mild(predicate.pattern) or has_linear_regex():
        return predicate
    if _GLOB.fullmatch(predicate.pattern):
        # The first place where a piece fits is as good as any, so there is no need to go back.
        first, *middle, last = predicate.pattern.split(".*")
        return Regex(predicate.key, f"{first}{''.join(f'(?>.*?{m})' for m in middle)}.*{last}")
    raise InputError(
        origin,
        "this pattern could take too long to match. Simplify it, or give roost google-re2",
    )


def _is_mild(pattern: str) -> bool:
    bare = _ONE_CHARACTER.sub("x", pattern)
    repeats = sum(map(bare.count, "*+{"))
    # Alternatives multiply only from one group to the next.
    choices = bare.count("?") + (bare.count("(") if "|" in bare else 0)
    is_small = repeats <= _MOST_REPEATS and choices <= _MOST_CHOICES
    return is_small and not _REPEATED_GROUP.search(bare)
