"""Branch and bound over every plan of a very small problem.

It settles what the solver leaves aside: which replicas to remove, per-node workloads, rules whose
outcome depends on the order, and even load.
"""

import time
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes, Ints
from roost.engine.checks import admitting, all_checks, own_rules
from roost.engine.checks.spread import HardSpreadCheck
from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.engine.demand import lacking, unplaced, waits_its_turn, welcome_nodes
from roost.engine.repair.draft import soft_cost
from roost.engine.repair.ends import Ends, book_row, choices_of, open_nodes
from roost.model import Mode, Step, Strategy

_MOST_NODES, _MOST_VISITS = 12, 4000


class Exhausted(NamedTuple):
    removals: list[Step]
    additions: list[Step]
    is_most: bool
    """Whether no plan places more, from the highest priority down."""
    timed_out: bool


class _Spent(Exception):
    pass


def exhaust(
    state: State,
    strategy: Strategy,
    removals: list[Step],
    additions: list[Step],
    deadline: float,
    *,
    is_most: bool,
) -> Exhausted:
    """The state holds the given plan, and then the result's. `is_most` says so of the given one."""
    best = Exhausted(removals, additions, is_most, False)
    if not 0 < state.table.size <= _MOST_NODES:
        return best
    state.apply(additions, -1)
    state.apply(removals)
    if choices := choices_of(state):
        best = _Walk(state, Ends(state, strategy, choices), best, deadline).run()
    state.apply(best.removals, -1)
    state.apply(best.additions)
    return best


