"""Which replicas each selector picks, while both come and go.

Two indexes keep either side from visiting all of the other: replicas by their attributes' values,
and selectors by the values or clues without which they can't hold.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from functools import lru_cache
from operator import attrgetter
from typing import TypeAlias

from roost.engine.state.regex_index import START, Haystack, clues_of, is_hex
from roost.engine.state.selectors import SelectorIndex
from roost.engine.state.workloads import CompiledWorkload, Group
from roost.model import AllOf, AnyOf, Attributes, Not, OneOf, Predicate, Regex, Value, holds

_MOST_IDLE = 32
_NOBODY: Set[CompiledWorkload] = frozenset()

_Shape: TypeAlias = tuple[int, bool, bool]
"""A clue's length, whether it must be at the start, and whether it could be in an ID."""
_WHOLE: _Shape = (0, False, True)
_Trigger: TypeAlias = tuple[str, _Shape, str]
"""An attribute's key, and a clue or a whole value."""


class LiveSelectorIndex(SelectorIndex):
    """A group lasts while a rule holds it, and a little longer in case it is wanted again."""

    def __init__(self, size: int) -> None:
        super().__init__((), size)
        self._everyone: set[CompiledWorkload] = set()
        self._holders: dict[str, dict[str, set[CompiledWorkload]]] = {}
        self._triggered: dict[str, dict[_Shape, dict[str, dict[Group, None]]]] = {}
        self._untriggered: dict[Group, None] = {}
        self._holds: Counter[Group] = Counter()
        self._idle: dict[Group, None] = {}

    def groups(self) -> Iterator[Group]:
        return iter(self._groups.values())

    def resize(self, size: int) -> None:
        self._size = size

    def enter(self, entry: CompiledWorkload) -> None:
        """For an entry that is not booked yet."""
        attributes = entry.workload.attributes
        self._everyone.add(entry)
        for key, value in attributes.items():
            if value == ():
                continue
            if key not in self._holders:
                self._holders[key], self._haystacks[key] = {}, Haystack()
            holders = self._holders[key]
            for text in _texts(value):
                if text not in holders:
                    holders[text] = set()
                    self._haystacks[key].add(text)
                holders[text].add(entry)
        for group in self._suspects(attributes):
            if holds(group.selector, attributes):
                group.members[entry] = None
                entry.groups.append(group)

    def leave(self, entry: CompiledWorkload) -> None:
        """For an entry that is no longer booked."""
        self._everyone.remove(entry)
        for key, value in entry.workload.attributes.items():
            for text in set(_texts(value)):
                holders = self._holders[key]
                holders[text].remove(entry)
                if not holders[text]:
                    del holders[text]
                    self._haystacks[key].remove(text)
                    if not holders:
                        del self._holders[key], self._haystacks[key]
        for group in entry.groups:
            del group.members[entry]

    def group(self, selector: Predicate) -> Group:
        group = self._groups.get(selector)
        if group is None:
            group = self._groups[selector] = Group(selector, self._size)
            group.members = dict.fromkeys(sorted(self._picks(selector), key=attrgetter("index")))
            for entry in group.members:
                entry.groups.append(group)
            group.tally.add(_placed(group.members))
            group.leaving.add(_placed(each for each in group.members if each.workload.terminating))
            triggers = _triggers(selector)
            if triggers is None:
                self._untriggered[group] = None
            for key, shape, text in triggers or ():
                by_text = self._triggered.setdefault(key, {}).setdefault(shape, {})
                by_text.setdefault(text, {})[group] = None
        if group not in self._holds:
            self._idle.pop(group, None)
            self._idle[group] = None
        return group

    def hold(self, selector: Predicate) -> None:
        group = self.group(selector)
        self._holds[group] += 1
        self._idle.pop(group, None)

    def release(self, selector: Predicate) -> Group:
        group = self._groups[selector]
        self._holds[group] -= 1
        if not self._holds[group]:
            del self._holds[group]
            self._idle[group] = None
        return group

    def trim(self) -> None:
        """Only between choices, since checks refer to groups that nothing holds."""
        while len(self._idle) > _MOST_IDLE:
            group = next(iter(self._idle))
            del self._idle[group], self._groups[group.selector]
            for entry in group.members:
                entry.groups.remove(group)
            self._untriggered.pop(group, None)
            for key, shape, text in _triggers(group.selector) or ():
                by_shape = self._triggered[key]
                del by_shape[shape][text][group]
                if not by_shape[shape][text]:
                    del by_shape[shape][text]
                if not by_shape[shape]:
                    del by_shape[shape]
                if not by_shape:
                    del self._triggered[key]

    def _suspects(self, attributes: Attributes) -> dict[Group, None]:
        """At least the groups that pick a replica with these attributes."""
        found = dict(self._untriggered)
        for key, value in attributes.items():
            for shape, by_text in self._triggered.get(key, {}).items():
                for piece in filter(by_text.__contains__, _all_pieces(value, shape)):
                    found.update(by_text[piece])
        return found

    def _picks(self, selector: Predicate) -> Set[CompiledWorkload]:
        if isinstance(selector, Not):
            return self._everyone - self._picks(selector.part)
        if isinstance(selector, AnyOf):
            return set[CompiledWorkload]().union(*map(self._picks, selector.parts))
        if isinstance(selector, AllOf):
            wanted = [self._picks(part) for part in selector.parts if not isinstance(part, Not)]
            picked = min(wanted, key=len, default=self._everyone)
            for others in wanted:
                picked = picked & others
            for part in selector.parts:
                if isinstance(part, Not):
                    picked = picked - self._picks(part.part)
            return picked
        holders = self._holders.get(selector.key)
        if holders is None:
            return _NOBODY
        if isinstance(selector, OneOf):
            values = [value for value in selector.values if value in holders]
        elif isinstance(selector, Regex) and (clues := clues_of(selector.pattern)):
            haystack = self._haystacks[selector.key]
            values = [v for clue in clues for v in haystack.containing(clue) if selector.accepts(v)]
        else:
            values = list(filter(selector.accepts, holders))
        sets = [holders[value] for value in values]
        return sets[0] if len(sets) == 1 else set[CompiledWorkload]().union(*sets)


