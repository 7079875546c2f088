"""Whether a move is safe at every moment of it, and an order in which many are.

Admission keeps most kinds of rule, and a replica's leaving can't break those. The *guards* are the
rest: the order-dependent hard rules that the movers carry, or are counted by.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from roost.engine.arrays import Bools, best
from roost.engine.rules import Check, admitting, changing_checks
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Change

_MOST_TRIED = 8

SafeMove = Callable[[CompiledWorkload, int, int], Change | None]
"""From a source to a target, if that is safe as the state stands."""


def refusing(checks: Iterable[Check], node: int) -> list[Check]:
    found = ((check, check.faults()) for check in checks if check.weight is None)
    return [check for check, faults in found if faults is not None and faults[node] > 0]


def objection(state: State, guards: Sequence[Check], move: Change) -> Check | None:
    """A rule that the move would break. The target must be open to it."""
    assert move.source is not None
    assert move.target is not None
    entry = state.entries[move.workload]
    checks = changing_checks(state, entry)
    halves = [(move.target, 1), (move.source, -1)]
    if move.stops_first:
        halves.reverse()
    elif not guards:
        return next(iter(refusing(checks, move.target)), None)
    before = [guard.breaches() for guard in guards]
    with state.trial():
        for node, count in halves:
            if count > 0 and (found := refusing(checks, node)):
                return found[0]
            state.add(entry, node, count)
            if worse := _worse(guards, before):
                return worse
    return None


def is_safe_step(state: State, guards: Sequence[Check], moves: Sequence[Change]) -> bool:
    """Whether each new replica is admitted beside all the others, and the end breaks no more."""
    transfers = [
        (state.entries[move.workload], move.source, move.target, move.stops_first)
        for move in moves
        if move.source is not None and move.target is not None
    ]
    before = [guard.breaches() for guard in guards]
    with state.trial():
        for entry, _, target, _ in transfers:
            state.add(entry, target)
        for entry, source, target, stops_first in transfers:
            with state.trial():
                state.add(entry, target, -1)
                if stops_first:
                    state.add(entry, source, -1)
                if refusing(changing_checks(state, entry), target):
                    return False
        for entry, source, _, _ in transfers:
            state.add(entry, source, -1)
        return _worse(guards, before) is None


def _worse(guards: Sequence[Check], before: Sequence[set[int]]) -> Check | None:
    pairs = zip(guards, before, strict=True)
    return next((guard for guard, then in pairs if not guard.breaches() <= then), None)


def in_safe_order(
    state: State, net: Mapping[CompiledWorkload, Mapping[int, int]], spare: Bools, safe: SafeMove
) -> list[Change] | None:
    """`net` has the replicas that each node gains or loses. Nothing stays booked.

    Where moves wait for each other, a replica first steps aside to one of the `spare` nodes.
    """
    with state.trial():
        return _Order(state, net, spare, safe).find()


class _Order:
    def __init__(
        self,
        state: State,
        net: Mapping[CompiledWorkload, Mapping[int, int]],
        spare: Bools,
        safe: SafeMove,
    ) -> None:
        self._state, self._spare, self._safe = state, spare, safe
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
        if source == target or (move := self._safe(entry, source, target)) is None:
            return False
        self._state.book([entry], [{source: -1, target: 1}])
        self._sources[entry] -= Counter([source])
        self._moves.append(move)
        return True
