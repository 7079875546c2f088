"""The changes that a search has made so far, and what they have gained."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain

from roost.engine.rules import Check
from roost.engine.score import Gain, Scorer
from roost.engine.state.compiled import Bookings, Changes, State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Change, Strategy

Mark = tuple[int, ...]


class History(Scorer):
    """Every change that outlasts a trial goes through here."""

    def __init__(self, state: State, bookings: Bookings, strategy: Strategy) -> None:
        staying = list(chain(*state.by_name.values()))
        super().__init__(state, bookings, strategy, staying, with_hard=True)
        self.changes: list[Change] = []

    def mark(self) -> Mark:
        """The present moment, for `since`, `gain_since` and `rewind`."""
        return *self.totals(), len(self.changes)

    def since(self, mark: Mark) -> list[Change]:
        return self.changes[mark[-1] :]

    def gain_since(self, mark: Mark) -> Gain:
        return self.gain_over(mark[:-1])

    def record(self, changes: Sequence[Change], *, booked: bool = False) -> list[Check]:
        """Returns the checks that now have fewer misses. With `booked`, the state has them."""
        self.changes += changes
        if not booked:
            self.state.add_all(net_counts(self.state, changes))
        return self.update()

    def rewind(self, mark: Mark) -> None:
        self.state.add_all(net_counts(self.state, self.since(mark)), -1)
        del self.changes[mark[-1] :]
        self.update()

    @contextmanager
    def trial(self) -> Iterator[Mark]:
        """What is recorded within is taken back."""
        mark = self.mark()
        try:
            yield mark
        finally:
            self.rewind(mark)

    def residents(self, node: int) -> list[CompiledWorkload]:
        here = (entry for entry in self._visitors[node] if node in entry.placed.by_node)
        return sorted(here, key=lambda entry: entry.index)

    @cached_property
    def _visitors(self) -> dict[int, set[CompiledWorkload]]:
        """By node, at least the workloads that are there."""
        visitors = defaultdict(set)
        for entry in self.checks:
            for node in entry.placed.by_node:
                visitors[node].add(entry)
        return visitors

    def _take_in(self, changes: Changes) -> list[Check]:
        for entry, counts in changes.items():
            for node in counts:
                self._visitors[node].add(entry)
        return super()._take_in(changes)


def net_counts(state: State, changes: Iterable[Change]) -> dict[CompiledWorkload, Counter[int]]:
    """What the changes add up to, by workload and node."""
    net: dict[CompiledWorkload, Counter[int]] = defaultdict(Counter)
    for change in changes:
        if change.source is not None:
            net[state.entries[change.workload]][change.source] -= 1
        if change.target is not None:
            net[state.entries[change.workload]][change.target] += 1
    return net
