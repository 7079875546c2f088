"""Chooses what to repair, and keeps only what is better."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from random import Random
from typing import NamedTuple

from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.engine.demand import lacking, unplaced, waits_its_turn
from roost.engine.repair.draft import Draft, Placing, depends_on_order, is_delicate, soft_cost
from roost.engine.repair.encoding import Encoding
from roost.engine.repair.parts import part_around, part_with_room, unmet_wishes
from roost.engine.repair.program import combined, has_solver, total
from roost.engine.repair.shares import share_out
from roost.engine.repair.strategies import encoded_untidiness, may_be_tidier, untidiness
from roost.engine.repair.swaps import swap_in
from roost.model import Step, Strategy

# Effort is rationed by size and not by the clock, so that the same input gives the same plan.
_SMALL = 600  # Workloads times nodes, up to which the solver gets the whole problem.
_MEDIUM = 50_000  # The same, up to which it gets parts for the sake of soft rules.
_TINY = 200  # Replicas times nodes, up to which it is asked for the strategy's sake alone.
_NODES_FOR_ALL, _NODES_FOR_A_PART = 2000, 30
_PART_SIZES = (4, 6, 8, 12, 16)
_FAILURES_FOR_EACH_SIZE = 12
_FAILURES_FOR_WISHES = 6
_MOST_NEWCOMERS = 12


class Repaired(NamedTuple):
    steps: list[Step]
    is_most: bool
    """Whether the solver showed that no plan places more, from the highest priority down."""
    timed_out: bool


def repair(
    state: State,
    strategy: Strategy,
    steps: list[Step],
    ceilings: Mapping[Entry, int],
    deadline: float,
    *,
    for_wishes: bool,
) -> Repaired:
    """The state holds `steps`, and then the result's. `ceilings` bound what each can be given."""
    search = _Search(Draft(state, steps), strategy, ceilings, deadline)
    if for_wishes:
        search.meet_wishes()
    else:
        search.place_more()
    draft = search.draft
    repaired = draft.in_order() if search.has_gained else None
    if repaired is None:
        draft.book({entry: +counts for entry, counts in draft.added.items()}, -1)
        state.apply(steps)
    is_most = search.is_most and (repaired is not None or not search.has_gained)
    return Repaired(steps if repaired is None else repaired, is_most, search.timed_out)


def is_worth_tidying(state: State, strategy: Strategy, entries: Sequence[Entry]) -> bool:
    """Whether a plan that places these, and lacks nothing, may yet follow its strategy better."""
    movable = [entry for entry in entries if not entry.per_node]
    size = sum(entry.workload.replicas for entry in movable) * state.table.size
    return size <= _TINY and may_be_tidier(state, strategy, movable) and has_solver()


def _is_small(state: State, entries: Sequence[Entry]) -> bool:
    size = len(entries) * state.table.size
    return size <= _SMALL and sum(e.workload.replicas for e in entries) <= _SMALL and has_solver()


