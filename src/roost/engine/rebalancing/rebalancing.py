"""From a problem to the fewest moves that make its placement better."""

import time
from collections.abc import Collection

from msgspec.structs import replace

from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.engine.demand import most_that_fit, unplaced
from roost.engine.explanations.outcomes import outcomes
from roost.engine.rebalancing.ledger import Ledger
from roost.engine.rebalancing.safety import Permits
from roost.engine.rebalancing.search import Search
from roost.engine.rebalancing.steps import Stepper
from roost.model import Problem, Rebalancing, Strategy


def rebalance(
    problem: Problem,
    strategy: Strategy = Strategy.SPREAD,
    *,
    max_moves: int | None = None,
    movable: Collection[str] | None = None,
    closed: Collection[str] = frozenset(),
    barred: Collection[tuple[str, str]] = frozenset(),
    time_limit: float = 10,
    first_gain: bool = False,
) -> Rebalancing:
    """`movable` names the workloads that may move, `closed` the nodes that take no moved replica
    yet, and `barred` pairs of a workload and a node that it may not move to.

    A chain of moves that doesn't fit in `max_moves` is not begun, so `max_moves=1` finds none. A
    caller that makes one move and asks again wants `first_gain`, which stops after the first
    move or whole chain that pays.
    """
    deadline = time.monotonic() + time_limit
    state = State(problem)
    ledger = Ledger(state, strategy)
    permits = Permits(state, movable, closed, barred)
    stepper = Stepper(ledger, permits, strategy, deadline)
    search = Search(stepper, float("inf") if max_moves is None else max_moves)
    search.run(first_gain=first_gain)

    def why_stays(entry: Entry) -> str:
        if why := permits.why_fixed(entry):
            return why
        if stepper.timed_out:
            return "the search ran out of time"
        if search.script.moves == max_moves or (first_gain and search.script.moves):
            return "no more moves are allowed"
        if (permits.targets(entry) & permits.steady).sum() < state.open_to(entry.workload).sum():
            return "no safe move to a node that may take it does better"
        return "no safe move does better"

    entries = set(ledger.terms)
    content = entries - {term.entry for term in ledger.missed if term.weight is not None}
    sound = entries - {term.entry for term in ledger.missed if term.weight is None}
    left_out = [entry for entry in stepper.lacking if unplaced(state, entry)]
    return Rebalancing(
        outcomes=outcomes(state, _unproven(problem, state, left_out), content, sound, why_stays),
        changes=tuple(search.script.changes),
        timed_out=stepper.timed_out,
    )


def _unproven(problem: Problem, state: State, left_out: list[Entry]) -> set[Entry]:
    """Since others may move, only what an empty cluster holds is a bound."""
    if not left_out:
        return set()
    workloads = tuple(replace(workload, running={}) for workload in problem.workloads)
    empty = State(replace(problem, workloads=workloads))
    return {
        entry
        for entry in left_out
        if state.open_to(entry.workload)[entry.placed.nodes()].sum() < len(entry.placed.by_node)
        or entry.placed.total != most_that_fit(empty, empty.entries[entry.index])
    }
