"""Autoscaled workloads that can't reach their maximum."""

from collections import Counter

from msgspec.structs import replace

from roost.analysis.check.deadline import CheckDeadline
from roost.analysis.check.unplaceable import in_words
from roost.engine.explanations import reasons
from roost.engine.search.greedy import Batch, GreedyPass
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.model import PlanResult, Preempts, Problem, Strategy
from roost.model.admission import Quota
from roost.model.findings import BEYOND_CAPACITY, CheckResult


def headroom_findings(
    problem: Problem, plan: PlanResult, autoscaler: str | None, deadline: CheckDeadline
) -> list[CheckResult]:
    """Each grows alone, from the plan's end. With a node `autoscaler`, only quotas are limits."""
    present = {each.name: each.wanted for each in plan.outcomes if each.given and not each.unplaced}
    growing = {
        w.name: replace(w, running={}, replicas=w.autoscaling.most - present[w.name])
        for w in reversed(problem.workloads)
        if w.autoscaling and w.given and 0 < present.get(w.name, 0) < w.autoscaling.most
    }
    if not growing:
        return []
    state = State.after(replace(problem, workloads=(*problem.workloads, *growing.values())), plan)
    used: Counter[Quota] = Counter()
    for entry in state.entries:
        for charge in entry.workload.charges:
            used[charge.quota] += charge.amount * entry.placed.total
    found = []

    def grow(entry: CompiledWorkload) -> None:
        workload, limits = entry.workload, entry.workload.autoscaling
        assert limits is not None
        more, obstacles, fix = workload.replicas, "", ""
        with state.trial():
            if workload.preempts is not Preempts.NEVER:
                state.lift(e for e in state.entries if e.workload.priority < workload.priority)
            GreedyPass(state, Strategy.SPREAD, with_soft_rules=False).run([Batch(entry)])
            if entry.placed.total < more and not autoscaler:
                more, fix = entry.placed.total, "add room, or relax a rule named here"
                obstacles = in_words(reasons.conflict(state, entry))
        for charge in workload.charges:
            quota = charge.quota
            if (room := max(quota.limit - used[quota], 0) // charge.amount) < more:
                more, obstacles, fix = room, f"In the way: `{quota.origin.text}`", quota.fix
        if more < workload.replicas:
            fit = present[workload.name] + more
            why = f"{fit:,} of its {limits.most:,} replicas fit. {obstacles}"
            fix = f"lower the maximum to {fit:,}; or {fix}"
            name = workload.name
            found.append(CheckResult(BEYOND_CAPACITY, "warning", name, limits.origin, why, fix))

    entries = [(e.workload.name, e) for e in reversed(state.entries[len(problem.workloads) :])]
    deadline.try_each(entries, grow, "autoscaled workloads at their maximum", "warning")
    return found
