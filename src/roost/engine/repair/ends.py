"""Every end state of a very small problem, each with the best score that it could have."""

from collections.abc import Sequence
from itertools import chain, combinations, combinations_with_replacement, islice
from math import prod

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes, Ints
from roost.engine.checks import Check, wishes
from roost.engine.checks.apart import ApartCheck
from roost.engine.checks.near import NearCheck
from roost.engine.checks.spread import SpreadCheck
from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.engine.demand import lacking
from roost.model import Mode, Strategy

_MOST_CHOICES, _MOST_ENDS = 100, 20_000


def choices_of(state: State) -> dict[Entry, Ints] | None:
    """For each workload that may change, rows of changes by node. None if there are too many."""
    found: dict[Entry, Ints] = {}
    for namesakes in state.by_name.values():
        leader = next((entry for entry in namesakes if entry.per_node), None)
        for entry in namesakes:
            if entry.per_node and entry is not leader:
                continue
            rows = _choices(state, entry)
            if rows is None:
                return None
            if entry.per_node or lacking(entry) or rows.any():
                found[entry] = rows
                sizes = list(map(len, found.values()))
                if sum(sizes) > _MOST_CHOICES or prod(sizes) > _MOST_ENDS:
                    return None
    return found


def _choices(state: State, entry: Entry) -> Ints | None:
    surplus = 0 if entry.per_node else max(entry.placed.total - entry.workload.replicas, 0)
    usable = entry.placed.per_node() if surplus else open_nodes(state, entry)
    nodes: list[int] = usable.nonzero()[0].tolist()
    most = len(nodes) if entry.per_node else lacking(entry)
    if surplus > _MOST_CHOICES:
        return None
    sizes = [surplus] if surplus else range(min(most, _MOST_CHOICES) + 1)
    picks: list[tuple[int, ...]] = []
    for size in sizes:
        ways = (combinations if entry.per_node else combinations_with_replacement)(nodes, size)
        picks += islice(ways, _MOST_CHOICES + 1)
        if len(picks) > _MOST_CHOICES:
            return None
    rows = np.zeros((len(picks), state.table.size), np.int64)
    for row, picked in zip(rows, picks, strict=True):
        for node in picked:
            row[node] += 1
    return -rows[(rows <= entry.placed.per_node()).all(axis=1)] if surplus else rows


def open_nodes(state: State, entry: Entry) -> Bools:
    nodes = state.open_to(entry.workload)
    return nodes & (entry.namesakes.per_node() == 0) if entry.per_node else nodes


def book_row(state: State, entry: Entry, row: Ints) -> None:
    state.book([entry], [{node: count for node, count in enumerate(row.tolist()) if count}])


def _every_pick(sizes: Sequence[int]) -> list[Indexes]:
    """Their product, by column. `np.indices` takes an axis for each, and NumPy 1 has only 32."""
    ends = np.arange(prod(sizes), dtype=np.intp)
    return [ends // prod(sizes[at + 1 :]) % size for at, size in enumerate(sizes)]


class Ends:
    """The state is as it was before the plan. A score is a row in which lower is better.

    For each priority it has the nodes on which a per-node workload finds no room, the replicas left
    out, and the nodes that DaemonSets lack. Then come the soft cost and the strategy's aims.
    """

    def __init__(self, state: State, strategy: Strategy, choices: dict[Entry, Ints]) -> None:
        self._state, self._packs = state, strategy is Strategy.PACK
        self.entries = list(choices)
        self.priorities = sorted({entry.workload.priority for entry in choices}, reverse=True)
        picks = _every_pick([len(rows) for rows in choices.values()])
        changes = np.stack([rows[p] for rows, p in zip(choices.values(), picks, strict=True)], 1)
        fitting = self._fit(changes)
        self.changes: Ints = changes[fitting]
        """By end, workload and node."""
        costs = (self._least_costs(entry, choices) for entry in choices)
        cost = sum(each[p[fitting]] for each, p in zip(costs, picks, strict=True))
        self.hopes: Floats = np.column_stack(
            [*self._least_left_out(), cost, self.untidiness(self.changes)]
        )

    def _fit(self, changes: Ints) -> Bools:
        """No end adds a replica to a node on which what it asks for then runs out."""
        fitting = np.ones(len(changes), np.bool_)
        asked = [{r.resource: r.amount for r in e.workload.requests} for e in self.entries]
        for resource in set(chain(*asked)):
            amounts = np.array([each.get(resource, 0) for each in asked], np.int64)
            is_short = amounts @ changes > self._state.capacity.free(resource)
            fitting &= ~(is_short & (changes[:, amounts > 0] > 0).any(axis=1)).any(axis=1)
        return fitting

    def _least_left_out(self) -> Floats:
        counts = np.zeros((len(self.priorities), 3, len(self.changes)))
        for index, entry in enumerate(self.entries):
            level = counts[self.priorities.index(entry.workload.priority)]
            added = np.maximum(self.changes[:, index].sum(axis=1), 0)
            if not entry.per_node:
                level[1] += lacking(entry) - added
                continue
            missing = np.count_nonzero(open_nodes(self._state, entry)) - added
            may_yield = entry.claims or any(group.claims for group in entry.groups)
            level[0] += 0 if may_yield else missing
            level[2] += missing if entry.workload.mode is Mode.DAEMON else 0
        return counts.reshape(-1, len(self.changes))

    def _least_costs(self, entry: Entry, choices: dict[Entry, Ints]) -> Floats:
        """For each of its choices, the cost that nothing which the others do can lower."""

        def is_lasting(wish: Check) -> bool:
            if not isinstance(wish, ApartCheck | NearCheck | SpreadCheck):
                return True
            others = [choices[e] for e in wish.group.members if e in choices and e is not entry]
            only_grow = all(rows.min() >= 0 for rows in others)
            return only_grow if isinstance(wish, ApartCheck) else not others

        lasting = list(filter(is_lasting, wishes(self._state, entry)))
        costs = np.zeros(len(choices[entry]))
        for index, row in enumerate(choices[entry]) if lasting else ():
            book_row(self._state, entry, row)
            if entry.placed.total:
                costs[index] = sum(wish.misses() * wish.price for wish in lasting)
            book_row(self._state, entry, -row)
        return costs

    def untidiness(self, changes: Ints) -> Floats:
        """The nodes in use; or pairs of namesakes on a node, and then loads from the highest."""
        capacity = self._state.capacity
        each = np.array([capacity.load_of(entry.workload) for entry in self.entries])
        loads: Floats = capacity.load + (changes * each).sum(axis=1)
        if self._packs:
            return np.column_stack([(loads > 0).sum(axis=1)])
        pairs = np.zeros(len(changes))
        for name in {entry.workload.name for entry in self.entries}:
            namesakes: Sequence[Entry] = self._state.by_name[name]
            mine = [index for index, entry in enumerate(self.entries) if entry in namesakes]
            counts = changes[:, mine].sum(axis=1) + sum(e.placed.per_node() for e in namesakes)
            pairs += (counts * (counts - 1) // 2).sum(axis=1)
        return np.column_stack([pairs, -np.sort(-loads, axis=1)])
