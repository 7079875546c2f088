"""Takes nodes away from one compiled state, and places their replicas again."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from roost.analysis.check.deadline import CheckDeadline
from roost.engine.demand import lacking, most_that_fit, unplaced, waits_its_turn
from roost.engine.rules import admitting
from roost.engine.search.greedy import Batch, GreedyPass
from roost.engine.search.planning import fill
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import (
    NodeState,
    Problem,
    Step,
    Strategy,
)

_EFFORT = 0.05  # There may be thousands of losses to search.


class Harm(NamedTuple):
    """What the loss of one domain does to one workload. The greater is the worse."""

    pinned: bool
    """Its node rules and the taints allow it nowhere else."""
    proven: bool
    stranded: int


class Recovery(NamedTuple):
    """The best that is known to follow a loss."""

    steps: Sequence[Step] = ()
    harms: Mapping[str, Harm] = {}
    is_doubtful: bool = False
    """Whether a search might place more."""


class FailingCluster(State):
    """A settled cluster whose nodes can fail, and come back."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.residents: dict[int, list[CompiledWorkload]] = defaultdict(list)
        for entry in self.entries:
            for node in entry.placed.by_node:
                self.residents[node].append(entry)
        self._known_refuges: dict[CompiledWorkload, int | None] = {}

    def _refuges(self, entry: CompiledWorkload) -> int | None:
        if entry not in self._known_refuges:
            self._known_refuges[entry] = self._count_refuges(entry)
        return self._known_refuges[entry]

    def _count_refuges(self, entry: CompiledWorkload) -> int | None:
        """The nodes that admit it, if it and other replicas bear on each other only by node."""
        peer_rules = [
            *entry.peer_rules,
            *(c for group in entry.groups for c in group.peer_rules.values()),
        ]
        reaches_far = any(
            peer_rule.rule.binds_picked
            and peer_rule.rule.weight is None
            and not self.table.domains(*peer_rule.rule.divisions).are_nodes
            for peer_rule in peer_rules
        )
        if reaches_far or waits_its_turn(entry) or any(group.relying for group in entry.groups):
            return None
        return self.table.size if entry.per_node else int(admitting(self, entry).sum())

    @contextmanager
    def losing(
        self, nodes: Sequence[int], entries: Collection[CompiledWorkload]
    ) -> Iterator[list[CompiledWorkload]]:
        """Takes these workloads off the nodes, for a trial, and gives those to be placed again."""
        table = self.table
        lost: dict[CompiledWorkload, list[int]] = defaultdict(list)
        for node in nodes:
            for entry in filter(entries.__contains__, self.residents[node]):
                lost[entry] += [node] * entry.placed.by_node[node]
        steps = [Step(entry.index, held) for entry, held in lost.items()]
        before = table.nodes, table.ready, table.live
        failed = list(table.nodes)
        for node in nodes:
            failed[node] = replace(failed[node], state=NodeState.DOWN)
        table.nodes, table.ready, table.live = failed, table.ready.copy(), table.live.copy()
        table.ready[list(nodes)] = table.live[list(nodes)] = False
        self._remembered.clear()
        try:
            with self.trial():
                self.apply(steps, -1)
                yield [entry for entry in lost if not entry.per_node]
        finally:
            table.nodes, table.ready, table.live = before
            self._remembered.clear()

    def recover(
        self, nodes: Sequence[int], strategy: Strategy, deadline: CheckDeadline
    ) -> Recovery:
        """By one quick pass."""
        residents = self._residents_of(nodes)
        if not any(entry.workload.given and not entry.per_node for entry in residents):
            return Recovery()
        refuges = {entry: self._refuges(entry) for entry in residents}
        # A loss opens no node to these, so on a full cluster most replicas need no pass.
        hopeless = {entry for entry, count in refuges.items() if count == 0}
        # Only some might run out of refuges, since a replica uses up at most one.
        replicas = sum(e.placed.by_node[node] for node in nodes for e in self.residents[node])
        at_risk = {e for e, count in refuges.items() if (count or 0) < replicas + len(nodes)}
        if not at_risk:
            return Recovery()
        if not hopeless and at_risk != residents:
            with self.losing(nodes, at_risk) as lost:
                self._quick_pass(lost, strategy, deadline)
                if not any(map(lacking, lost)):
                    return Recovery()
        with self.losing(nodes, residents) as lost:
            hopeful = [entry for entry in lost if entry not in hopeless]
            steps = self._quick_pass(hopeful, strategy, deadline)
            short = {entry: count for entry in lost if (count := unplaced(self, entry))}
            if not any(entry.workload.given for entry in short):
                return Recovery()
            reached = {entry: entry.placed.total for entry in short if entry not in hopeless}
            self.apply(steps if reached else (), -1)
            doubtful = {
                e for e, n in reached.items() if e.placed.total + most_that_fit(self, e) > n
            }
            return Recovery(steps, self._harms(short, doubtful), bool(doubtful))

    def search(self, nodes: Sequence[int], strategy: Strategy, seconds: float) -> Recovery:
        """By the whole engine. It is left in doubt only if the time ran out."""
        with self.losing(nodes, self._residents_of(nodes)) as lost:
            found = fill(self, strategy, time.monotonic() + seconds, effort=_EFFORT)
            short = {entry: count for entry in lost if (count := unplaced(self, entry))}
            harms = self._harms(short, found.unproven)
            return Recovery(found.additions, harms, found.timed_out and bool(harms))

    @contextmanager
    def recovered(self, nodes: Sequence[int], recovery: Recovery) -> Iterator[None]:
        with self.losing(nodes, self._residents_of(nodes)):
            self.apply(recovery.steps)
            yield

    def _residents_of(self, nodes: Sequence[int]) -> set[CompiledWorkload]:
        return {entry for node in nodes for entry in self.residents[node]}

    def _quick_pass(
        self, lost: list[CompiledWorkload], strategy: Strategy, deadline: CheckDeadline
    ) -> list[Step]:
        # Those with hard rules first, since the others can take any room that is left.
        lost.sort(key=lambda entry: all(rule.weight for rule in entry.workload.rules))
        construction = GreedyPass(self, strategy, with_soft_rules=False)
        return construction.run([Batch(e) for e in lost], lambda *_: deadline.require_time())

    def _harms(
        self, short: Mapping[CompiledWorkload, int], doubtful: Collection[CompiledWorkload]
    ) -> dict[str, Harm]:
        found: dict[str, Harm] = {}
        for entry, count in short.items():
            if entry.workload.given:
                name, pinned = entry.workload.name, not self.open_to(entry.workload).any()
                earlier = found[name].stranded if name in found else 0
                found[name] = Harm(pinned, entry not in doubtful, earlier + count)
        return found
