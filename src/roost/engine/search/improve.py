"""Sets the local search to work on a plan: to place more, then on soft rules, then on the shape."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from roost.engine.program import has_solver
from roost.engine.search.best import BestPlan
from roost.engine.search.draft import Draft, may_have_no_order
from roost.engine.search.greedy import GreedyPass
from roost.engine.search.local import LocalSearch
from roost.engine.search.lp import share_out
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Step


def place_more(best: BestPlan) -> None:
    priorities = {entry.workload.priority for entry in best.unproven()}
    for priority in sorted(priorities, reverse=True):
        short = [e for e in best.unproven() if e.workload.priority == priority]
        if short and best.has_time():
            _attempt(best, partial(_place, best, short))


def _place(
    best: BestPlan, short: list[CompiledWorkload], search: LocalSearch, draft: Draft
) -> bool:
    """Those of lower priority make way, and the greedy pass places them again afterwards."""
    priority, added = short[0].workload.priority, draft.added
    best.state.add_all({e: +added[e] for e in added if e.workload.priority < priority}, -1)
    level = [e for e in best.growing if e.workload.priority == priority]
    is_shared = has_solver() and share_out(
        draft, [e for e in level if not e.per_node], best.deadline
    )
    level = [e for e in level if e in short or not e.per_node]
    return search.place([e for e in level if best.bounds[e] > e.placed.total] or short) or is_shared


def meet_soft_rules(best: BestPlan) -> None:
    if best.with_unmet_rules() and best.has_time():
        _attempt(best, lambda search, _: search.meet_soft_rules())


def free_nodes(best: BestPlan) -> None:
    if not best.scorer.packs:
        return
    bound = best.fewest_nodes()
    if best.scorer.score().shape > bound and best.has_time():
        _attempt(best, lambda search, _: search.free_nodes(bound))


def unstack(best: BestPlan) -> None:
    """Under `spread`, where the search has put replicas together for the sake of other gains."""
    if best.scorer.packs or best.additions is best.first or not best.scorer.score().shape:
        return
    nodes = sorted({node for _, node in _counts(best.additions) - _counts(best.first)})
    if nodes and best.has_time():
        _attempt(best, lambda search, _: search.unstack(nodes))


def _attempt(best: BestPlan, work: Callable[[LocalSearch, Draft], bool]) -> None:
    state = best.state

    def has_an_order(moved: Iterable[CompiledWorkload]) -> bool:
        return not any(may_have_no_order(state, e) for e in moved) or draft.in_order() is not None

    with best.attempt():
        with state.listening() as bookings:
            draft = Draft(state, bookings, best.additions)
            search = LocalSearch(
                draft, best.scorer, best.deadline, best.effort, accepts=has_an_order
            )
            has_gained = work(search, draft)
            steps = draft.in_order() if has_gained else None
        if steps is not None:  # The changes may have made room for what the search leaves alone.
            best.additions = steps + GreedyPass(state, best.strategy).run(best.order)
    best.timed_out |= search.timed_out


def _counts(steps: Iterable[Step]) -> Counter[tuple[int, int]]:
    return Counter((step.workload, node) for step in steps for node in step.nodes)
