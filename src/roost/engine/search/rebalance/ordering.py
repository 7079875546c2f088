"""Finds an order in which moves lead safely from where the replicas are to where they should be."""

from collections import Counter
from collections.abc import Mapping

from roost.engine.arrays import Bools, best
from roost.engine.rules import admitting
from roost.engine.search.rebalance.history import History
from roost.engine.search.rebalance.safety import is_safe
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Change

_MOST_TRIED = 8


def in_safe_order(
    history: History, net: Mapping[CompiledWorkload, Mapping[int, int]], spare: Bools
) -> list[Change] | None:
    """`net` has the replicas that each node gains or loses. Nothing stays booked.

    Where moves wait for each other, a replica first steps aside to one of the `spare` nodes.
    """
    with history.state.trial():
        return _Order(history, net, spare).find()


class _Order:
    def __init__(
        self, history: History, net: Mapping[CompiledWorkload, Mapping[int, int]], spare: Bools
    ) -> None:
        self._history, self._state, self._spare = history, history.state, spare
        self._sources = {entry: -Counter(counts) for entry, counts in net.items()}
        self._targets = {e: +Counter(net[e]) for e in sorted(net, key=lambda entry: entry.index)}
        self._moves: list[Change] = []
        self._aside: set[tuple[CompiledWorkload, int]] = set()

    def find(self) -> list[Change] | None:
        while waiting := [entry for entry, targets in self._targets.items() if targets]:
            before = len(self._moves)
            for entry in waiting:
                for target in list(self._targets[entry].elements()):
                    self._arrive(entry, target)
            if len(self._moves) == before and not self._step_aside(waiting):
                return None
        return self._moves

    def _arrive(self, entry: CompiledWorkload, target: int) -> None:
        if self._state.capacity.fits_on(entry.workload.requests, target):
            sources = list(self._sources[entry])[:_MOST_TRIED]
            if any(self._move(entry, source, target) for source in sources):
                self._targets[entry] -= Counter([target])

    def _step_aside(self, waiting: list[CompiledWorkload]) -> bool:
        wanted = {node for entry in waiting for node in self._targets[entry]}
        leavers = [(e, n) for e in waiting for n in self._sources[e] if (e, n) not in self._aside]
        for entry, source in sorted(leavers, key=lambda leaver: leaver[1] not in wanted):
            nodes = admitting(self._state, entry) & self._spare
            nodes[[source, *wanted]] = False
            for node in best(nodes.nonzero()[0], [self._state.capacity.load], _MOST_TRIED).tolist():
                if self._move(entry, source, node):
                    self._sources[entry][node] += 1
                    self._aside.add((entry, node))
                    return True
        return False

    def _move(self, entry: CompiledWorkload, source: int, target: int) -> bool:
        move = Change(entry.index, source, target)
        if source == target or not is_safe(self._history, move):
            return False
        self._state.book([entry], [{source: -1, target: 1}])
        self._sources[entry] -= Counter([source])
        self._moves.append(move)
        return True
