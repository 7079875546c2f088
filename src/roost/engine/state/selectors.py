"""Which workloads each selector picks, found through an index and not by trying them all."""

from collections.abc import Collection, Sequence

from roost.engine.state.regex_index import Haystack, clues_of
from roost.engine.state.workloads import CompiledWorkload, Group
from roost.model import AllOf, AnyOf, Not, OneOf, Predicate, Regex, holds


class SelectorIndex:
    def __init__(self, entries: Sequence[CompiledWorkload], size: int) -> None:
        self._entries = entries
        self._size = size
        self._groups: dict[Predicate, Group] = {}
        self._by_value: dict[str, dict[str, list[CompiledWorkload]]] = {}
        self._haystacks: dict[str, Haystack] = {}

    def group(self, selector: Predicate) -> Group:
        group = self._groups.get(selector)
        if group is None:
            group = self._groups[selector] = Group(selector, self._size)
            for entry in self._candidates(selector):
                if entry not in group.members and holds(selector, entry.workload.attributes):
                    group.members[entry] = None
                    entry.groups.append(group)
        return group

    def _candidates(self, selector: Predicate) -> Collection[CompiledWorkload]:
        """At least those that the selector picks."""
        if isinstance(selector, Not):
            return self._entries
        if isinstance(selector, AllOf):
            equalities = [part for part in selector.parts if isinstance(part, OneOf)]
            narrowed = map(self._candidates, equalities or selector.parts)
            return min(narrowed, key=len, default=self._entries)
        if isinstance(selector, AnyOf):
            lists = [self._candidates(part) for part in selector.parts]
        elif isinstance(selector, OneOf):
            index = self._index(selector.key)
            lists = [index.get(value, ()) for value in sorted(selector.values)]
        elif isinstance(selector, Regex) and (clues := clues_of(selector.pattern)):
            index, haystack = self._index(selector.key), self._haystack(selector.key)
            lists = [index[value] for clue in clues for value in haystack.containing(clue)]
        else:
            index = self._index(selector.key)
            lists = [entries for value, entries in index.items() if selector.accepts(value)]
        return lists[0] if len(lists) == 1 else [entry for each in lists for entry in each]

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
                for text in (value,) if isinstance(value, str) else value:
                    index.setdefault(text, []).append(entry)
        return index
