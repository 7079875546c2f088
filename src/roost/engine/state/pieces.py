"""Splits Apart rules that pick all of a set but a few into rules on pieces that they share.

The set is halved again and again, and a rule takes the largest pieces that hold nothing which it
leaves out. So each workload has about log n rules, and is in as many groups, where it would be in
n. The pieces are disjoint, so their misses add up to the written rule's.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from roost.engine.state.selectors import SelectorIndex
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Origin, Predicate, Rule
from roost.model.exclusions import Exclusion, Exclusions

_MOST_PIECES = 128  # A rule that leaves out workloads all over the set is cheaper whole.


class PieceOrigin(Origin):
    """That of the `written` rule. Its pieces all have the same object."""

    __slots__ = ("among", "written")

    def __init__(self, written: Rule, among: Predicate) -> None:
        super().__init__(written.origin.text, written.origin.file, lambda: written.origin.line)
        self.written, self.among = written, among


def split_wide_rules(entries: Sequence[CompiledWorkload], selectors: SelectorIndex) -> bool:
    """Changes `priced_rules`, and says whether it found any. Pieces keep their rule's price."""
    exclusions = Exclusions(entry.workload for entry in entries)
    left_out: dict[Predicate, dict[Predicate, None]] = defaultdict(dict)
    for among, but in exclusions.by_selector.values():
        left_out[among][but] = None
    halvings = {among: _Halving(selectors, among, buts) for among, buts in left_out.items()}
    for entry in entries if halvings else ():
        rules = []
        for rule, price in entry.priced_rules:
            found = exclusions.of(rule)
            pieces = None if found is None else halvings[found.among].pieces(found)
            if found is None or pieces is None:
                rules.append((rule, price))
            else:
                origin = PieceOrigin(rule, found.among)
                rules += [(replace(rule, selector=each, origin=origin), price) for each in pieces]
        entry.priced_rules = rules
    return bool(halvings)


class _Halving:
    def __init__(
        self, selectors: SelectorIndex, among: Predicate, buts: Collection[Predicate]
    ) -> None:
        self._selectors = selectors
        left_out_by: dict[CompiledWorkload, list[int]] = {e: [] for e in selectors.picked(among)}
        for number, but in enumerate(buts):
            for entry in selectors.picked(but, left_out_by):
                left_out_by[entry].append(number)
        # A leaf has the workloads that no rule tells apart.
        leaves: dict[tuple[int, ...], list[CompiledWorkload]] = defaultdict(list)
        for entry, numbers in left_out_by.items():
            leaves[tuple(numbers)].append(entry)
        self._leaves: list[list[CompiledWorkload]] = []
        gaps: list[list[int]] = [[] for _ in buts]
        for position, key in enumerate(sorted(leaves)):
            self._leaves.append(leaves[key])
            for number in key:
                gaps[number].append(position)
        self._gaps = dict(zip(buts, gaps, strict=True))
        self._names: dict[tuple[int, int], Predicate] = {}
        self._pieces: dict[Predicate, list[Predicate] | None] = {}

    def pieces(self, exclusion: Exclusion) -> list[Predicate] | None:
        """A selector for each piece, or `None` if there would be too many."""
        if exclusion.but not in self._pieces:
            spans = list(_spans(0, len(self._leaves), self._gaps[exclusion.but]))
            is_worth_it = len(spans) <= _MOST_PIECES
            self._pieces[exclusion.but] = list(map(self._name, spans)) if is_worth_it else None
        return self._pieces[exclusion.but]

    def _name(self, span: tuple[int, int]) -> Predicate:
        if span not in self._names:
            members = [entry for leaf in self._leaves[slice(*span)] for entry in leaf]
            self._names[span] = self._selectors.name(members)
        return self._names[span]


def _spans(start: int, end: int, gaps: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The largest halves, quarters and so on of the range that have none of the sorted gaps."""
    inside = bisect_left(gaps, end) - bisect_left(gaps, start)
    if inside == end - start:
        return
    if not inside:
        yield start, end
    else:
        yield from _spans(start, (start + end) // 2, gaps)
        yield from _spans((start + end) // 2, end, gaps)
