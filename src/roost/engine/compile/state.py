"""A compiled problem, and where every replica is at this moment of planning."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from roost.engine.arrays import Bools
from roost.engine.compile.capacity import Capacity
from roost.engine.compile.counts import Tally
from roost.engine.compile.entries import Claim, Entry
from roost.engine.compile.nodes import NodeTable
from roost.engine.compile.selectors import SelectorIndex
from roost.model import Apart, On, Plan, Problem, Rule, Spread, Step, Workload
from roost.model.node import HARD_EFFECTS

T = TypeVar("T")


class State:
    def __init__(self, problem: Problem) -> None:
        self.table = table = NodeTable(problem.nodes)
        self.capacity = Capacity(table)
        self.entries = [Entry(i, each, table.size) for i, each in enumerate(problem.workloads)]
        self.selectors = SelectorIndex(self.entries, table.size)
        self.by_name: dict[str, list[Entry]] = {}
        """Leaves out those that are terminating."""
        self._remembered: dict[Hashable, Any] = {}
        for entry in self.entries:
            self._compile_rules(entry)
            if not entry.workload.terminating:
                self.by_name.setdefault(entry.workload.name, []).append(entry)
        for namesakes in self.by_name.values():
            if len(namesakes) > 1:
                shared = {True: Tally(table.size), False: Tally(table.size)}
                for entry in namesakes:
                    entry.namesakes = shared[entry.per_node]
        for entry in self.entries:
            if entry.workload.running:
                self.book([entry], [self.running(entry.workload)])

    @staticmethod
    def after(problem: Problem, plan: Plan) -> "State":
        """The problem may have more nodes or workloads than the plan's, at its end."""
        state = State(problem)
        state.apply(plan.removals, -1)
        state.apply(plan.additions)
        return state

    def _compile_rules(self, entry: Entry) -> None:
        repeats: dict[Rule, int] = defaultdict(int)
        for rule, price in entry.priced_rules:
            if isinstance(rule, On):
                continue
            group = self.selectors.group(rule.selector)
            if rule.weight is None and not isinstance(rule, Apart):
                group.relying.add(entry)
            if isinstance(rule, Spread):
                continue
            # A rule written twice weighs twice, so each repeat is a claim of its own.
            key = (rule, entry in group.members, repeats[rule])
            repeats[rule] += 1
            claim = group.claims.get(key)
            if claim is None:
                claim = group.claims[key] = Claim(rule, group, key[1], price)
            claim.owners[entry] = None
            entry.claims.append(claim)

    def running(self, workload: Workload) -> dict[int, int]:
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

    def open_to(self, workload: Workload) -> Bools:
        """The nodes that their state, their taints and the hard On rules leave open."""

        def compute() -> Bools:
            table = self.table
            mask = (table.live if workload.ignores_pause else table.ready).copy()
            tolerated = table.tolerated(workload.tolerations, HARD_EFFECTS)
            if tolerated is not None:
                mask &= tolerated
            for predicate in predicates:
                mask &= table.mask(predicate)
            return mask

        predicates = tuple(
            [r.predicate for r in workload.rules if isinstance(r, On) and r.weight is None]
        )
        return self.remember((predicates, workload.tolerations, workload.ignores_pause), compute)

    def book(self, alike: Sequence[Entry], changes: Sequence[Mapping[int, int]]) -> None:
        """Adds replicas, or removes them for negative counts: one mapping for each entry.

        The entries must be alike in all that they book and in the groups that they are in.
        """
        total = changes[0]
        if len(changes) > 1:
            total = merged = Counter[int]()
            for each in changes:
                for node, count in each.items():
                    merged[node] += count
        if not total:
            return
        first = alike[0]
        self.capacity.book(first.workload, total)
        for group in first.groups:
            group.tally.add(total)
            if first.workload.terminating:
                group.leaving.add(total)
        for claim in first.claims:
            claim.tally.add(total)
        for entry, each in zip(alike, changes, strict=True):
            entry.placed.add(each)
            if entry.namesakes is not entry.placed:
                entry.namesakes.add(each)

    def dissolve(self) -> None:
        """Unties entries and groups, so that their memory is free without the cycle collector."""
        for entry in self.entries:
            for claim in entry.claims:
                claim.group.claims.clear()
            entry.groups.clear()
            entry.claims.clear()

    def lift(self, entry: Entry) -> dict[int, int]:
        """Removes all its replicas, and returns where they were."""
        held = dict(entry.placed.by_node)
        self.book([entry], [{node: -count for node, count in held.items()}])
        return held

    @contextmanager
    def without(self, entries: Iterable[Entry]) -> Iterator[None]:
        lifted = [(entry, self.lift(entry)) for entry in entries]
        try:
            yield
        finally:
            for entry, held in lifted:
                self.book([entry], [held])

    def apply(self, steps: Iterable[Step], sign: int = 1) -> None:
        for step in steps:
            changes = {node: sign * count for node, count in Counter(step.nodes).items()}
            self.book([self.entries[step.workload]], [changes])
