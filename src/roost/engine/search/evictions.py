"""Foresees whom the orchestrator will preempt for the replicas that a plan leaves out."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from roost.engine.demand import unplaced
from roost.engine.rules import admitting
from roost.engine.search.preempt import Budgets, Preemption
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Budget, Eviction, Preempts, Step


class Evictions:
    """The state holds a plan's end. `growing` are those of which the plan adds replicas."""

    def __init__(
        self, state: State, growing: Collection[CompiledWorkload], budgets: Sequence[Budget]
    ) -> None:
        self.made: list[Eviction] = []
        self.additions: list[Step] = []
        self.timed_out = False
        self._state, self._growing = state, growing
        self._budgets = {Preempts.WITHIN_BUDGETS: Budgets(budgets), Preempts.ALWAYS: Budgets(())}
        self._residents: dict[str, Counter[CompiledWorkload]] = defaultdict(Counter)

    def make(self, deadline: float) -> None:
        """Books the evictions, and the replicas that they let in."""
        state = self._state
        running = [e for e in state.entries if e.workload.running and not e.workload.terminating]
        lowest = min((entry.workload.priority for entry in running), default=2**63)
        short = [
            entry
            for entry in (state.entries if running else ())
            if entry.workload.priority > lowest
            and entry.workload.preempts is not Preempts.NEVER
            and not entry.workload.terminating
            and unplaced(state, entry)
        ]
        growing = {*self._growing, *short} if short else set()
        for entry in running if short else ():
            # A plan's removals come first, so none may be of a replica that a new one counts on.
            if all(group.relying.isdisjoint(growing) for group in entry.groups):
                for node, count in state.running(entry.workload).items():
                    kept = min(count, entry.placed.by_node.get(node, 0))
                    self._residents[state.table.names[node]] += Counter({entry: kept})
        for entry in sorted(short, key=lambda each: -each.workload.priority):
            if self._has_time(deadline):
                self._let_in(entry, deadline)

    def _has_time(self, deadline: float) -> bool:
        self.timed_out = time.monotonic() > deadline
        return not self.timed_out

    def _let_in(self, entry: CompiledWorkload, deadline: float) -> None:
        state, residents = self._state, self._residents
        budgets = self._budgets[entry.workload.preempts]
        search = Preemption(state, lambda each: each, entry, residents.__getitem__, budgets)
        while (
            unplaced(state, entry) and self._has_time(deadline) and (found := search.find(deadline))
        ):
            name, victims = found
            node = state.table.index[name]
            self._evict(name, victims, entry)
            if gangs := {each.workload.quorum for each in victims} - {None}:
                for other, there in residents.items():
                    mates = {e: n for e, n in there.items() if e.workload.quorum in gangs}
                    self._evict(other, Counter(mates), entry)
            while unplaced(state, entry) and admitting(state, entry)[node]:
                state.add(entry, node)
                self.additions.append(Step(entry.index, [node]))

    def _evict(self, name: str, victims: Counter[CompiledWorkload], by: CompiledWorkload) -> None:
        node = self._state.table.index[name]
        for victim in victims.elements():
            if victim.workload.priority < by.workload.priority:
                self._residents[name] -= Counter([victim])
                self._state.add(victim, node, -1)
                self._budgets[by.workload.preempts].spend(victim.workload)
                self.made.append(Eviction(victim.index, node, by.index))
