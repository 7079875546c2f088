"""Logic on lists of terms: a node fits a list if it passes all the tests of one term."""

from collections.abc import Iterable, Sequence

from roost.api.labels import Comparison, opposites
from roost.api.nodes import Term

MOST_TERMS = 256


def both(one: Sequence[Term], other: Sequence[Term]) -> list[Term]:
    """Raises `OverflowError` past `MOST_TERMS`."""
    joined = (tuple(dict.fromkeys(first + second)) for first in one for second in other)
    terms = list(dict.fromkeys(term for term in joined if not _contradicts_itself(term)))
    if len(terms) > MOST_TERMS:
        raise OverflowError
    return terms


def negated(terms: Iterable[Term]) -> list[Term]:
    """No node fits two of the results, so each can carry a whole weight."""
    result: list[Term] = [()]
    for term in terms:
        ways_to_fail = [
            (*term[:index], opposite)
            for index, condition in enumerate(term)
            for opposite in opposites(condition)
        ]
        result = both(result, ways_to_fail)
    return result


def disjoint(terms: Sequence[Term]) -> list[Term]:
    """The same nodes, of which none fits two terms."""
    # The last is never negated, and only a comparison's negation is inexact.
    terms = sorted(terms, key=compares)
    return [each for i, term in enumerate(terms) for each in both([term], negated(terms[:i]))]


def compares(term: Term) -> bool:
    return any(isinstance(condition, Comparison) for condition in term)


def _contradicts_itself(term: Term) -> bool:
    return any(opposite in term for condition in term for opposite in opposites(condition))
