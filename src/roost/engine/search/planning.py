"""From a problem to a plan: a greedy pass, and then each improver in turn."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from roost.engine.explanations.results import outcomes
from roost.engine.search.best import BestPlan
from roost.engine.search.evictions import Evictions
from roost.engine.search.exhaustive import try_every_plan
from roost.engine.search.fewest_nodes import fewest_for_plan, nodes_in_use
from roost.engine.search.greedy import GreedyPass, batches
from roost.engine.search.improve import free_nodes, meet_soft_rules, place_more, unstack
from roost.engine.search.quorums import with_whole_gangs
from roost.engine.search.retry import try_fewer_nodes, try_other_orders
from roost.engine.search.scale_down import scale_down
from roost.engine.search.small import solve_whole
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import PlanResult, Problem, Step, Strategy
from roost.model.results import NodesUsed

Progress = Callable[[int, int], None] | None

LIVE_EFFORT = 0.1  # For those who plan again and again.
_LEAST_SECONDS_FOR_EVICTIONS = 1  # They are part of what will happen, and no improvement.
# Each sees for itself whether it might gain, and what it books stays only if the score does.
IMPROVERS = (
    try_other_orders,
    place_more,
    try_fewer_nodes,
    meet_soft_rules,
    free_nodes,
    unstack,
    solve_whole,
)


class FillResult(NamedTuple):
    removals: list[Step]
    additions: list[Step]
    unproven: set[CompiledWorkload]
    """Those of which some plan might place more."""
    content: set[CompiledWorkload]
    """Those that are known to miss no soft rule."""
    timed_out: bool


def find_plan(
    problem: Problem, strategy: Strategy, deadline: float, progress: Progress
) -> PlanResult:
    return with_whole_gangs(problem, lambda each: _plan(each, strategy, deadline, progress))


def _plan(problem: Problem, strategy: Strategy, deadline: float, progress: Progress) -> PlanResult:
    state = State(problem)
    found = fill(state, strategy, deadline, progress)
    growing = {state.entries[step.workload] for step in found.additions}
    evictions = Evictions(state, growing, problem.budgets)
    evictions.make(max(deadline, time.monotonic() + _LEAST_SECONDS_FOR_EVICTIONS))
    if evictions.made:
        found = _after_evictions(state, strategy, found, evictions)
    results = outcomes(state, found.unproven, found.content)
    used = None
    if strategy is Strategy.PACK:
        used = NodesUsed(
            nodes_in_use(state), fewest_for_plan(state, found.removals, found.additions)
        )
    state.dissolve()  # Commands pause the collector, and the verifier needs as much again.
    return PlanResult(
        outcomes=results,
        removals=tuple(found.removals),
        additions=tuple(found.additions),
        evictions=tuple(evictions.made),
        timed_out=found.timed_out or evictions.timed_out,
        nodes_used=used,
    )


def _after_evictions(
    state: State, strategy: Strategy, found: FillResult, evictions: Evictions
) -> FillResult:
    """The victims' owners make new replicas, which may find room elsewhere. A gang's wait."""
    again = GreedyPass(state, strategy).run([b for b in batches(state) if not b.workload.quorum])
    touched = {
        state.entries[i] for each in evictions.made for i in (each.workload, each.beneficiary)
    }
    return FillResult(
        [*found.removals, *(Step(each.workload, [each.node]) for each in evictions.made)],
        [*found.additions, *evictions.additions, *again],
        found.unproven | touched,
        set(),
        found.timed_out,
    )


def fill(
    state: State,
    strategy: Strategy,
    deadline: float,
    progress: Progress = None,
    *,
    effort: float = 1,
) -> FillResult:
    """Removes surplus replicas and places missing ones, and leaves that booked in the state."""
    removals, order = scale_down(state, strategy), batches(state)
    additions = GreedyPass(state, strategy).run(order, progress)
    with state.listening() as bookings:
        best = BestPlan(state, bookings, strategy, deadline, effort, removals, order, additions)
        _improve(best)
        _scale_down_elsewhere(best)
        try_every_plan(best)
        content = best.scorer.checks.keys() - {check.entry for check in best.scorer.missed}
        return FillResult(best.removals, best.additions, best.unproven(), content, best.timed_out)


def _improve(best: BestPlan) -> None:
    for improver in IMPROVERS:
        if not best.timed_out:
            improver(best)


def _scale_down_elsewhere(best: BestPlan) -> None:
    """Starts again, freeing room on the nodes that might let in what is left out."""
    state = best.state
    if not best.removals or best.timed_out or not (short := best.unproven()):
        return
    wanted = np.any([state.open_to(entry.workload) for entry in short], axis=0)
    with best.attempt():
        best.take_back_additions()
        state.apply(best.removals)
        best.removals, best.order = scale_down(state, best.strategy, wanted), best.batches
        best.additions = GreedyPass(state, best.strategy).run(best.order)
        _improve(best)