def _placed(entries: Iterable[CompiledWorkload]) -> dict[int, int]:
    counts: dict[int, int] = {}
    for entry in entries:
        for node, count in entry.placed.by_node.items():
            counts[node] = counts.get(node, 0) + count
    return counts


def _texts(value: Value) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


@lru_cache(maxsize=256)  # A container is entered twice: to be placed, and once it is made.
def _all_pieces(value: Value, shape: _Shape) -> list[str]:
    return [piece for text in _texts(value) for piece in _pieces(text, shape)]


def _pieces(text: str, shape: _Shape) -> list[str]:
    length, at_start, fits_id = shape
    if at_start:
        return [START + text[: length - 1]]
    if shape == _WHOLE:
        return [text]
    if not fits_id and is_hex(text):
        return []
    return [text[start : start + length] for start in range(len(text) - length + 1)]


def _triggers(selector: Predicate) -> set[_Trigger] | None:
    """Every replica that the selector picks has one of these. `None` if nothing is sure."""
    if isinstance(selector, OneOf):
        return {(selector.key, _WHOLE, value) for value in selector.values}
    if isinstance(selector, Regex) and (clues := clues_of(selector.pattern)):
        return {(selector.key, (len(c), c.startswith(START), is_hex(c)), c) for c in clues}
    if isinstance(selector, AllOf | AnyOf):
        known = [each for each in map(_triggers, selector.parts) if each is not None]
        if isinstance(selector, AllOf):
            return min(known, key=len, default=None)
        if len(known) == len(selector.parts):
            return set[_Trigger]().union(*known)
    return None
