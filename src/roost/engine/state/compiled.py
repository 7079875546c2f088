"""A compiled problem, and where every replica is at this moment of planning."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self, TypeAlias, TypeVar

from roost.engine.arrays import Bools
from roost.engine.state.capacity import Capacity
from roost.engine.state.counts import Tally
from roost.engine.state.nodes import Domains, NodeTable
from roost.engine.state.pieces import split_wide_rules
from roost.engine.state.selectors import SelectorIndex
from roost.engine.state.workloads import CompiledWorkload, PeerRule
from roost.model import PlanResult, Problem, Rule, Step, WorkloadInfo
from roost.model.node import HARD_EFFECTS

T = TypeVar("T")
Booking: TypeAlias = tuple[Sequence[CompiledWorkload], Sequence[Mapping[int, int]]]
Changes: TypeAlias = dict[CompiledWorkload, dict[int, int]]
"""Replicas added, or removed where a count is negative, by workload and node. It has no zeros."""


class Bookings(list[Booking]):
    """Those that a listener has yet to hear of."""

    def drain(self) -> Changes:
        """What they add up to, so that what was tried and undone costs the listener nothing."""
        net: Changes = defaultdict(dict)
        for alike, changes in self:
            for entry, each in zip(alike, changes, strict=True):
                counts = net[entry]
                for node, change in each.items():
                    if count := counts.pop(node, 0) + change:
                        counts[node] = count
        self.clear()
        return {entry: counts for entry, counts in net.items() if counts}


class Trial:
    """Undoes all that was booked within it, unless `keep` was called. Trials may be nested."""

    __slots__ = ("_outer", "_state", "is_kept")

    def __init__(self, state: "State") -> None:
        self._state, self.is_kept = state, False

    def keep(self) -> None:
        self.is_kept = True

    def __enter__(self) -> Self:
        self._outer, self._state.journal = self._state.journal, []
        return self

    def __exit__(self, *_: object) -> None:
        state = self._state
        journal, state.journal = state.journal or [], None
        for alike, changes in () if self.is_kept else reversed(journal):
            state.book(alike, [{node: -n for node, n in each.items()} for each in changes])
        state.journal = self._outer
        if self.is_kept and self._outer is not None:
            self._outer += journal


class State:
    def __init__(self, problem: Problem) -> None:
        self.table = table = NodeTable(problem.nodes)
        self.capacity = Capacity(table)
        self.entries = [
            CompiledWorkload(i, each, table.size) for i, each in enumerate(problem.workloads)
        ]
        self.selectors = SelectorIndex(self.entries, table.size)
        self.has_pieces = split_wide_rules(self.entries, self.selectors)
        self.by_name: dict[str, list[CompiledWorkload]] = {}
        """Leaves out those that are terminating."""
        self.journal: list[Booking] | None = None
        """That of the innermost trial. Outside one, nothing is recorded."""
        self._listeners: list[Bookings] = []
        self._remembered: dict[Hashable, Any] = {}
        for entry in self.entries:
            self._compile_rules(entry)
            if not entry.workload.terminating:
                self.by_name.setdefault(entry.workload.name, []).append(entry)
        for namesakes in self.by_name.values():
            if len(namesakes) > 1:
                shared = defaultdict[object, Tally](lambda: Tally(table.size))
                for entry in namesakes:
                    entry.namesakes = shared[entry.per_node or entry.workload.revision]
        for entry in self.entries:
            if entry.workload.running:
                self.book([entry], [self.running(entry.workload)])

    @staticmethod
    def after(problem: Problem, plan: PlanResult) -> "State":
        """The problem may have more nodes or workloads than the plan's, at its end."""
        state = State(problem)
        state.apply(plan.removals, -1)
        state.apply(plan.additions)
        return state

    def _compile_rules(self, entry: CompiledWorkload) -> None:
        repeats: dict[Rule, int] = defaultdict(int)
        for rule, price in entry.priced_rules:
            if not rule.counts_replicas:
                continue
            group = self.selectors.group(rule.selector)
            if rule.weight is not None:
                group.soft_carriers[entry] = None
            elif rule.is_order_dependent:
                group.relying.add(entry)
            if not (rule.binds_picked or rule.attracts_picked):
                continue
            # A rule written twice weighs twice, so each repeat is a peer rule of its own.
            key = (rule, entry in group.members, repeats[rule])
            repeats[rule] += 1
            peer_rule = group.peer_rules.get(key)
            if peer_rule is None:
                peer_rule = group.peer_rules[key] = PeerRule(rule, group, key[1], price)
            peer_rule.owners[entry] = None
            entry.peer_rules.append(peer_rule)

    def running(self, workload: WorkloadInfo) -> dict[int, int]:
        """The replicas that ran before the plan and are not lost."""
        index, nodes = self.table.index, self.table.nodes
        return {
            index[name]: count
            for name, count in workload.running.items()
            if count and name in index and nodes[index[name]].state.is_live
        }

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Caches what follows from the nodes alone, and that many workloads share."""
        found: T | None = self._remembered.get(key)
        if found is None:
            found = self._remembered[key] = compute()
        return found

    def open_to(self, workload: WorkloadInfo) -> Bools:
        """The nodes that their state, their taints and the hard On rules leave open."""
        key = workload.node_requirements, workload.tolerations, workload.ignores_pause
        mask: Bools | None = self._remembered.get(key)
        if mask is None:
            table = self.table
            mask = (table.live if workload.ignores_pause else table.ready).copy()
            tolerated = table.tolerated(workload.tolerations, HARD_EFFECTS)
            if tolerated is not None:
                mask &= tolerated
            for predicate in workload.node_requirements:
                mask &= table.mask(predicate)
            mask.flags.writeable = False
            self._remembered[key] = mask
        return mask

    def zones_of(self, workload: WorkloadInfo) -> Domains | None:
        """The domains that `Strategy.SPREAD` evens it out over first, if there are several."""
        if workload.spreads_over is None:
            return None
        zones = self.table.domains(workload.spreads_over)
        return zones if zones.count > 1 else None

    def book(self, alike: Sequence[CompiledWorkload], changes: Sequence[Mapping[int, int]]) -> None:
        """Adds replicas, or removes them for negative counts: one mapping for each entry.

        The entries must be alike in all that they book and in the groups that they are in. The
        caller must not change the arguments afterwards, since trials and listeners keep them.
        """
        total = changes[0]
        if len(changes) > 1:
            total = merged = Counter[int]()
            for each in changes:
                for node, count in each.items():
                    merged[node] += count
        if not total:
            return
        if self.journal is not None:
            self.journal.append((alike, changes))
        for listener in self._listeners:
            listener.append((alike, changes))
        first = alike[0]
        self.capacity.book(first.workload, total)
        for group in first.groups:
            group.tally.add(total)
            if first.workload.terminating:
                group.leaving.add(total)
        for peer_rule in first.peer_rules:
            peer_rule.tally.add(total)
            peer_rule.located = None
        for number, entry in enumerate(alike):
            entry.placed.add(each := changes[number])
            if entry.namesakes is not entry.placed:
                entry.namesakes.add(each)

    def trial(self) -> Trial:
        return Trial(self)

    @contextmanager
    def listening(self) -> Iterator[Bookings]:
        self._listeners.append(bookings := Bookings())
        try:
            yield bookings
        finally:
            self._listeners.pop()

    def dissolve(self) -> None:
        """Unties entries and groups, so that their memory is free without the cycle collector."""
        for entry in self.entries:
            for peer_rule in entry.peer_rules:
                peer_rule.group.peer_rules.clear()
            entry.groups.clear()
            entry.peer_rules.clear()

    def add(self, entry: CompiledWorkload, node: int, count: int = 1) -> None:
        self.book([entry], [{node: count}])

    def add_all(self, placing: Mapping[CompiledWorkload, Mapping[int, int]], sign: int = 1) -> None:
        for entry, counts in placing.items():
            self.book([entry], [{node: sign * count for node, count in counts.items() if count}])

    def overbooks(self, booked: Mapping[CompiledWorkload, Mapping[int, int]]) -> bool:
        """Whether any of these is on a node that is short of what it asks for."""
        return any(
            count and self.capacity.is_overbooked(entry.workload.requests, node)
            for entry, counts in booked.items()
            for node, count in counts.items()
        )

    def lift(self, entries: Iterable[CompiledWorkload]) -> None:
        """Removes all their replicas."""
        self.add_all({entry: entry.placed.by_node for entry in entries}, -1)

    def take_out(self, nodes: Sequence[int], residents: Iterable[CompiledWorkload]) -> None:
        """For good, with the replicas there. Checks that were made before are out of date."""
        for entry in residents:
            self.book([entry], [{n: -k for n in nodes if (k := entry.placed.by_node.get(n))}])
        self.table.live[nodes] = self.table.ready[nodes] = False
        self._remembered.clear()

    def apply(self, steps: Iterable[Step], sign: int = 1) -> None:
        for step in steps:
            changes = {node: sign * count for node, count in Counter(step.nodes).items()}
            self.book([self.entries[step.workload]], [changes])
