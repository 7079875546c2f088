"""Keeps a plan from starting a part of a gang."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from roost.model import Outcome, PlanResult, Problem, RuleReason
from roost.model.admission import Quorum
from roost.model.results import running_after

_MOST_LATE_PLANS = 2  # Past the time limit, before all gangs that are not whole go at once.


def with_whole_gangs(problem: Problem, plan: Callable[[Problem], PlanResult]) -> PlanResult:
    """Plans again without the gangs that fall short, the last of the lowest priority first."""
    found = plan(problem)
    if not any(workload.quorum for workload in problem.workloads):
        return found
    workloads, held = list(problem.workloads), running_after(problem, PlanResult(outcomes=()))
    withdrawn: Counter[str] = Counter()
    conflicts: dict[str, tuple[RuleReason, ...]] = {}
    late_plans = 0
    while short := _short(problem, found):
        late_plans += found.timed_out
        outcomes = {outcome.name: outcome for outcome in found.outcomes}
        # Half at a time, since the room of some may make the others whole.
        last = dict(list(short.items())[len(short) // 2 :])
        if late_plans > _MOST_LATE_PLANS:  # Or each might take the room in turn, a plan apiece.
            last = _short(problem, found, or_get_none=True)
        for index, workload in enumerate(workloads):
            if (quorum := workload.quorum) is not None and quorum in last:
                kept = min(workload.replicas, held[index].total())
                if kept == workload.replicas and withdrawn[workload.name]:
                    continue
                withdrawn[workload.name] += workload.replicas - kept
                workloads[index] = replace(workload, replicas=kept)
                why = f"its group starts only if {quorum.size:,} fit, and {last[quorum]:,} do"
                own = outcomes[workload.name].conflict
                conflicts[workload.name] = (RuleReason(quorum.origin, why), *own)
        found = plan(replace(problem, workloads=tuple(workloads)))

    def restored(outcome: Outcome) -> Outcome:
        if not (count := withdrawn[outcome.name]):
            return outcome
        wanted, unplaced = outcome.wanted + count, outcome.unplaced + count
        conflict = conflicts[outcome.name]
        return replace(outcome, wanted=wanted, unplaced=unplaced, conflict=conflict, proven=False)

    timed_out = found.timed_out or late_plans > 0
    return replace(found, outcomes=tuple(map(restored, found.outcomes)), timed_out=timed_out)


def _short(problem: Problem, found: PlanResult, *, or_get_none: bool = False) -> dict[Quorum, int]:
    """The gangs that get replicas but too few, from the highest priority down."""
    growing = {problem.workloads[step.workload].quorum for step in found.additions}
    counts: Counter[Quorum] = Counter()
    members = zip(problem.workloads, running_after(problem, found), strict=True)
    for workload, placed in sorted(members, key=lambda member: -member[0].priority):
        if (
            workload.quorum
            and (or_get_none or workload.quorum in growing)
            and not workload.terminating
        ):
            counts[workload.quorum] += placed.total()
    return {quorum: count for quorum, count in counts.items() if count < quorum.size}
