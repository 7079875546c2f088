"""Has the solver place a small problem whole, which may prove that no plan places more."""

import time

from roost.engine.demand import lacking, unplaced, waits_its_turn
from roost.engine.program import has_solver
from roost.engine.search.best import BestPlan
from roost.engine.search.draft import Draft, may_end_broken
from roost.engine.search.greedy import GreedyPass
from roost.engine.search.mip import Mip
from roost.engine.state.workloads import CompiledWorkload

_SMALL = 600  # Workloads times nodes, and replicas.
_TINY = 200  # Replicas times nodes, up to which it is asked for the strategy's sake alone.


def solve_whole(best: BestPlan) -> None:
    state, entries = best.state, [entry for entry in best.growing if not entry.per_node]
    replicas = sum(entry.workload.replicas for entry in entries)
    if not entries or max(len(entries) * state.table.size, replicas) > _SMALL or not has_solver():
        return
    if best.unproven() or best.with_unmet_rules():
        is_wanted = best.has_time()
    else:
        is_tiny = replicas * state.table.size <= _TINY and time.monotonic() < best.deadline
        is_wanted = is_tiny and _may_have_a_better_shape(best, entries)
    if not is_wanted:
        return
    with best.attempt():
        with state.listening() as bookings:
            draft = Draft(state, bookings, best.additions)
            old = draft.movable_on(range(state.table.size))
            state.add_all(old, -1)
            wanted = {entry: lacking(entry) for entry in entries}
            model = Mip(state, wanted)
            new, is_most = model.solve(best.strategy, old, best.deadline)
            best.has_time()
            state.add_all(new)
            reached = _left_out(best)
            # The solver works in floats, and may be a few bytes out.
            steps = None if state.overbooks(new) else draft.in_order()
        if steps is not None:
            best.additions = steps + GreedyPass(state, best.strategy).run(best.order)
    # Another plan might scale down on other nodes, which the solver was not asked about.
    is_exact = is_most and not best.removals and _is_modelled_exactly(best, entries)
    best.is_most |= is_exact and _left_out(best) <= reached


def _left_out(best: BestPlan) -> list[int]:
    return [level.replicas for level in best.scorer.score().left_out]


def _may_have_a_better_shape(best: BestPlan, entries: list[CompiledWorkload]) -> bool:
    if best.scorer.packs:
        return best.scorer.score().shape > best.fewest_nodes()
    counts = (e.namesakes.per_node()[best.state.open_to(e.workload)] for e in entries)
    return any(len(each) and each.max() > each.min() + 1 for each in counts)


def _is_modelled_exactly(best: BestPlan, entries: list[CompiledWorkload]) -> bool:
    """Whether the end state of every plan that could be better is among the solutions."""
    highest = max(entry.workload.priority for entry in entries)
    # The solver leaves these where they are, which a plan that costs them nothing would too.
    return not any(may_end_broken(best.state, entry) for entry in entries) and all(
        not (entry.peer_rules or entry.groups or waits_its_turn(entry))
        and entry.workload.priority >= highest
        and not unplaced(best.state, entry)
        for entry in best.growing
        if entry.per_node
    )
