"""Decides what becomes of the replicas that can't leave a node, and says why."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from roost.engine.explanations import reasons
from roost.engine.rules import admitted, admitting, own_rules
from roost.engine.search.drain.evacuation import Evacuation
from roost.engine.search.drain.mover import Mover, Resident
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Budget, Change, Origin, RuleReason, Stay, WorkloadInfo
from roost.model.drain import Hindrance
from roost.model.node import HARD_EFFECTS, Toleration
from roost.model.results import in_steps
from roost.model.wording import count_of, some_of

_WHY_STAYS = {
    Stay.WITH_ENGINE: "nothing moves a container off a plain engine",
    Stay.UNOWNED: "nothing would start it again",
    Stay.LOCAL_DATA: "its data is on the node",
    Stay.PINNED: "it has `move: never`",
    Stay.JOB: "a job can't be moved",
    Stay.SHARED_DISK: "it shares a volume that only one node can have at a time",
}
_FATES = {
    Stay.WITH_ENGINE: "stops with its engine",
    Stay.JOB: "is stopped, and starts again from the beginning",
    Stay.SHARED_DISK: "stops, and starts again where there is room",
}
_WAITS = "stops, and waits for its node"
_PASSING = tuple(
    Toleration(f"node.kubernetes.io/{name}")
    for name in ("unschedulable", "unreachable", "not-ready", "disk-pressure", "memory-pressure")
)


class Hindrances:
    def __init__(self, mover: Mover) -> None:
        self._mover, self._state, self._allowed = mover, mover.state, mover.allowed
        self.blocked: list[Hindrance] = []
        self.downtime: list[Hindrance] = []
        self.stops: list[Change] = []

    def of_moves(self, moves: Sequence[Change]) -> None:
        down: Counter[tuple[int, int]] = Counter()
        for step in in_steps(moves):
            stopped: list[int] = []
            for move in (each for each in step if each.stops_first):
                assert move.source is not None
                down[move.workload, move.source] += self._allowed.is_downtime(
                    move.workload, stopped
                )
                stopped.append(move.workload)
        for (index, node), count in (+down).items():
            why = "it stops before its replacement starts"
            origin = _origin_of(self._state.entries[index].workload)
            self.downtime.append(Hindrance(index, node, RuleReason(origin, why, count)))

    def of_those_left(self, left: Sequence[Resident], evacuation: Evacuation) -> None:
        for (entry, node), count in Counter(left).items():
            index, stay = entry.index, self._allowed.stay(entry.index)
            origin, why, proven = self._why_stays(entry, node, evacuation)
            stopped = [*(each.workload for each in self.stops), *[index] * (count - 1)]
            budgets = self._allowed.refusing(index, stopped)
            if not self._allowed.may_stop(index) and not budgets:
                pass
            elif stay in (Stay.LOCAL_DATA, Stay.PINNED) and (
                node_elsewhere := self._elsewhere(entry, node)
            ):
                why += f", and once stopped it would start on {node_elsewhere}"
            elif budgets and (
                self._mover.allow_downtime or not (stay or self._mover.orders(entry, node))
            ):
                origin, why = budgets[0].origin, _why_refused(budgets, len(stopped) + 1)
                proven = proven or not self._mover.orders(entry, node)
            elif self._mover.allow_downtime:
                fate = _FATES.get(stay, _WAITS) if stay else _WAITS
                reason = RuleReason(origin, f"it {fate}: {why}", count)
                self.downtime.append(Hindrance(index, node, reason, proven))
                self.stops += [Change(index, node, None)] * count
                continue
            self.blocked.append(Hindrance(index, node, RuleReason(origin, why, count), proven))

    def _why_stays(
        self, entry: CompiledWorkload, node: int, evacuation: Evacuation
    ) -> tuple[Origin, str, bool]:
        workload, stay = entry.workload, self._allowed.stay(entry.index)
        if stay:
            return _origin_of(workload), workload.why_stays or _WHY_STAYS[stay], True
        if not (orders := self._mover.orders(entry, node)):
            why = "it is the only replica that runs, and another can't start before it stops"
            if workload.stay is Stay.UNOWNED:
                why = _WHY_STAYS[Stay.UNOWNED]
            return _origin_of(workload), workload.why_stays or why, True
        proven = evacuation.is_exhausted
        ending = "" if proven else "; no safe order was found, though one may exist"
        with self._state.trial():
            self._state.add(entry, node, -orders[-1])
            others = ~self._mover.closed
            is_refused = not (admitting(self._state, entry) & others).any()
            found = reasons.conflict(self._state, entry, others) if is_refused else []
        if not found and (guard := evacuation.objections.get((entry, node))):
            whose = "its" if guard.entry is entry else f"{guard.entry.workload.name}'s"
            return guard.origin, f"moving it would break {whose} rule{ending}", proven
        if not found:
            return _origin_of(workload), f"it can't be moved safely{ending}", proven
        parts = [found[0].why, *(f"{each.why}, against `{each.origin.text}`" for each in found[1:])]
        return found[0].origin, f"no other node takes it ({'; '.join(parts)}){ending}", proven

    def _elsewhere(self, entry: CompiledWorkload, home: int) -> str:
        """A node that might take it: now, once there is room, or once that node is back."""
        state, workload = self._state, entry.workload
        nodes = np.ones(state.table.size, np.bool_)
        nodes[home] = False
        tolerated = state.table.tolerated((*workload.tolerations, *_PASSING), HARD_EFFECTS)
        if tolerated is not None:
            nodes &= tolerated
        for predicate in workload.node_requirements:
            nodes &= state.table.mask(predicate)
        rules = own_rules(state, entry)
        own = (c for c in rules if not c.is_order_dependent and c.group in entry.groups)
        # Others may leave, but its own replicas stay as it does.
        nodes = admitted((c for c in own if c.group and len(c.group.members) == 1), nodes)
        if (now := nodes & self._mover.open_to(entry)).any():
            return state.table.names[now.argmax()]
        return f"{state.table.names[nodes.argmax()]} when that is open" if nodes.any() else ""


def _origin_of(workload: WorkloadInfo) -> Origin:
    origin = workload.local_data or workload.origin
    return origin if origin.text else origin.saying(f"{workload.kind} {workload.name}")


def _why_refused(budgets: Sequence[Budget], needed: int) -> str:
    if len(budgets) > 1:
        names = some_of([each.name for each in budgets])
        return f"no pod is evicted that has several disruption budgets: {names}"
    budget = budgets[0]
    if budget.allowed < 1:
        return f"the disruption budget {budget.name} allows no eviction now"
    allows = count_of(budget.allowed, "eviction")
    return f"the disruption budget {budget.name} allows {allows}, and {needed:,} would wait"
