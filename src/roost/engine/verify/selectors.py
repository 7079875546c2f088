"""Which workloads a selector picks, or which nodes satisfy a predicate."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from roost.model import AllOf, AnyOf, NodeInfo, Not, OneOf, Predicate, SameText, WorkloadInfo
from roost.model.predicates import folded


class Selectors:
    """Answers from an index of attribute values, so that no selector visits every subject."""

    def __init__(self, subjects: Sequence[WorkloadInfo | NodeInfo]) -> None:
        self._subjects = subjects
        self._picks: dict[Predicate, frozenset[int]] = {}
        self._spellings: dict[str, dict[str, list[str]]] = {}

    def picks(self, selector: Predicate) -> frozenset[int]:
        picked = self._picks.get(selector)
        if picked is None:
            picked = self._picks[selector] = self._resolve(selector)
        return picked

    @cached_property
    def _everyone(self) -> frozenset[int]:
        return frozenset(range(len(self._subjects)))

    @cached_property
    def _holders(self) -> dict[str, dict[str, list[int]]]:
        holders: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, subject in enumerate(self._subjects):
            for key, value in subject.attributes.items():
                if isinstance(value, str):
                    holders[key][value].append(index)
                else:
                    for each in value:
                        holders[key][each].append(index)
        return holders

    def _resolve(self, selector: Predicate) -> frozenset[int]:
        if type(selector) is AllOf:
            return self._intersect(selector.parts)
        if type(selector) is AnyOf:
            return frozenset().union(*map(self.picks, selector.parts))
        if type(selector) is Not:
            return self._everyone - self.picks(selector.part)
        holders = self._holders[selector.key]
        values: Iterable[str]
        if isinstance(selector, OneOf):
            values = selector.values
        elif isinstance(selector, SameText):
            values = self._spellings_of(selector.key).get(folded(selector.text), ())
        else:
            values = filter(selector.accepts, holders)
        return frozenset([index for value in values for index in holders.get(value, ())])

    def _intersect(self, parts: Sequence[Predicate]) -> frozenset[int]:
        # Negations are subtracted last: spelled out, each would hold nearly every workload.
        required = [self.picks(part) for part in parts if type(part) is not Not]
        picked = min(required, key=len) if required else self._everyone
        for others in required:
            if not picked <= others:
                picked &= others
        for part in parts:
            if type(part) is Not:
                picked -= self.picks(part.part)
        return picked

    def _spellings_of(self, key: str) -> dict[str, list[str]]:
        if key not in self._spellings:
            spellings = self._spellings[key] = {}
            for value in self._holders[key]:
                spellings.setdefault(folded(value), []).append(value)
        return self._spellings[key]
