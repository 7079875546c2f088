"""Disruption budgets that keep a node from ever being drained."""

from collections import defaultdict
from collections.abc import Iterator

from roost.model import Budget, Mode, PlanResult, Problem, WorkloadInfo, keys
from roost.model.findings import DRAIN_BLOCKED, CheckResult
from roost.model.wording import count_of, some_of


def budget_findings(problem: Problem, plan: PlanResult) -> Iterator[CheckResult]:
    wanted = {outcome.name: outcome.wanted for outcome in plan.outcomes}
    by_namespace: dict[object, list[WorkloadInfo]] = defaultdict(list)
    for workload in problem.workloads if problem.budgets else ():
        if not workload.terminating and not workload.is_outdated and wanted[workload.name]:
            by_namespace[workload.attributes.get(keys.NAMESPACE)].append(workload)
    covering: dict[str, list[Budget]] = defaultdict(list)
    for budget in problem.budgets:
        covered = {w.name: w for w in reversed(by_namespace[budget.namespace]) if budget.covers(w)}
        healthy = sum(wanted[name] for name in covered)
        for name, workload in reversed(covered.items()):
            # A drain leaves a DaemonSet's pods alone, and waits for a job's to end.
            if workload.mode is not Mode.REPLICATED or workload.is_job:
                continue
            covering[name].append(budget)
            if not (workload.given or budget.given):
                continue
            if len(covering[name]) == 2:
                names = some_of([each.name for each in covering[name]])
                why = f"its pods are under the budgets {names}, and such a pod is never evicted"
                fix = "make the selectors pick different pods, or drop one budget"
                yield CheckResult(DRAIN_BLOCKED, "warning", name, budget.origin, why, fix)
            elif not budget.allowed_of(healthy):
                why = (
                    f"with {count_of(healthy, 'healthy pod')} it allows no eviction, "
                    "so a drain of their nodes never ends"
                )
                fix = "make it `maxUnavailable: 1`" + ", and run a second replica" * (healthy == 1)
                yield CheckResult(DRAIN_BLOCKED, "warning", name, budget.origin, why, fix)