class _Walk:
    """Adds a replica at a time, towards the ends that might beat the best plan so far."""

    def __init__(self, state: State, ends: Ends, known: Exhausted, deadline: float) -> None:
        self._state, self._ends, self._best, self._deadline = state, ends, known, deadline
        self._entries, self._visits = ends.entries, 0
        self._is_plain = not known.removals and not any(e.per_node for e in ends.entries)
        self._is_orderless = np.repeat(list(map(_is_orderless, ends.entries)), state.table.size)
        self._added = np.maximum(ends.changes, 0).reshape(len(ends.changes), -1)
        self._removed = np.minimum(ends.changes, 0)
        self._path: list[int] = []
        self._seen: set[tuple[int, ...]] = set()

        self._removal = -self._counts(known.removals)
        changes = self._removal + self._counts(known.additions)
        tidiness = ends.untidiness(changes[None])[0]
        self._book(changes)
        self._score = self._score_now(tidiness)
        self._book(-changes)
        self._hopeful = _beat(ends.hopes, self._score)
        if known.is_most and self._is_plain:
            counted = 3 * len(ends.priorities)
            self._hopeful &= (ends.hopes[:, :counted] == self._score[:counted]).all(axis=1)

    def run(self) -> Exhausted:
        try:
            for removal in self._soundest_removals():
                self._removal = removal
                self._seen.clear()
                alike = (self._removed == self._removal).all(axis=(1, 2)).nonzero()[0]
                self._book(self._removal)
                try:
                    self._visit(alike[np.lexsort(self._ends.hopes[alike].T[::-1])])
                finally:
                    self._book(-self._removal)
        except _Spent:
            return self._best._replace(timed_out=self._visits <= _MOST_VISITS)
        return self._best._replace(is_most=self._best.is_most or self._is_plain)

    def _soundest_removals(self) -> list[Ints]:
        """Those that leave the fewest hard rules broken. That ranks before all else."""
        if not self._best.removals:
            return [self._removal]
        state = self._state
        shrinking = [state.entries[step.workload] for step in self._best.removals]
        rules = (check for entry in shrinking for check in own_rules(state, entry))
        spreads = [check for check in rules if isinstance(check, HardSpreadCheck)]
        staying = (e for each in state.by_name.values() for e in each if e.placed.total)
        hard = [c for e in staying for c in all_checks(state, e) if c.own and c.weight is None]

        def harm(removal: Ints) -> tuple[Ints, int]:
            self._book(removal)
            skews = np.array([check.excess_skew() for check in spreads], np.int64)
            broken = sum(check.misses() for check in hard if check.entry.placed.total)
            self._book(-removal)
            return skews, broken

        skews, known = harm(self._removal)
        widest = np.maximum(skews, harm(self._removal * 0)[0])
        judged = [(each, *harm(each)) for each in np.unique(self._removed, axis=0)]
        allowed = [(each, broken) for each, skews, broken in judged if (skews <= widest).all()]
        least = min(broken for _, broken in allowed)
        if least < known:
            self._score, self._hopeful = self._score + np.inf, np.ones_like(self._hopeful)
        return [each for each, broken in allowed if broken == least]

    def _visit(self, ends: Indexes) -> None:
        """`ends` hold all that has been added, and come most promising first."""
        ends = ends[self._hopeful[ends]]
        if not len(ends) or (key := tuple(sorted(self._path))) in self._seen:
            return
        self._seen.add(key)
        self._visits += 1
        if self._visits > _MOST_VISITS or time.monotonic() > self._deadline:
            raise _Spent
        missing = self._added[ends] > np.bincount(self._path, minlength=self._added.shape[1])
        for end in ends[~missing.any(axis=1)].tolist():
            self._consider(end)
        # Replicas for which the order can't matter come first, and in one order only.
        first = missing & self._is_orderless
        first &= first.cumsum(axis=1) == 1
        ways = np.where(first.any(axis=1, keepdims=True), first, missing)
        admits: dict[int, Bools] = {}
        for column in dict.fromkeys(ways.nonzero()[1].tolist()):
            index, node = divmod(column, self._state.table.size)
            entry = self._entries[index]
            if index not in admits:
                admits[index] = admitting(self._state, entry)
            if admits[index][node]:
                self._state.book([entry], [{node: 1}])
                self._path.append(column)
                try:
                    self._visit(ends[missing[:, column]])
                finally:
                    self._path.pop()
                    self._state.book([entry], [{node: -1}])

    def _consider(self, end: int) -> None:
        """The state holds this end."""
        score = self._score_now(self._ends.hopes[end, 3 * len(self._ends.priorities) + 1 :])
        if not _beat(score[None], self._score)[0]:
            return
        if any(admitting(self._state, e).any() for e in self._entries if e.per_node or lacking(e)):
            return
        self._score = score
        self._hopeful &= _beat(self._ends.hopes, score)
        nodes = np.arange(self._state.table.size)
        removals = [
            Step(entry.index, nodes.repeat(-row.astype(np.intp)).tolist())
            for entry, row in zip(self._entries, self._removal, strict=True)
            if row.any()
        ]
        additions = [
            Step(self._entries[index].index, [column % len(nodes) for column in columns])
            for index, columns in groupby(self._path, lambda column: column // len(nodes))
        ]
        is_most = self._best.is_most and self._is_plain
        self._best = Exhausted(removals, additions, is_most, False)

    def _score_now(self, untidiness: Floats) -> Floats:
        state, priorities = self._state, self._ends.priorities
        counts = np.zeros((len(priorities), 3))
        for entry in self._entries:
            level = counts[priorities.index(entry.workload.priority)]
            if entry.per_node:
                level[0] += np.count_nonzero(welcome_nodes(state, entry, open_nodes(state, entry)))
                level[2] += unplaced(state, entry) if entry.workload.mode is Mode.DAEMON else 0
            else:
                level[1] += lacking(entry)
        return np.array([*counts.ravel(), soft_cost(state), *untidiness])

    def _counts(self, steps: Iterable[Step]) -> Ints:
        counts = np.zeros((len(self._entries), self._state.table.size), np.int64)
        for step in steps:
            row = counts[self._entries.index(self._state.entries[step.workload])]
            np.add.at(row, list(step.nodes), 1)
        return counts

    def _book(self, changes: Ints) -> None:
        for entry, row in zip(self._entries, changes, strict=True):
            book_row(self._state, entry, row)


def _is_orderless(entry: Entry) -> bool:
    return not waits_its_turn(entry) and not any(group.relying for group in entry.groups)


def _beat(scores: Floats, rival: Floats) -> Bools:
    first = (scores != rival).argmax(axis=1)
    lower: Bools = scores[np.arange(len(scores)), first] < rival[first]
    return lower
