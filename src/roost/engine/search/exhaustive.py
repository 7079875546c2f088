"""Branch and bound over every plan of a very small problem.

It settles what the solver leaves aside: which replicas to remove, per-node workloads, rules whose
outcome depends on the order, and even load.
"""

import time
from collections.abc import Iterable, Sequence
from itertools import chain, combinations, combinations_with_replacement, groupby, islice
from math import prod

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes, Ints
from roost.engine.demand import lacking, open_nodes, waits_its_turn
from roost.engine.rules import Check, admitting, order_dependent_checks, soft_rules
from roost.engine.score import MOST_NODES_TO_EVEN_OUT, SOFT_UNIT, ZONE_PAIR, Scorer
from roost.engine.search.best import BestPlan
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Mode, Step

_MOST_VISITS = 4000
_MOST_CHOICES, _MOST_ENDS = 100, 20_000


class _Spent(Exception):
    pass


def try_every_plan(best: BestPlan) -> None:
    state = best.state
    is_in_time = not best.timed_out and time.monotonic() < best.deadline
    if not is_in_time or not 0 < state.table.size <= MOST_NODES_TO_EVEN_OUT:
        return
    known, is_most = (best.removals, best.additions), not best.unproven()
    score = _score_row(best.scorer)
    with state.trial():
        state.apply(best.additions, -1)
        state.apply(best.removals)
        if choices := _choices_of(state):
            _Walk(best, _Ends(best.scorer, choices), score, is_most).run()
    if best.additions is not known[1]:
        state.apply([*known[0], *best.additions])
        state.apply([*known[1], *best.removals], -1)


def _score_row(scorer: Scorer) -> Floats:
    """The score from `left_out` on, in the form in which all ends are compared at once."""
    _, left_out, soft, shape, loads = scorer.score()
    return np.array([*chain(*left_out), soft * SOFT_UNIT, shape, *loads], np.float64)


