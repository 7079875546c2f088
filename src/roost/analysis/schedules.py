"""Plans jobs on schedules apart, where their runs can't overlap."""

from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from roost.model import Mode, PlanResult, Problem
from roost.model.results import NodesUsed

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
    if len(moments) < 2:
        return plan(problem, 1)

    def at(busy: Collection[str]) -> Problem:
        workloads = (
            replace(each, replicas=sum(each.running.values()))
            if each.name in timed and each.name not in busy
            else each
            for each in problem.workloads
        )
        return replace(problem, workloads=tuple(workloads))

    def as_one(found: PlanResult) -> PlanResult:
        """Jobs that take turns may need fewer nodes than this plan's bound says."""
        if found.nodes_used is None:
            return found
        tried = (plan(at(busy), 0) for busy in moments[:_MOST_PLANS] if has_time())
        return _counted(problem, found, tried)

    is_too_many = len(moments) > _MOST_PLANS
    together = plan(problem, 1 if is_too_many else 0.5)
    if is_too_many or not any(outcome.unplaced for outcome in together.outcomes):
        return as_one(together)
    plans = []
    for done, busy in enumerate(moments):
        if not has_time():
            unproven = (replace(each, proven=not each.unplaced) for each in together.outcomes)
            return as_one(replace(together, outcomes=tuple(unproven), timed_out=True))
        plans.append((busy, plan(at(busy), 1 / (len(moments) - done))))
    _, worst = max(plans, key=lambda each: _left_out(each[1], timed.keys()))
    outcomes = list(worst.outcomes)
    for index, outcome in enumerate(outcomes):
        own = [found for busy, found in plans if outcome.name in busy]
        if own:
            outcomes[index] = max((each.outcomes[index] for each in own), key=lambda o: o.unplaced)
    timed_out = any(found.timed_out for _, found in plans)
    merged = replace(worst, outcomes=tuple(outcomes), timed_out=timed_out)
    return _counted(problem, merged, (found for _, found in plans)) if merged.nodes_used else merged


def _counted(problem: Problem, found: PlanResult, moments: Iterable[PlanResult]) -> PlanResult:
    """A node is in use if it is at any moment, and each moment's bound holds for the week."""
    occupying = {each.name for each in problem.workloads if each.mode is Mode.REPLICATED}
    used = {node for each in found.outcomes if each.name in occupying for node in each.nodes}
    bound = max((each.nodes_used.bound for each in moments if each.nodes_used), default=1)
    return replace(found, nodes_used=NodesUsed(len(used), min(bound, len(used))))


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
