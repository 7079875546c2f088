"""Which workloads each selector picks, found through an index and not by trying them all."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from roost.engine.state.regex_index import Haystack, clues_of
from roost.engine.state.workloads import CompiledWorkload, Group
from roost.model import AllOf, AnyOf, Not, OneOf, Predicate, Regex, SameText, equals, holds
from roost.model.predicates import folded

_NAMED = "\0group"  # No attribute has such a key.


class SelectorIndex:
    def __init__(self, entries: Sequence[CompiledWorkload], size: int) -> None:
        self._entries = entries
        self._size = size
        self._groups: dict[Predicate, Group] = {}
        self._by_value: dict[str, dict[str, list[CompiledWorkload]]] = {}
        self._haystacks: dict[str, Haystack] = {}
        self._spellings: dict[str, dict[str, list[str]]] = {}

    def group(self, selector: Predicate) -> Group:
        group = self._groups.get(selector)
        if group is None:
            group = self._add(selector, self._matching(selector, self._candidates(selector)))
        return group

    def name(self, members: Iterable[CompiledWorkload]) -> Predicate:
        """A new selector, for which `group` gives just these."""
        return self._add(equals(_NAMED, str(len(self._groups))), members).selector

    def picked(
        self, selector: Predicate, among: Collection[CompiledWorkload] | None = None
    ) -> Iterator[CompiledWorkload]:
        """Unlike a group, this costs nothing when replicas are booked, or if it is read in part."""
        candidates = self._candidates(selector)
        if among is not None:
            is_fewer = len(among) < len(candidates)
            candidates = among if is_fewer else [each for each in candidates if each in among]
        return self._matching(selector, candidates)

    def _add(self, selector: Predicate, members: Iterable[CompiledWorkload]) -> Group:
        group = self._groups[selector] = Group(selector, self._size)
        group.members = dict.fromkeys(members)
        for entry in group.members:
            entry.groups.append(group)
        return group

    @staticmethod
    def _matching(
        selector: Predicate, candidates: Iterable[CompiledWorkload]
    ) -> Iterator[CompiledWorkload]:
        return (e for e in candidates if holds(selector, e.workload.attributes))

    def _candidates(self, selector: Predicate) -> Collection[CompiledWorkload]:
        """At least those that the selector picks."""
        if type(selector) is Not:
            return self._entries
        if type(selector) is AllOf:
            equalities = [part for part in selector.parts if isinstance(part, OneOf)]
            narrowed = map(self._candidates, equalities or selector.parts)
            return min(narrowed, key=len, default=self._entries)
        if type(selector) is AnyOf:
            lists = [self._candidates(part) for part in selector.parts]
        elif isinstance(selector, OneOf):
            index = self._index(selector.key)
            lists = [index.get(value, ()) for value in sorted(selector.values)]
        elif isinstance(selector, SameText):
            index, spellings = self._index(selector.key), self._spelt(selector.key)
            lists = [index[value] for value in spellings.get(folded(selector.text), ())]
        elif isinstance(selector, Regex) and (clues := clues_of(selector.pattern)):
            index, haystack = self._index(selector.key), self._haystack(selector.key)
            lists = [index[value] for clue in clues for value in haystack.containing(clue)]
        else:
            index = self._index(selector.key)
            lists = [entries for value, entries in index.items() if selector.accepts(value)]
        return lists[0] if len(lists) == 1 else {entry: None for each in lists for entry in each}

    def _spelt(self, key: str) -> dict[str, list[str]]:
        if key not in self._spellings:
            spellings = self._spellings[key] = {}
            for value in self._index(key):
                spellings.setdefault(folded(value), []).append(value)
        return self._spellings[key]

    def _haystack(self, key: str) -> Haystack:
        if key not in self._haystacks:
            haystack = self._haystacks[key] = Haystack()
            for value in self._index(key):
                haystack.add(value)
        return self._haystacks[key]

    def _index(self, key: str) -> dict[str, list[CompiledWorkload]]:
        index = self._by_value.get(key)
        if index is None:
            index = self._by_value[key] = {}
            for entry in self._entries:
                value = entry.workload.attributes.get(key, ())
                for text in (value,) if isinstance(value, str) else dict.fromkeys(value):
                    index.setdefault(text, []).append(entry)
        return index
