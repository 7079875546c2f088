"""Local search: moves a plan's new replicas about, by swaps or by the solver on a few nodes."""

import time
from collections.abc import Callable, Collection, Sequence
from random import Random

import numpy as np

from roost.engine.demand import lacking, unplaced, waits_its_turn
from roost.engine.program import has_solver
from roost.engine.rules import admitting, order_dependent_checks
from roost.engine.search.best import BestPlan
from roost.engine.search.draft import Draft, may_end_broken, may_have_no_order
from roost.engine.search.greedy import GreedyPass
from roost.engine.search.lp import share_out
from roost.engine.search.mip import Mip
from roost.engine.search.neighbourhoods import part_around, part_with_room, unmet_soft_rules
from roost.engine.state.workloads import CompiledWorkload

# Effort is rationed by size and not by the clock, so that the same input gives the same plan.
_SMALL = 600  # Workloads times nodes, up to which the solver gets the whole problem.
_MEDIUM = 50_000  # The same, up to which it gets parts for the sake of soft rules.
_TINY = 200  # Replicas times nodes, up to which it is asked for the strategy's sake alone.
_PART_SIZES = (4, 6, 8, 12, 16)
_FAILURES_FOR_EACH_SIZE = 12
_FAILURES_FOR_SOFT_RULES = 6
_MOST_NEWCOMERS = 12
_MOST_SWAPS_TRIED = 200


def place_more(best: BestPlan) -> None:
    """In a small problem it sees to the other objectives too."""
    falls_short = best.unproven() or (_is_small(best) and best.with_unmet_rules())
    if falls_short or (time.monotonic() < best.deadline and _may_have_a_better_shape(best)):
        _attempt(best, _LocalSearch.place_more)


def meet_soft_rules(best: BestPlan) -> None:
    is_medium = len(best.state.entries) * best.state.table.size <= _MEDIUM and not _is_small(best)
    if is_medium and has_solver() and best.with_unmet_rules():
        _attempt(best, _LocalSearch.meet_soft_rules)


def _attempt(best: BestPlan, work: Callable[["_LocalSearch"], None]) -> None:
    state = best.state
    with best.attempt():
        with state.listening() as bookings:
            search = _LocalSearch(best, Draft(state, bookings, best.additions))
            work(search)
            steps = search.draft.in_order() if search.has_gained else None
        if steps is not None:  # The changes may have made room for what the search leaves alone.
            best.additions = steps + GreedyPass(state, best.strategy).run(best.order)
        reached = best.scorer.score().left_out
    # Another plan might scale down on other nodes, which the solver was not asked about.
    is_kept = (steps is not None or not search.has_gained) and not best.removals
    best.is_most |= search.is_most and is_kept and best.scorer.score().left_out <= reached


def _movable(best: BestPlan) -> list[CompiledWorkload]:
    return [entry for entry in best.growing if not entry.per_node]


def _is_small(best: BestPlan) -> bool:
    size = len(entries := _movable(best)) * best.state.table.size
    return size <= _SMALL and sum(e.workload.replicas for e in entries) <= _SMALL and has_solver()


def _may_have_a_better_shape(best: BestPlan) -> bool:
    state, entries = best.state, _movable(best)
    if not 0 < sum(entry.workload.replicas for entry in entries) * state.table.size <= _TINY:
        return False
    if best.scorer.packs:
        return best.scorer.score().shape > 1 and has_solver()
    counts = (entry.namesakes.per_node()[state.open_to(entry.workload)] for entry in entries)
    return any(len(each) and each.max() > each.min() + 1 for each in counts) and has_solver()


