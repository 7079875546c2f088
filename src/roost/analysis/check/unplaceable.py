"""Replicas that the plan leaves out."""

from collections import Counter
from collections.abc import Iterator, Sequence

from roost.analysis.check.autoscalers import WITH_NEW_NODES, autoscaler_of, kinds_to_add
from roost.analysis.check.deadline import CheckDeadline, TooLate
from roost.analysis.check.empty_pools import awaited_pools, held_by_limits
from roost.analysis.end_state import settled
from roost.analysis.growth import NewNodes, growth, only_for
from roost.model import Mode, Origin, PlanResult, Problem, RuleReason
from roost.model.findings import UNPLACEABLE, VOLUME_CONFLICT, CheckResult
from roost.model.wording import count_of


def unplaceable_findings(
    problem: Problem, plan: PlanResult, deadline: CheckDeadline
) -> Iterator[CheckResult]:
    refused, evicted = (
        Counter[str](),
        Counter(problem.workloads[e.workload].name for e in plan.evictions),
    )
    wanted = {each.name: each.wanted for each in plan.outcomes}
    for workload in problem.workloads:
        if workload.refusal and workload.given and not workload.terminating:
            refused[workload.name] += workload.replicas
    for workload in problem.workloads:
        if (refusal := workload.refusal) and (name := workload.name) in refused:
            share = f"{refused[name]:,} of {count_of(wanted[name], 'replica')} can't be made: "
            why = share * bool(refused[name]) + refusal.why
            yield CheckResult(refusal.code, "error", name, refusal.origin, why, refusal.fix)
    yield from _victims(problem, plan)
    short = {e.name for e in plan.outcomes if e.given and e.unplaced > refused[e.name]}
    if not short:
        return
    per_node = {each.name for each in problem.workloads if each.mode is not Mode.REPLICATED}
    disks = {id(v.origin): v for each in problem.workloads for v in each.single_node_volumes}
    autoscaler = autoscaler_of(problem)
    grown, awaited, limited = _by_autoscaler(
        problem, plan, short if autoscaler else set(), deadline
    )
    origins = {each.name: each.origin for each in reversed(problem.workloads)}
    for outcome in (each for each in plan.outcomes if each.name in short):
        name = outcome.name
        origin = blamed(outcome.conflict, origins[name])
        verdict = "there is no place" if outcome.proven else "no place was found"
        why = (
            f"{verdict} for {outcome.unplaced:,} of {count_of(outcome.wanted, 'replica')}."
            f" {in_words(outcome.conflict)}"
        ).rstrip()
        disk = next(filter(None, (disks.get(id(each.origin)) for each in outcome.conflict)), None)
        if disk and (len(outcome.conflict) > 1 or outcome.nodes):
            why = f"all who use this volume must be on one node, and so {why}"
            fix = "give each replica a volume of its own, or use one that several nodes can mount"
            yield CheckResult(VOLUME_CONFLICT, "error", name, disk.origin, why, fix)
        elif outcome.unplaced <= evicted[name]:
            fix = "add room, unless these are meant to yield"
            yield CheckResult(UNPLACEABLE, "warning", name, origin, f"once preempted, {why}", fix)
        elif name in grown.fixed:
            fix = f"{autoscaler} must add {grown}" + "; see that its limits allow it" * (
                not problem.pools
            )
            yield CheckResult(UNPLACEABLE, "warning", name, origin, why, fix)
        elif name in awaited:
            yield CheckResult(UNPLACEABLE, "warning", name, origin, why, awaited[name])
        else:
            other = "make room on those nodes" if name in per_node else "add a node"
            fix = (
                limited.get(name)
                or "; or ".join(outcome.fixes)
                or f"relax one of these rules, or {other}"
            )
            yield CheckResult(UNPLACEABLE, "error", name, origin, why, fix)


def _by_autoscaler(
    problem: Problem, plan: PlanResult, short: set[str], deadline: CheckDeadline
) -> tuple[NewNodes, dict[str, str], dict[str, str]]:
    """Whom more nodes would let in; and fixes for those that need other nodes, or higher limits."""
    grown = NewNodes()
    if not short:
        return grown, {}, {}
    after = only_for(settled(problem, plan, keep_wanting=True), short)
    try:
        grown = growth(after, short, kinds_to_add(problem, problem.nodes), deadline.share())
        awaited = awaited_pools(after, short - grown.fixed, deadline)
        return grown, awaited, held_by_limits(after, short - grown.fixed - awaited.keys(), deadline)
    except TooLate:  # These stay errors, so none is missed.
        deadline.leave(sorted(short - grown.fixed), len(short), WITH_NEW_NODES, "warning")
        return grown, {}, {}


def _victims(problem: Problem, plan: PlanResult) -> Iterator[CheckResult]:
    """Of a given workload. A priority below zero marks those that are there to yield."""
    outcomes = {each.name: each for each in plan.outcomes if each.unplaced and not each.given}
    for eviction in plan.evictions:
        victim, other = (
            problem.workloads[eviction.workload],
            problem.workloads[eviction.beneficiary],
        )
        if other.given and victim.priority >= 0 and (outcome := outcomes.pop(victim.name, None)):
            lost = f"{outcome.unplaced:,} of {count_of(outcome.wanted, 'replica')}"
            why = f"it preempts {victim.name}, which then has no place for {lost}"
            fix = "add room, or give it `preemptionPolicy: Never`"
            yield CheckResult(UNPLACEABLE, "warning", other.name, other.origin, why, fix)


def blamed(conflict: Sequence[RuleReason], workload: Origin) -> Origin:
    """The first of the rules that has a line. What is read from a live cluster has none."""
    rules = (each.origin for each in conflict if each.origin.file or not workload.file)
    return next(rules, workload)


def in_words(conflict: Sequence[RuleReason]) -> str:
    parts = []
    for reason in conflict:
        place = f" ({reason.origin.place})" if reason.origin.place and len(conflict) > 1 else ""
        why = f": {reason.why}" if reason.why else ""
        parts.append(f"`{reason.origin.text}`{place}{why}")
    return f"In the way: {'; '.join(parts)}" if parts else ""
