"""Selectors that pick all of a set but a few, such as `tenant NotIn [mine]`.

Spelled out, thousands of them would each list nearly every workload. So whoever counts for them
counts the set once, and then only what each leaves out.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from roost.model.predicates import AllOf, Not, Predicate, all_of, any_of
from roost.model.rules import Apart, Rule
from roost.model.workload import WorkloadInfo

MANY = 32
"""With fewer selectors on one set, it is quicker to spell them out."""


class Exclusion(NamedTuple):
    """Picks what `among` does, except what `but` does."""

    among: Predicate
    but: Predicate


class Exclusions:
    """Those of the Apart rules that allow no neighbour, whose misses add up over disjoint sets."""

    def __init__(self, workloads: Iterable[WorkloadInfo]) -> None:
        selectors = {r.selector: None for w in workloads for r in w.rules if type(r) is Apart}
        self.by_selector = _factored(selectors) if len(selectors) >= MANY else {}

    def of(self, rule: Rule) -> Exclusion | None:
        if self.by_selector and isinstance(rule, Apart) and not rule.at_most:
            return self.by_selector.get(rule.selector)
        return None


def _factored(selectors: Iterable[Predicate]) -> dict[Predicate, Exclusion]:
    parts_of = {each: each.parts if isinstance(each, AllOf) else (each,) for each in selectors}
    uses = Counter([part for parts in parts_of.values() for part in parts if type(part) is Not])
    found = {}
    for selector, parts in parts_of.items() if uses else ():
        if negations := [part for part in parts if isinstance(part, Not)]:
            # A negation that more selectors have, such as `tier != system`, belongs to the set.
            rarest = min(uses[part] for part in negations)
            own = [part for part in negations if uses[part] == rarest]
            among = all_of(*(part for part in parts if part not in own))
            found[selector] = Exclusion(among, any_of(*(part.part for part in own)))
    sharers = Counter(each.among for each in found.values())
    return {selector: each for selector, each in found.items() if sharers[each.among] >= MANY}
