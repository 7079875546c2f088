"""Who may move, where to, and whether one change is safe at every moment of it."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from roost.engine.arrays import Bools
from roost.engine.rules import Check, changing_checks
from roost.engine.search.rebalance.history import History
from roost.engine.search.safe_moves import is_safe_step, objection, refusing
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


def is_safe(history: History, change: Change) -> bool:
    """Whether the state as it stands allows the change. The target must be open to it."""
    state = history.state
    if change.target is None:
        return True
    if change.source is None:
        return not refusing(changing_checks(state, state.entries[change.workload]), change.target)
    return objection(state, _guards(history, [change]), _by_its_policy(state, change)) is None


def is_safe_together(history: History, moves: Sequence[Change]) -> bool:
    state = history.state
    step = [_by_its_policy(state, move) for move in moves]
    return is_safe_step(state, _guards(history, moves), step)


def _by_its_policy(state: State, move: Change) -> Change:
    stops_first = state.entries[move.workload].workload.move is MovePolicy.STOP_FIRST
    return replace(move, stops_first=stops_first)


def _guards(history: History, moves: Iterable[Change]) -> list[Check]:
    entries = (history.state.entries[move.workload] for move in moves)
    checks = (c for each in entries for c in (*history.checks[each], *history.watching(each)))
    return [
        check
        for check in dict.fromkeys(checks)
        if check.weight is None and check.is_order_dependent and check.entry.placed.total
    ]
