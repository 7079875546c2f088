"""Every state that any plan can reach, to check claims that nothing better exists."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, product

from roost.model import PlanResult, Problem
from tests.engine.naive import Naive, State, without


def end_states(naive: Naive) -> Iterator[State]:
    """After any choice of removals, and admitted additions in any order until none is left."""
    pending = [
        tuple(sorted(without(naive.start, chain(*choice))))
        for choice in product(*map(naive.ways_to_shrink, naive.staying))
    ]
    seen = set(pending)
    while pending:
        state = list(pending.pop())
        successors = {tuple(sorted([*state, replica])) for replica in naive.options(state)}
        if not successors and not naive.skew_grew(state):
            yield state
        pending += successors - seen
        seen |= successors


def wrongly_proven(problem: Problem, plan: PlanResult) -> set[str]:
    """The names marked `proven` that could have more, at no cost to equal or higher priority."""
    naive = Naive(problem)
    workloads = problem.workloads
    planned = Counter(w for w, _ in naive.end_of(plan))
    claims = {
        outcome.name: [w for w in naive.staying if workloads[w].name == outcome.name]
        for outcome in plan.outcomes
        if outcome.proven and outcome.unplaced
    }
    wrong = set()
    for state in end_states(naive) if claims else ():
        placed = Counter(w for w, _ in state)
        losers = [workloads[w].priority for w in planned - placed]
        for name, group in claims.items():
            priority = min(workloads[w].priority for w in group)
            gain = sum(placed[w] - planned[w] for w in group)
            if gain > 0 and all(other < priority for other in losers):
                wrong.add(name)
    return wrong
