"""Plans jobs on schedules apart, where their runs can't overlap."""

from collections.abc import Callable, Collection

from msgspec.structs import replace

from roost.model import PlanResult, Problem

_MOST_PLANS = 24


def by_time_of_week(problem: Problem, plan: Callable[[Problem], PlanResult]) -> PlanResult:
    """The plan of the worst moment, in which each job has the outcome of its own worst moment."""
    together = plan(problem)
    timed = {w.name: w.busy_minutes for w in problem.workloads if w.busy_minutes}
    if len(timed) < 2 or not any(outcome.unplaced for outcome in together.outcomes):
        return together
    moments = _busiest(timed)
    if not 1 < len(moments) <= _MOST_PLANS:
        return together
    plans = []
    for busy in moments:
        idle = timed.keys() - busy
        workloads = (
            replace(each, replicas=sum(each.running.values())) if each.name in idle else each
            for each in problem.workloads
        )
        plans.append((busy, plan(replace(problem, workloads=tuple(workloads)))))
    _, worst = max(plans, key=lambda each: _left_out(each[1], timed.keys()))
    outcomes = list(worst.outcomes)
    for index, outcome in enumerate(outcomes):
        own = [found for busy, found in plans if outcome.name in busy]
        if own:
            outcomes[index] = max((each.outcomes[index] for each in own), key=lambda o: o.unplaced)
    return replace(worst, outcomes=tuple(outcomes))


def _left_out(found: PlanResult, timed: Collection[str]) -> int:
    return sum(each.unplaced for each in found.outcomes if each.name not in timed)


def _busiest(timed: dict[str, int]) -> list[frozenset[str]]:
    """The sets of jobs that may run at once, but for those within a larger one."""
    starts = 1
    for minutes in timed.values():
        starts |= minutes & ~(minutes << 1)
    bits = (1 << n for n, digit in enumerate(reversed(f"{starts:b}")) if digit == "1")
    sets = dict.fromkeys(frozenset(name for name in timed if timed[name] & bit) for bit in bits)
    return [each for each in sets if not any(each < other for other in sets)]