class _Search:
    def __init__(
        self, draft: Draft, strategy: Strategy, ceilings: Mapping[Entry, int], deadline: float
    ) -> None:
        self.draft, self._state, self._strategy = draft, draft.state, strategy
        self._entries = [entry for entry in ceilings if not entry.per_node]
        self._ceilings, self._deadline = ceilings, deadline
        self._dice, self._is_small = Random(0), _is_small(draft.state, self._entries)
        self.has_gained = self.is_most = self.timed_out = self._is_exhausted = False

    def place_more(self) -> None:
        everywhere = range(self._state.table.size)
        if self._is_small:
            if self._has_time():
                self._solve(everywhere, self._entries, wishful=True)
            if self._is_exhausted:
                return
        if has_solver() and self._hopeful() and self._has_time():
            self._share_out()
        self._swap()
        if has_solver():
            self._climb()

    def _share_out(self) -> None:
        """Starts afresh from a linear programme, if that leaves out less.

        More replicas but far smaller ones is a better start too, since those fit gaps.
        """

        def left_out() -> tuple[int, float]:
            counts = {entry: lacking(entry) for entry in self._entries}
            return sum(counts.values()), sum(n * self._size(e) for e, n in counts.items() if n)

        draft = self.draft
        (count, size), kept = left_out(), draft.held_on(list(draft.on_node))
        if not share_out(draft, self._entries, self._deadline):
            return
        new_count, new_size = left_out()
        if new_count < count or new_size < size / 2:
            self.has_gained = True
        else:
            draft.book(draft.held_on(list(draft.on_node)), -1)
            draft.book(kept)

    def _climb(self) -> None:
        sizes, failures = [size for size in _PART_SIZES if size < self._state.table.size], 0
        while failures < len(sizes) * _FAILURES_FOR_EACH_SIZE:
            hopeful = self._hopeful()
            if not hopeful or not self._has_time():
                return
            top = [e for e in hopeful if e.workload.priority == hopeful[0].workload.priority]
            newcomers = self._dice.sample(top, min(len(top), _MOST_NEWCOMERS))
            size = sizes[failures // _FAILURES_FOR_EACH_SIZE]
            nodes = part_with_room(self._state, newcomers[0], size, self._dice)
            failures = 0 if self._solve(nodes, newcomers, wishful=False) else failures + 1

    def meet_wishes(self) -> None:
        state, failures = self._state, 0
        if self._is_small or len(state.entries) * state.table.size > _MEDIUM or not has_solver():
            return
        while failures < _FAILURES_FOR_WISHES and (unmet := unmet_wishes(self.draft)):
            if not self._has_time():
                return
            nodes = part_around(unmet, self.draft, self._dice)
            failures = 0 if self._solve(nodes, (), wishful=True) else failures + 1

    def _has_time(self) -> bool:
        self.timed_out = time.monotonic() >= self._deadline
        return not self.timed_out

    def _hopeful(self) -> list[Entry]:
        """Those that lack replicas which no bound keeps out, highest priority first."""
        added = self.draft.added
        short = (e for e in self._entries if lacking(e) and added[e].total() < self._ceilings[e])
        return sorted(short, key=lambda entry: -entry.workload.priority)

    def _swap(self) -> None:
        misses = 0
        for entry in self._hopeful():
            while lacking(entry) and self._has_time() and swap_in(self.draft, entry):
                self.has_gained, misses = True, 0
            if (misses := misses + 1) > _FAILURES_FOR_EACH_SIZE:
                return

    def _solve(self, nodes: Sequence[int], newcomers: Collection[Entry], *, wishful: bool) -> bool:
        """Places afresh all that the plan put on these nodes. Says whether that gained."""
        draft = self.draft
        old = draft.held_on(nodes)
        involved = list(dict.fromkeys([*old, *newcomers]))
        before = self._score(involved, wishful)
        draft.book(old, -1)
        wanted = {
            entry: lacking(entry) if entry in newcomers else sum(old[entry].values())
            for entry in involved
        }
        encoding = Encoding(self._state, wanted, nodes, wishful=wishful)
        new, is_most = self._optimise(encoding, old, wishful)
        draft.book(new)
        is_better = (
            self._score(involved, wishful) > before
            and not self._is_overbooked(new)
            and (not any(map(is_delicate, involved)) or draft.in_order() is not None)
        )
        if self._is_small and wishful and is_most:
            self._is_exhausted = is_better or self._score(involved, wishful)[:-2] == before[:-2]
            self.is_most = self._is_exhausted and self._is_modelled_exactly()
        if not is_better:
            draft.book(new, -1)
            draft.book(old)
        self.has_gained |= is_better
        return is_better

    def _optimise(self, encoding: Encoding, old: Placing, wishful: bool) -> tuple[Placing, bool]:
        """One objective after another, each holding what the earlier ones reached."""
        program, replicas = encoding.program, encoding.replicas
        if not replicas:
            return {}, True
        start: Mapping[int, float] = {
            next(iter(variable.terms)): old.get(entry, {}).get(node, 0)
            for entry, variables in replicas.items()
            for node, variable in variables.items()
        }
        objectives = []
        for priority in sorted({entry.workload.priority for entry in replicas}, reverse=True):
            level = [entry for entry in replicas if entry.workload.priority == priority]
            worth = {entry: 1 if wishful else self._worth(entry) for entry in level}
            placed = combined(*((-worth[e], total(replicas[e].values())) for e in level))
            objectives.append((placed, 0.5 if wishful else 1e-3))
        levels = len(objectives)
        if wishful:
            untidy = encoded_untidiness(self._state, self._strategy, encoding)
            objectives += [(encoding.cost, 1e-5), (untidy, 1e-3)]
        is_most, is_whole = True, wishful and self._is_small
        for rank, (objective, gap) in enumerate(objectives):
            seconds = self._deadline - time.monotonic()
            effort = _NODES_FOR_ALL if is_whole and rank <= levels else _NODES_FOR_A_PART
            found = program.minimise(objective, start, seconds=seconds, nodes=effort, gap=gap)
            is_most &= rank >= levels or (found is not None and found.is_optimal)
            if found is None or not self._has_time():
                is_most &= rank >= levels - 1
                start = dict(enumerate(found.values)) if found else start
                break
            start = dict(enumerate(found.values))
            program.at_most(objective, objective.value_in(found.values) + gap)
        placing = {
            entry: {node: round(variable.value_in(start)) for node, variable in variables.items()}
            for entry, variables in replicas.items()
        }
        return placing, is_most

    def _size(self, entry: Entry) -> float:
        """The largest share of the largest node that a replica takes."""
        state = self._state

        def largest(resource: str) -> int:
            amounts = (node.capacity.get(resource, 0) for node in state.table.nodes)
            return state.remember(("largest", resource), lambda: max(amounts, default=0) or 1)

        return max((r.amount / largest(r.resource) for r in entry.workload.requests), default=0)

    def _worth(self, entry: Entry) -> float:
        """Larger replicas go in first, since smaller ones fit the gaps elsewhere."""
        return 1 + self._size(entry) / 16

    def _counts(self, entries: Sequence[Entry], *, weighed: bool = False) -> list[float]:
        """The replicas placed, by priority from the highest."""
        placed: dict[int, float] = defaultdict(float)
        for entry in entries:
            worth = self._worth(entry) if weighed else 1
            placed[entry.workload.priority] += entry.placed.total * worth
        return [round(placed[priority], 6) for priority in sorted(placed, reverse=True)]

    def _score(self, involved: Sequence[Entry], wishful: bool) -> list[float]:
        if wishful:
            cost = soft_cost(self._state)
            untidy = untidiness(self._state, self._strategy) if self._is_small else 0
            return [*self._counts(involved), -cost, -untidy]
        return [*self._counts(involved), *self._counts(involved, weighed=True)]

    def _is_overbooked(self, placing: Placing) -> bool:
        """The solver works in floats, and may be a few bytes out."""
        free = self._state.capacity.free
        return any(
            count and free(request.resource)[node] < 0
            for entry, counts in placing.items()
            for request in entry.workload.requests
            for node, count in counts.items()
        )

    def _is_modelled_exactly(self) -> bool:
        """Whether the end state of every plan that could be better is among the solutions."""
        highest = max((entry.workload.priority for entry in self._entries), default=0)
        for entry in self._ceilings:
            if entry.per_node:
                # The solver leaves it where it is, which a plan that costs it nothing would too.
                is_aloof = not entry.claims and not entry.groups and not waits_its_turn(entry)
                if (
                    not is_aloof
                    or entry.workload.priority < highest
                    or unplaced(self._state, entry)
                ):
                    return False
            elif depends_on_order(entry):
                return False
        return True
