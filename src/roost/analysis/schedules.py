"""Plans jobs on schedules apart, where their runs can't overlap."""

from collections.abc import Callable, Collection

from msgspec.structs import replace

from roost.model import PlanResult, Problem

_MOST_PLANS = 24


def by_time_of_week(
    problem: Problem, plan: Callable[[Problem, float], PlanResult], has_time: Callable[[], bool]
) -> PlanResult:
    """The plan of the worst moment, in which each job has the outcome of its own worst moment.

    `plan` is told what share of the remaining time it may use. Without time for every moment, all
    jobs are taken to run at once, which errs on the safe side.
    """
    timed = {w.name: w.busy_minutes for w in problem.workloads if w.busy_minutes}
    moments = _busiest(timed) if len(timed) > 1 else []
    if not 1 < len(moments) <= _MOST_PLANS:
        return plan(problem, 1)
    together = plan(problem, 0.5)
    if not any(outcome.unplaced for outcome in together.outcomes):
        return together
    plans = []
    for done, busy in enumerate(moments):
        if not has_time():
            unproven = (replace(each, proven=not each.unplaced) for each in together.outcomes)
            return replace(together, outcomes=tuple(unproven), timed_out=True)
        idle = timed.keys() - busy
        workloads = (
            replace(each, replicas=sum(each.running.values())) if each.name in idle else each
            for each in problem.workloads
        )
        share = 1 / (len(moments) - done)
        plans.append((busy, plan(replace(problem, workloads=tuple(workloads)), share)))
    _, worst = max(plans, key=lambda each: _left_out(each[1], timed.keys()))
    outcomes = list(worst.outcomes)
    for index, outcome in enumerate(outcomes):
        own = [found for busy, found in plans if outcome.name in busy]
        if own:
            outcomes[index] = max((each.outcomes[index] for each in own), key=lambda o: o.unplaced)
    timed_out = any(found.timed_out for _, found in plans)
    return replace(worst, outcomes=tuple(outcomes), timed_out=timed_out)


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
