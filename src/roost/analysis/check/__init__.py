"""Runs every check, and puts what they find in the order to read it in."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from roost.analysis.check.autoscalers import autoscaler_of
from roost.analysis.check.budgets import budget_findings
from roost.analysis.check.deadline import CheckDeadline
from roost.analysis.check.headroom import headroom_findings
from roost.analysis.check.local_data import data_findings, shared_volume_findings
from roost.analysis.check.losses import Losses
from roost.analysis.check.matching import matching_findings
from roost.analysis.check.ordering import order_findings
from roost.analysis.check.rollouts import rollout_findings
from roost.analysis.check.unplaceable import unplaceable_findings
from roost.analysis.check.warnings import reported_findings
from roost.engine.state.compiled import State
from roost.model import PlanResult, Problem, Strategy, TopologyKey
from roost.model.findings import (
    BEYOND_CAPACITY,
    CODES,
    MATCHES_NOTHING,
    ORDER_DEPENDENT,
    OUT_OF_TIME,
    ROLLOUT_DEADLOCK,
    ROLLOUT_SKEW,
    UNPLACEABLE,
    CheckReport,
    CheckResult,
)


def check(
    problem: Problem,
    plan: PlanResult,
    survive: Sequence[TopologyKey] = (),
    ignore: Collection[tuple[str, str | None]] = (),
    strategy: Strategy = Strategy.SPREAD,
    time_limit: float = 10,
) -> CheckReport:
    """Findings about the given workloads, errors first.

    `ignore` holds codes, each with a workload's name, a kind or `None`. `time_limit` bounds all
    the checks together. The fixes of `unplaceable` are the plan's own.
    """

    def is_wanted(*codes: str) -> bool:
        return any((code, None) not in ignore for code in codes)

    deadline = CheckDeadline(time_limit)
    state, autoscaler = State(problem), autoscaler_of(problem)
    reported = list(reported_findings(problem).values())
    said = {(each.workload, each.origin.place, each.origin.text) for each in reported}
    plain = [
        *reported,
        *matching_findings(state, plan, problem.pools, said),
        *data_findings(state),
        *shared_volume_findings(state, plan),
        *budget_findings(problem, plan),
    ]
    # What can find an error goes first, and searches for a better answer have what is left.
    found: list[CheckResult] = []
    if is_wanted(ROLLOUT_DEADLOCK, ROLLOUT_SKEW):
        found += rollout_findings(problem, plan, deadline, autoscaled=autoscaler is not None)
    losses = Losses(problem, plan, survive, strategy, deadline) if survive else None
    if losses:
        losses.try_each()
    found += unplaceable_findings(problem, plan, deadline)
    if is_wanted(BEYOND_CAPACITY):
        found += headroom_findings(problem, plan, autoscaler, deadline)
    if is_wanted(ORDER_DEPENDENT):
        found += order_findings(problem, plan, deadline)
    if losses:
        losses.search_doubtful()
        found += losses.findings()
    untried = list(deadline.findings())
    found += plain + untried
    found = _with_likely_causes(found)
    # Several workloads of one name, such as a StatefulSet's pods, share their rules.
    distinct = {
        (each.code, each.workload, each.origin.place, each.origin.text, each.why): each
        for each in found
        if not any((each.code, word) in ignore for word in (None, each.workload, *_kinds(each)))
    }
    # What was not tried goes first, where a shortened list still shows it.
    rank = {code: number for number, code in enumerate(CODES)} | {OUT_OF_TIME: -1}
    ranked = sorted(distinct.values(), key=lambda each: (each.severity != "error", rank[each.code]))
    return CheckReport(ranked, plan.timed_out or deadline.timed_out, is_whole=not untried)


def _kinds(finding: CheckResult) -> list[str]:
    """What was not checked starts with its kind, or is a list of kinds."""
    return [each.partition(" ")[0] for each in finding.origin.text.split(", ")]


def _with_likely_causes(found: list[CheckResult]) -> list[CheckResult]:
    """Where a rule that matches nothing keeps replicas out, to mend it is the fix for both."""
    mendings = {
        (each.workload, each.origin.place, each.origin.text): each.fix
        for each in found
        if each.code == MATCHES_NOTHING
    }
    return [
        replace(each, fix=mending)
        if each.code == UNPLACEABLE
        and each.severity == "error"
        and (mending := mendings.get((each.workload, each.origin.place, each.origin.text)))
        else each
        for each in found
    ]
