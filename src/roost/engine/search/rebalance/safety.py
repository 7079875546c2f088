"""Who may move, where to, and whether one change is safe at every moment of it."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from roost.engine.arrays import Bools
from roost.engine.rules import Check, changing_checks
from roost.engine.search.rebalance.history import History
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Change, MovePolicy, Problem


class Permits:
    """What the caller and the workloads' own settings allow."""

    def __init__(
        self,
        problem: Problem,
        state: State,
        movable: Collection[str] | None,
        closed: Collection[str],
        barred: Iterable[tuple[str, str]],
    ) -> None:
        self._problem, self._state = problem, state
        self._movable = None if movable is None else frozenset(movable)
        index = state.table.index
        self.steady: Bools = np.ones(state.table.size, np.bool_)
        self.steady[[index[name] for name in closed if name in index]] = False
        self._barred: dict[str, list[int]] = {}
        for workload, node in barred:
            if node in index:
                self._barred.setdefault(workload, []).append(index[node])
        self.movers = {entry for entry in state.entries if self.why_fixed(entry) is None}

    @property
    def restricted(self) -> list[CompiledWorkload]:
        """The movers to which some node that is open to them is closed for now."""
        is_any = not self.steady.all()
        return [entry for entry in self.movers if is_any or entry.workload.name in self._barred]

    def may_touch(self, entry: CompiledWorkload) -> bool:
        workload = entry.workload
        asked = self._movable is None or workload.name in self._movable
        return asked and not workload.terminating and not workload.is_job

    def why_fixed(self, entry: CompiledWorkload) -> str | None:
        workload = entry.workload
        if entry.per_node:
            return "it runs on every node"
        if workload.is_job:
            return "a job is never moved"
        if why := self._problem.why_stays(workload):
            return why
        if workload.move is MovePolicy.NEVER:
            data = workload.local_data
            return "it has `move: never`" + (f" (local data: `{data.text}`)" if data else "")
        return None if self.may_touch(entry) else "it is not among the workloads to move"

    def targets(self, entry: CompiledWorkload) -> Bools:
        """Where it might ever move to. Nodes that are not steady yet are included."""
        mask = self._state.open_to(entry.workload)
        if entry.workload.name in self._barred:
            mask = mask.copy()
            mask[self._barred[entry.workload.name]] = False
        return mask


def refusing(checks: Iterable[Check], node: int) -> list[Check]:
    found = ((check, check.faults()) for check in checks if check.weight is None)
    return [check for check, faults in found if faults is not None and faults[node] > 0]


def is_safe(history: History, change: Change) -> bool:
    """Whether the state as it stands allows the change. The target must be open to it."""
    state = history.state
    entry = state.entries[change.workload]
    source, target = change.source, change.target
    if target is None:
        return True
    checks = changing_checks(state, entry)
    if source is None:
        return not refusing(checks, target)
    # Admission keeps every other kind of rule, and a replica's leaving can't break one.
    guards = _guards(history, [entry])
    halves = [(target, 1), (source, -1)]
    if entry.workload.move is MovePolicy.STOP_FIRST:
        halves.reverse()
    elif not guards:
        return not refusing(checks, target)
    before = [guard.breaches() for guard in guards]
    with state.trial():
        for node, count in halves:
            if count > 0 and refusing(checks, node):
                return False
            state.add(entry, node, count)
            if not _are_no_worse(guards, before):
                return False
    return True


def is_safe_together(history: History, moves: Sequence[Change]) -> bool:
    """Whether each new replica is admitted beside all the others, and the end breaks no more."""
    state = history.state
    transfers = [
        (state.entries[move.workload], move.source, move.target)
        for move in moves
        if move.source is not None and move.target is not None
    ]
    guards = _guards(history, [entry for entry, _, _ in transfers])
    before = [guard.breaches() for guard in guards]
    with state.trial():
        for entry, _, target in transfers:
            state.add(entry, target)
        for entry, source, target in transfers:
            with state.trial():
                state.add(entry, target, -1)
                if entry.workload.move is MovePolicy.STOP_FIRST:
                    state.add(entry, source, -1)
                if refusing(changing_checks(state, entry), target):
                    return False
        for entry, source, _ in transfers:
            state.add(entry, source, -1)
        return _are_no_worse(guards, before)


def _guards(history: History, entries: Iterable[CompiledWorkload]) -> list[Check]:
    checks = (c for each in entries for c in (*history.checks[each], *history.watching(each)))
    return [
        check
        for check in dict.fromkeys(checks)
        if check.weight is None and check.is_order_dependent and check.entry.placed.total
    ]


def _are_no_worse(guards: Sequence[Check], before: Sequence[set[int]]) -> bool:
    return all(guard.breaches() <= then for guard, then in zip(guards, before, strict=True))
