"""Who may move, where to, and whether one change is safe at every moment of it."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from roost.engine.arrays import Bools
from roost.engine.checks import Check, changing_checks
from roost.engine.checks.near import NearCheck
from roost.engine.checks.spread import HardSpreadCheck
from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.engine.rebalancing.ledger import Ledger
from roost.model import Change, Move

_JOBS = ("job", "cronjob")


class Permits:
    """What the caller and the workloads' own settings allow."""

    def __init__(
        self,
        state: State,
        movable: Collection[str] | None,
        closed: Collection[str],
        barred: Iterable[tuple[str, str]],
    ) -> None:
        self._state = state
        self._movable = None if movable is None else frozenset(movable)
        index = state.table.index
        self.steady: Bools = np.ones(state.table.size, np.bool_)
        self.steady[[index[name] for name in closed if name in index]] = False
        self._barred: dict[str, list[int]] = {}
        for workload, node in barred:
            if node in index:
                self._barred.setdefault(workload, []).append(index[node])
        self.movers = {entry for entry in state.entries if self.why_fixed(entry) is None}

    def may_touch(self, entry: Entry) -> bool:
        workload = entry.workload
        asked = self._movable is None or workload.name in self._movable
        return asked and not workload.terminating and workload.kind.lower() not in _JOBS

    def why_fixed(self, entry: Entry) -> str | None:
        workload = entry.workload
        if entry.per_node:
            return "it runs on every node"
        if workload.kind.lower() in _JOBS:
            return "a job is never moved"
        if workload.move is Move.NEVER and workload.why_stays:
            return workload.why_stays
        if workload.move is Move.NEVER:
            data = workload.local_data
            return "it has `move: never`" + (f" (local data: `{data.text}`)" if data else "")
        return None if self.may_touch(entry) else "it is not among the workloads to move"

    def targets(self, entry: Entry) -> Bools:
        """Where it might ever move to. Nodes that are not steady yet are included."""
        mask = self._state.open_to(entry.workload)
        if entry.workload.name in self._barred:
            mask = mask.copy()
            mask[self._barred[entry.workload.name]] = False
        return mask


def refusing(checks: Iterable[Check], node: int) -> list[Check]:
    found = ((check, check.faults()) for check in checks if check.weight is None)
    return [check for check, faults in found if faults is not None and faults[node] > 0]


def is_safe(ledger: Ledger, change: Change) -> bool:
    """Whether the state as it stands allows the change. The target must be open to it."""
    state = ledger.state
    entry = state.entries[change.workload]
    source, target = change.source, change.target
    if target is None:
        return True
    checks = changing_checks(state, entry)
    if source is None:
        return not refusing(checks, target)
    # Admission keeps every other kind of rule, and a replica's leaving can't break one.
    guards = _guards(ledger, [entry])
    halves = [(target, 1), (source, -1)]
    if entry.workload.move is Move.STOP_FIRST:
        halves.reverse()
    elif not guards:
        return not refusing(checks, target)
    before = _breaches(guards)
    done = []
    safe = True
    for node, count in halves:
        safe = count < 0 or not refusing(checks, node)
        if safe:
            state.book([entry], [{node: count}])
            done.append((node, count))
            safe = all(now <= then for now, then in zip(_breaches(guards), before, strict=True))
        if not safe:
            break
    for node, count in reversed(done):
        state.book([entry], [{node: -count}])
    return safe


def is_safe_together(ledger: Ledger, moves: Sequence[Change]) -> bool:
    """Whether each new replica is admitted beside all the others, and the end breaks no more."""
    state = ledger.state
    trips = [(state.entries[move.workload], move.source, move.target) for move in moves]
    guards = _guards(ledger, [entry for entry, _, _ in trips])
    before = _breaches(guards)

    def book(entry: Entry, nodes: Iterable[int | None], count: int) -> None:
        state.book([entry], [{node: count for node in nodes if node is not None}])

    for entry, _, target in trips:
        book(entry, [target], 1)
    safe = True
    for entry, source, target in trips:
        absent = [target, source if entry.workload.move is Move.STOP_FIRST else None]
        book(entry, absent, -1)
        safe = safe and target is not None and not refusing(changing_checks(state, entry), target)
        book(entry, absent, 1)
    for entry, source, _ in trips:
        book(entry, [source], -1)
    safe = safe and all(now <= then for now, then in zip(_breaches(guards), before, strict=True))
    for entry, source, target in trips:
        book(entry, [source], 1)
        book(entry, [target], -1)
    return safe


def _guards(ledger: Ledger, entries: Iterable[Entry]) -> list[NearCheck | HardSpreadCheck]:
    terms = (term for each in entries for term in (*ledger.terms[each], *ledger.watching(each)))
    return [
        term
        for term in dict.fromkeys(terms)
        if term.weight is None
        and isinstance(term, NearCheck | HardSpreadCheck)
        and term.entry.placed.total
    ]


def _breaches(guards: Sequence[NearCheck | HardSpreadCheck]) -> list[set[int]]:
    """For each, a set that grows as it gets worse: the lonely nodes, or the steps of skew."""
    found = []
    for guard in guards:
        if isinstance(guard, NearCheck):
            nodes = guard.entry.placed.nodes()
            found.append(set(nodes[guard.relief(nodes)].tolist()))
        else:
            found.append(set(range(guard.excess_skew())))
    return found