class _LocalSearch:
    def __init__(self, best: BestPlan, draft: Draft) -> None:
        self.draft, self._best, self._state = draft, best, best.state
        self._entries, self._is_small, self._random = _movable(best), _is_small(best), Random(0)
        self.has_gained = self.is_most = self._is_exhausted = False

    def place_more(self) -> None:
        if self._is_small and self._best.has_time():
            self._solve(range(self._state.table.size), self._entries, with_soft_rules=True)
        if self._is_exhausted:
            return
        if has_solver() and self._hopeful() and self._best.has_time():
            self._share_out()
        self._swap()
        if has_solver():
            self._climb()

    def meet_soft_rules(self) -> None:
        failures = 0
        while failures < _FAILURES_FOR_SOFT_RULES and (unmet := unmet_soft_rules(self.draft)):
            if not self._best.has_time():
                return
            nodes = part_around(unmet, self.draft, self._random)
            failures = 0 if self._solve(nodes, (), with_soft_rules=True) else failures + 1

    def _hopeful(self) -> list[CompiledWorkload]:
        """Those that lack replicas which no bound keeps out, highest priority first."""
        short = (e for e in self._entries if lacking(e) and e.placed.total < self._best.bounds[e])
        return sorted(short, key=lambda entry: -entry.workload.priority)

    def _share_out(self) -> None:
        """Starts afresh from a linear programme, if that leaves out less.

        More replicas but far smaller ones is a better start too, since those fit gaps.
        """

        def left_out() -> tuple[int, float]:
            counts = {entry: lacking(entry) for entry in self._entries}
            return sum(counts.values()), sum(n * self._size(e) for e, n in counts.items() if n)

        count, size = left_out()
        with self._state.trial() as trial:
            if share_out(self.draft, self._entries, self._best.deadline):
                new_count, new_size = left_out()
                if new_count < count or new_size < size / 2:
                    self.has_gained = True
                    trial.keep()

    def _swap(self) -> None:
        """Lets replicas in by moving one other out of the way of each. It needs no solver."""
        misses = 0
        for entry in self._hopeful():
            while lacking(entry) and self._best.has_time() and self._swap_in(entry):
                self.has_gained, misses = True, 0
            if (misses := misses + 1) > _FAILURES_FOR_EACH_SIZE:
                return

    def _swap_in(self, entry: CompiledWorkload) -> bool:
        state, capacity, tries = self._state, self._state.capacity, 0
        if may_have_no_order(state, entry):
            return False
        nodes = state.open_to(entry.workload).nonzero()[0]
        for node in nodes[np.argsort(capacity.load[nodes], kind="stable")].tolist():
            for other in self.draft.movable_on([node]):
                fits = capacity.fits_on(entry.workload.requests, node, other.workload.requests)
                if other is entry or not fits or may_have_no_order(state, other):
                    continue
                if (tries := tries + 1) > _MOST_SWAPS_TRIED:
                    return False
                if self._try_swap(entry, other, node):
                    return True
        return False

    def _try_swap(self, coming: CompiledWorkload, leaving: CompiledWorkload, node: int) -> bool:
        state = self._state
        with state.trial() as trial:
            state.add(leaving, node, -1)
            if not admitting(state, coming)[node]:
                return False
            state.add(coming, node)
            homes = admitting(state, leaving)
            for check in order_dependent_checks(state, leaving):  # Its counts stay as they were.
                for domains in check.divisions:
                    homes &= domains.of == domains.of[node]
            if homes.any():
                state.add(leaving, int(np.argmax(np.where(homes, state.capacity.load, -1))))
                trial.keep()
            return bool(homes.any())

    def _climb(self) -> None:
        sizes, failures = [size for size in _PART_SIZES if size < self._state.table.size], 0
        while failures < len(sizes) * _FAILURES_FOR_EACH_SIZE:
            hopeful = self._hopeful()
            if not hopeful or not self._best.has_time():
                return
            top = [e for e in hopeful if e.workload.priority == hopeful[0].workload.priority]
            newcomers = self._random.sample(top, min(len(top), _MOST_NEWCOMERS))
            size = sizes[failures // _FAILURES_FOR_EACH_SIZE]
            nodes = part_with_room(self._state, newcomers[0], size, self._random)
            failures = 0 if self._solve(nodes, newcomers, with_soft_rules=False) else failures + 1

    def _solve(
        self,
        nodes: Sequence[int],
        newcomers: Collection[CompiledWorkload],
        *,
        with_soft_rules: bool,
    ) -> bool:
        """Places afresh all that the plan put on these nodes. Says whether that gained."""
        state, best, is_whole = self._state, self._best, with_soft_rules and self._is_small
        old = self.draft.movable_on(nodes)
        involved = list(dict.fromkeys([*old, *newcomers]))
        before = self._rank(involved, with_soft_rules)
        with state.trial() as trial:
            state.add_all(old, -1)
            wanted = {e: lacking(e) if e in newcomers else sum(old[e].values()) for e in involved}
            model = Mip(state, wanted, nodes, with_soft_rules=with_soft_rules)
            counts = model.most_placed(
                *((lambda _: 1, 0.5) if with_soft_rules else (self._worth, 1e-3))
            )
            others = model.cost_and_shape(best.strategy) if with_soft_rules else ()
            new, is_most = model.solve(counts, others, old, best.deadline, is_whole=is_whole)
            best.has_time()
            state.add_all(new)
            after = self._rank(involved, with_soft_rules)
            needs_order = any(may_have_no_order(state, entry) for entry in involved)
            is_better = (
                after < before
                # The solver works in floats, and may be a few bytes out.
                and not state.overbooks(new)
                and (not needs_order or self.draft.in_order() is not None)
            )
            if is_whole and is_most:
                self._is_exhausted = is_better or after[0] == before[0]
                self.is_most = self._is_exhausted and self._is_modelled_exactly()
            if is_better:
                self.has_gained = True
                trial.keep()
        return is_better

    def _rank(
        self, involved: Sequence[CompiledWorkload], with_soft_rules: bool
    ) -> tuple[list[int], list[float]]:
        """The score, as far as the solver aims at it. Per-node workloads are placed afterwards."""
        score = self._best.scorer.score()
        left_out = [level.replicas for level in score.left_out]
        if with_soft_rules:
            return left_out, [score.soft, score.shape * self._is_small]
        worth = dict.fromkeys(self._best.scorer.priorities, 0.0)
        for entry in involved:
            worth[entry.workload.priority] -= entry.placed.total * self._worth(entry)
        return left_out, [round(each, 6) for each in worth.values()]

    def _size(self, entry: CompiledWorkload) -> float:
        return max(self._state.capacity.shares(entry.workload.requests), default=0)

    def _worth(self, entry: CompiledWorkload) -> float:
        """Larger replicas go in first, since smaller ones fit the gaps elsewhere."""
        return 1 + self._size(entry) / 16

    def _is_modelled_exactly(self) -> bool:
        """Whether the end state of every plan that could be better is among the solutions."""
        highest = max((entry.workload.priority for entry in self._entries), default=0)
        # The solver leaves these where they are, which a plan that costs them nothing would too.
        return not any(may_end_broken(self._state, entry) for entry in self._entries) and all(
            not (entry.peer_rules or entry.groups or waits_its_turn(entry))
            and entry.workload.priority >= highest
            and not unplaced(self._state, entry)
            for entry in self._best.growing
            if entry.per_node
        )