class _Walk:
    """Adds a replica at a time, towards the ends that might beat the best plan so far."""

    def __init__(self, best: BestPlan, ends: "_Ends", score: Floats, is_most: bool) -> None:
        self._best, self._state, self._ends, self._score = best, best.state, ends, score
        self._entries, self._visits = ends.entries, 0
        self._is_plain = not best.removals and not any(e.per_node for e in ends.entries)
        self._is_orderless = np.repeat(
            list(map(_is_orderless, ends.entries)), best.state.table.size
        )
        self._added = np.maximum(ends.changes, 0).reshape(len(ends.changes), -1)
        self._removed = np.minimum(ends.changes, 0)
        self._path: list[int] = []
        self._seen: set[tuple[int, ...]] = set()
        self._removal = -self._counts(best.removals)
        self._hopeful = _beat(ends.hopes, score)
        best.is_most = is_most
        if is_most and self._is_plain:
            counted = 3 * len(best.scorer.priorities)
            self._hopeful &= (ends.hopes[:, :counted] == score[:counted]).all(axis=1)

    def run(self) -> None:
        try:
            for removal in self._soundest_removals():
                self._removal = removal
                self._seen.clear()
                alike = (self._removed == self._removal).all(axis=(1, 2)).nonzero()[0]
                with self._state.trial():
                    self._book(self._removal)
                    self._visit(alike[np.lexsort(self._ends.hopes[alike].T[::-1])])
        except _Spent:
            self._best.timed_out = self._visits <= _MOST_VISITS
        else:
            self._best.is_most |= self._is_plain

    def _soundest_removals(self) -> list[Ints]:
        """Those that leave the fewest hard rules broken. That ranks before all else."""
        state, best = self._state, self._best
        if not best.removals:
            return [self._removal]
        guards = [check for e in best.shrinking for check in order_dependent_checks(state, e)]
        with state.listening() as bookings:
            staying = list(chain(*state.by_name.values()))
            scorer = Scorer(state, bookings, best.strategy, staying, with_hard=True)

            def harm(removal: Ints) -> tuple[Ints, int]:
                with state.trial():
                    self._book(removal)
                    skews = np.array([check.excess_skew() for check in guards], np.int64)
                    return skews, scorer.totals()[0]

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
        if self._visits > _MOST_VISITS or time.monotonic() > self._best.deadline:
            raise _Spent
        missing = self._added[ends] > np.bincount(self._path, minlength=self._added.shape[1])
        if not missing.any(axis=1).all():
            self._consider()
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
                self._path.append(column)
                with self._state.trial():
                    self._state.add(entry, node)
                    self._visit(ends[missing[:, column]])
                self._path.pop()

    def _consider(self) -> None:
        """The state holds an end."""
        score = _score_row(self._best.scorer)
        if not _beat(score[None], self._score)[0]:
            return
        if any(admitting(self._state, e).any() for e in self._entries if e.per_node or lacking(e)):
            return
        self._score = score
        self._hopeful &= _beat(self._ends.hopes, score)
        nodes = np.arange(self._state.table.size)
        self._best.removals = [
            Step(entry.index, nodes.repeat(-row.astype(np.intp)).tolist())
            for entry, row in zip(self._entries, self._removal, strict=True)
            if row.any()
        ]
        self._best.additions = [
            Step(self._entries[index].index, [column % len(nodes) for column in columns])
            for index, columns in groupby(self._path, lambda column: column // len(nodes))
        ]
        self._best.is_most &= self._is_plain

    def _counts(self, steps: Iterable[Step]) -> Ints:
        counts = np.zeros((len(self._entries), self._state.table.size), np.int64)
        for step in steps:
            row = counts[self._entries.index(self._state.entries[step.workload])]
            np.add.at(row, list(step.nodes), 1)
        return counts

    def _book(self, changes: Ints) -> None:
        for entry, row in zip(self._entries, changes, strict=True):
            _book_row(self._state, entry, row)


def _is_orderless(entry: CompiledWorkload) -> bool:
    return not waits_its_turn(entry) and not any(group.relying for group in entry.groups)


def _beat(scores: Floats, rival: Floats) -> Bools:
    first = (scores != rival).argmax(axis=1)
    lower: Bools = scores[np.arange(len(scores)), first] < rival[first]
    return lower


def _choices_of(state: State) -> dict[CompiledWorkload, Ints] | None:
    """For each workload that may change, rows of changes by node. None if there are too many."""
    found: dict[CompiledWorkload, Ints] = {}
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


def _choices(state: State, entry: CompiledWorkload) -> Ints | None:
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


def _book_row(state: State, entry: CompiledWorkload, row: Ints) -> None:
    state.book([entry], [{node: count for node, count in enumerate(row.tolist()) if count}])


def _every_pick(sizes: Sequence[int]) -> list[Indexes]:
    """Their product, by column. `np.indices` takes an axis for each, and NumPy 1 has only 32."""
    ends = np.arange(prod(sizes), dtype=np.intp)
    return [ends // prod(sizes[at + 1 :]) % size for at, size in enumerate(sizes)]


class _Ends:
    """Every end state, with the best score that it could have. The state is as before the plan."""

    def __init__(self, scorer: Scorer, choices: dict[CompiledWorkload, Ints]) -> None:
        self._state, self._packs, self._priorities = scorer.state, scorer.packs, scorer.priorities
        self.entries = list(choices)
        picks = _every_pick([len(rows) for rows in choices.values()])
        changes = np.stack([rows[p] for rows, p in zip(choices.values(), picks, strict=True)], 1)
        fitting = self._fit(changes)
        self.changes: Ints = changes[fitting]
        """By end, workload and node."""
        costs = (self._least_costs(entry, choices) for entry in choices)
        cost = sum(each[p[fitting]] for each, p in zip(costs, picks, strict=True))
        self.hopes: Floats = np.column_stack(
            [*self._least_left_out(), cost, self._shapes(self.changes)]
        )

    def _fit(self, changes: Ints) -> Bools:
        """No end adds a replica to a node on which what it asks for then runs out."""
        free, needs = self._state.capacity.matrices([entry.workload for entry in self.entries])
        fitting = np.ones(len(changes), np.bool_)
        for left, amounts in zip(free.T, needs.T, strict=True):
            is_short = amounts @ changes > left
            fitting &= ~(is_short & (changes[:, amounts > 0] > 0).any(axis=1)).any(axis=1)
        return fitting

    def _least_left_out(self) -> Floats:
        counts = np.zeros((len(self._priorities), 3, len(self.changes)))
        for index, entry in enumerate(self.entries):
            level = counts[self._priorities.index(entry.workload.priority)]
            added = np.maximum(self.changes[:, index].sum(axis=1), 0)
            if not entry.per_node:
                level[1] += lacking(entry) - added
                continue
            missing = np.count_nonzero(open_nodes(self._state, entry)) - added
            may_yield = entry.peer_rules or any(group.peer_rules for group in entry.groups)
            level[0] += 0 if may_yield else missing
            level[2] += missing if entry.workload.mode is Mode.DAEMON else 0
        return counts.reshape(-1, len(self.changes))

    def _least_costs(
        self, entry: CompiledWorkload, choices: dict[CompiledWorkload, Ints]
    ) -> Floats:
        """For each of its choices, the cost that nothing which the others do can lower."""

        def is_lasting(soft_rule: Check) -> bool:
            if soft_rule.group is None:
                return True
            others = [
                choices[e] for e in soft_rule.group.members if e in choices and e is not entry
            ]
            only_grow = all(rows.min() >= 0 for rows in others)
            return not others if soft_rule.is_order_dependent else only_grow

        lasting = list(filter(is_lasting, soft_rules(self._state, entry)))
        costs = np.zeros(len(choices[entry]))
        for index, row in enumerate(choices[entry]) if lasting else ():
            with self._state.trial():
                _book_row(self._state, entry, row)
                if entry.placed.total:
                    costs[index] = sum(
                        soft_rule.misses() * soft_rule.price for soft_rule in lasting
                    )
        return costs

    def _shapes(self, changes: Ints) -> Floats:
        """The score's `shape` and `loads`."""
        capacity, entries = self._state.capacity, self.entries
        if self._packs:
            replicated = changes[:, [not entry.per_node for entry in entries]].sum(axis=1)
            return np.column_stack([(capacity.occupants + replicated > 0).sum(axis=1)])
        pairs = np.zeros(len(changes))
        for tally, one in {e.namesakes: e for e in entries if not e.per_node}.items():
            counts = changes[:, [e.namesakes is tally for e in entries]].sum(axis=1)
            counts += tally.per_node()
            pairs += (counts * (counts - 1) // 2).sum(axis=1)
            zones = self._state.zones_of(one.workload)
            for members in zones.members if zones else ():
                in_zone = counts[:, members].sum(axis=1)
                pairs += ZONE_PAIR * (in_zone * (in_zone - 1) // 2)
        each = np.array([capacity.load_of(entry.workload) for entry in entries])
        loads: Floats = capacity.load + (changes * each).sum(axis=1)
        return np.column_stack([pairs, -np.sort(-loads, axis=1)])
