"""The replicas that a plan adds, while they may still be put elsewhere."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from roost.engine.checks import admitting, own_rules, wishes
from roost.engine.checks.near import NearCheck
from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.engine.demand import waits_its_turn
from roost.model import Near, Spread, Step

Placing: TypeAlias = Mapping[Entry, Mapping[int, int]]


class Draft:
    """The state holds `steps` when this is made, and whatever the draft has from then on."""

    def __init__(self, state: State, steps: Iterable[Step]) -> None:
        self.state = state
        self.added: dict[Entry, Counter[int]] = defaultdict(Counter)
        self.on_node: dict[int, dict[Entry, None]] = defaultdict(dict)
        """The workloads that may leave it. Those that want every node never do."""
        for step in steps:
            self._note(state.entries[step.workload], Counter(step.nodes))

    def book(self, placing: Placing, sign: int = 1) -> None:
        for entry, counts in placing.items():
            changes = {node: count * sign for node, count in counts.items() if count}
            self.state.book([entry], [changes])
            self._note(entry, changes)

    def held_on(self, nodes: Iterable[int]) -> dict[Entry, dict[int, int]]:
        held: dict[Entry, dict[int, int]] = defaultdict(dict)
        for node in nodes:
            for entry in self.on_node[node]:
                held[entry][node] = self.added[entry][node]
        return held

    def in_order(self) -> list[Step] | None:
        """Steps in which each replica is admitted in its turn, if this finds any."""
        end = {entry: +counts for entry, counts in self.added.items() if +counts}
        ranked = sorted(end, key=lambda entry: (-entry.workload.priority, entry.index))
        # A replica that ends with no peer can only be the first of its group.
        lone = {entry: self._without_peers(entry) for entry in ranked if waits_its_turn(entry)}
        left = {
            entry: Counter({node: end[entry][node] for node in (*lone[entry], *end[entry])})
            for entry in sorted(lone, key=lambda entry: not lone[entry])
        }
        self.book(end, -1)
        steps = self._admit(left)
        # Every other rule only ever closes nodes, so for these the end state speaks for all orders.
        for entry in ranked:
            if not waits_its_turn(entry):
                self.book({entry: end[entry]})
                steps.append(Step(entry.index, sorted(end[entry].elements())))
        steps += self._admit(left)
        self.book(left)
        return None if any(counts.total() for counts in left.values()) else steps

    def _without_peers(self, entry: Entry) -> list[int]:
        nodes = np.array(list(+self.added[entry]), np.intp)
        checks = (check for check in own_rules(self.state, entry) if check.weight is None)
        nears = (check for check in checks if isinstance(check, NearCheck))
        return [node for check in nears for node in nodes[check.relief(nodes)].tolist()]

    def _admit(self, left: Mapping[Entry, Counter[int]]) -> list[Step]:
        steps: list[Step] = []
        while True:
            before = len(steps)
            for entry, counts in left.items():
                nodes = []
                while counts.total():
                    open_now = admitting(self.state, entry)
                    node = next((n for n, count in counts.items() if count and open_now[n]), None)
                    if node is None:
                        break
                    counts[node] -= 1
                    self.book({entry: {node: 1}})
                    nodes.append(node)
                if nodes:
                    steps.append(Step(entry.index, nodes))
            if len(steps) == before:
                return steps

    def _note(self, entry: Entry, changes: Mapping[int, int]) -> None:
        added = self.added[entry]
        added.update(changes)
        for node in () if entry.per_node else changes:
            if added[node]:
                self.on_node[node][entry] = None
            else:
                self.on_node[node].pop(entry, None)


def soft_cost(state: State) -> float:
    placed = (e for e in state.entries if e.placed.total and not e.workload.terminating)
    return sum(wish.misses() * wish.price for entry in placed for wish in wishes(state, entry))


def is_delicate(entry: Entry) -> bool:
    """Whether an end state that keeps the rules may still have no order, because of it."""
    is_relied_on = any(group.relying - {entry} for group in entry.groups)
    has_near = any(isinstance(c.rule, Near) and c.rule.weight is None for c in entry.claims)
    return is_relied_on or has_near or not _is_plainly_spread(entry)


def depends_on_order(entry: Entry) -> bool:
    """Whether some order admits it to an end state in which its rules don't hold."""
    starts_a_group = any(
        isinstance(c.rule, Near) and c.rule.weight is None and c.rule.may_start and c.picks_owners
        for c in entry.claims
    )
    may_be_skewed = bool(_hard_spreads(entry) and entry.workload.running)
    return starts_a_group or may_be_skewed or not _is_plainly_spread(entry)


def _hard_spreads(entry: Entry) -> list[Spread]:
    return [r for r in entry.workload.rules if isinstance(r, Spread) and r.weight is None]


def _is_plainly_spread(entry: Entry) -> bool:
    """It has no hard spread, or just one, which counts it alone."""
    alone = {group.selector for group in entry.groups if len(group.members) == 1}
    spreads = _hard_spreads(entry)
    return len(spreads) <= 1 and all(rule.selector in alone for rule in spreads)
