"""From a problem to a plan: compile, construct, and repair what fell short."""

import time
from collections import Counter
from collections.abc import Callable
from functools import reduce
from itertools import chain
from operator import or_
from typing import NamedTuple

from roost.engine.arrays import Bools
from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.engine.construct.batches import batches
from roost.engine.construct.construction import Construction
from roost.engine.construct.passes import Pass, restore_wishes, try_again
from roost.engine.construct.scale_down import scale_down
from roost.engine.demand import most_that_fit, unplaced
from roost.engine.explanations.outcomes import outcomes
from roost.engine.repair import exhaust, is_worth_tidying, repair
from roost.model import Plan, Problem, Step, Strategy


def plan(
    problem: Problem,
    strategy: Strategy = Strategy.SPREAD,
    progress: Callable[[int, int], None] | None = None,
    time_limit: float = 10,
) -> Plan:
    """The first pass always runs to its end; `time_limit` bounds the search for a better one."""
    state = State(problem)
    found = fill(state, strategy, time.monotonic() + time_limit, progress)
    results = outcomes(state, found.unproven, found.content)
    state.dissolve()  # Commands pause the collector, and the verifier needs as much again.
    return Plan(
        outcomes=results,
        removals=tuple(found.removals),
        additions=tuple(found.additions),
        timed_out=found.timed_out,
    )


class Filling(NamedTuple):
    removals: list[Step]
    additions: list[Step]
    unproven: set[Entry]
    content: set[Entry]
    timed_out: bool


def fill(
    state: State,
    strategy: Strategy,
    deadline: float,
    progress: Callable[[int, int], None] | None = None,
) -> Filling:
    """Removes surplus replicas and places missing ones, and leaves that booked in the state."""
    found = _with_best_removals(state, strategy, deadline, progress)
    if found.timed_out or time.monotonic() >= deadline:
        return found
    best = exhaust(
        state, strategy, found.removals, found.additions, deadline, is_most=not found.unproven
    )
    if best.additions is found.additions:
        unproven = set() if best.is_most else found.unproven
        return found._replace(unproven=unproven, timed_out=best.timed_out)
    unproven = set() if best.is_most else _below_their_bounds(state, best.removals, best.additions)
    return Filling(best.removals, best.additions, unproven, set(), best.timed_out)


def _below_their_bounds(state: State, removals: list[Step], additions: list[Step]) -> set[Entry]:
    short = [entry for entry in chain(*state.by_name.values()) if unplaced(state, entry)]
    placed = {entry: entry.placed.total for entry in short}
    state.apply(additions, -1)
    bounds = _bounds(state, removals, short)
    below = {entry for entry in short if placed[entry] - entry.placed.total < bounds[entry]}
    state.apply(additions)
    return below


def _with_best_removals(
    state: State, strategy: Strategy, deadline: float, progress: Callable[[int, int], None] | None
) -> Filling:
    found = _attempt(state, strategy, progress, deadline)
    if not found.unproven or not found.removals or found.timed_out:
        return found
    # More room on these nodes might let in what is left out.
    coveted = reduce(or_, [state.open_to(entry.workload) for entry in found.unproven])
    left_out = _left_out(state)
    _book(state, found, -1)
    other = _attempt(state, strategy, None, deadline, coveted)
    if _left_out(state) < left_out:
        return other
    _book(state, other, -1)
    _book(state, found, 1)
    return found


def _book(state: State, found: Filling, sign: int) -> None:
    fewer, more = found.removals, found.additions
    state.apply(more if sign > 0 else fewer)
    state.apply(fewer if sign > 0 else more, -1)


def _left_out(state: State) -> list[int]:
    """By priority, highest first."""
    counts: Counter[int] = Counter()
    for entry in chain.from_iterable(state.by_name.values()):
        counts[entry.workload.priority] += unplaced(state, entry)
    return [counts[priority] for priority in sorted(counts, reverse=True)]


def _attempt(
    state: State,
    strategy: Strategy,
    progress: Callable[[int, int], None] | None,
    deadline: float,
    coveted: Bools | None = None,
) -> Filling:
    removals = scale_down(state, strategy, coveted)
    order = batches(state)
    best = Pass(state, order, Construction(state, strategy).run(order, progress))
    bounds: dict[Entry, int] = {}
    timed_out = False
    if best.left_out or best.dissatisfied:
        state.apply(best.steps, -1)
        bounds = _bounds(state, removals, [entry for batch in order for entry in batch.entries])
        best, timed_out = try_again(state, strategy, best, bounds, deadline)
        state.apply(best.steps)
        if best.dissatisfied and best.order is not order:
            best = restore_wishes(state, strategy, best)
    is_most = False
    entries = [entry for batch in order for entry in batch.entries]
    falls_short = bool(best.unproven(bounds) or best.dissatisfied) and not timed_out
    if falls_short or (time.monotonic() < deadline and is_worth_tidying(state, strategy, entries)):
        bounds = bounds or {entry: best.added[entry] for entry in entries}
        best, is_most, timed_out = _repaired(state, strategy, best, bounds, deadline)
    if best.dissatisfied and not timed_out:
        best, _, timed_out = _repaired(state, strategy, best, bounds, deadline, for_wishes=True)
    # Another plan might scale down on other nodes, which the solver was not asked about.
    unproven = set() if is_most and not removals else best.unproven(bounds)
    return Filling(removals, best.steps, unproven, best.content, timed_out)


def _repaired(
    state: State,
    strategy: Strategy,
    found: Pass,
    bounds: dict[Entry, int],
    deadline: float,
    *,
    for_wishes: bool = False,
) -> tuple[Pass, bool, bool]:
    """The better pass, whether none places more, and whether time ran out."""
    steps, is_most, timed_out = repair(
        state, strategy, found.steps, bounds, deadline, for_wishes=for_wishes
    )
    if steps is found.steps:
        return found, is_most, timed_out
    # The changes may have made room for what the repair leaves alone.
    result = Pass(state, found.order, steps + Construction(state, strategy).run(found.order))
    if result.score >= found.score:
        return result, is_most, timed_out
    state.apply(result.steps, -1)
    state.apply(found.steps)
    return found, is_most and result.score[:-1] == found.score[:-1], timed_out


def _bounds(state: State, removals: list[Step], entries: list[Entry]) -> dict[Entry, int]:
    # Another plan might scale down on other nodes, so none of those replicas may stand in the way.
    with state.without(state.entries[step.workload] for step in removals):
        return {entry: most_that_fit(state, entry) for entry in entries}
