"""Replicas that the plan leaves out."""

from collections.abc import Iterator, Sequence

from roost.analysis.check.autoscalers import autoscaler_of
from roost.analysis.check.empty_pools import awaited_pools
from roost.analysis.check.end_state import settled
from roost.analysis.check.new_nodes import growth
from roost.model import Origin, PlanResult, Problem, RuleReason
from roost.model.findings import UNPLACEABLE, CheckResult
from roost.model.wording import count_of


def unplaceable_findings(problem: Problem, plan: PlanResult) -> Iterator[CheckResult]:
    short = {each.name for each in plan.outcomes if each.given and each.unplaced}
    if not short:
        return
    autoscaler = autoscaler_of(problem)
    after = settled(problem, plan, keep_wanting=True)
    grown = growth(after, short, problem.nodes) if autoscaler else None
    awaited = awaited_pools(after, short - grown.fixed) if grown else {}
    origins = {each.name: each.origin for each in reversed(problem.workloads)}
    for outcome in (each for each in plan.outcomes if each.name in short):
        name = outcome.name
        origin = blamed(outcome.conflict, origins[name])
        verdict = "there is no place" if outcome.proven else "no place was found"
        why = (
            f"{verdict} for {outcome.unplaced:,} of {count_of(outcome.wanted, 'replica')}."
            f" {in_words(outcome.conflict)}"
        ).rstrip()
        if grown and name in grown.fixed:
            fix = f"{autoscaler} must add {grown.nodes}; see that its limits allow it"
            yield CheckResult(UNPLACEABLE, "warning", name, origin, why, fix)
        elif name in awaited:
            yield CheckResult(UNPLACEABLE, "warning", name, origin, why, awaited[name])
        else:
            fix = "; or ".join(outcome.fixes) or "relax one of these rules, or add a node"
            yield CheckResult(UNPLACEABLE, "error", name, origin, why, fix)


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
