"""Runs every check, and puts what they find in the order to read it in."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from roost.analysis.check.autoscalers import autoscaler_of
from roost.analysis.check.budgets import budget_findings
from roost.analysis.check.headroom import headroom_findings
from roost.analysis.check.local_data import data_findings, shared_volume_findings
from roost.analysis.check.losses import loss_findings
from roost.analysis.check.matching import matching_findings
from roost.analysis.check.ordering import order_findings
from roost.analysis.check.rollouts import rollout_findings
from roost.analysis.check.unplaceable import unplaceable_findings
from roost.analysis.check.warnings import reported_findings
from roost.engine.state.compiled import State
from roost.model import PlanResult, Problem, Strategy, TopologyKey
from roost.model.findings import CODES, MATCHES_NOTHING, UNPLACEABLE, CheckResult


def check(
    problem: Problem,
    plan: PlanResult,
    survive: Sequence[TopologyKey] = (),
    ignore: Collection[tuple[str, str | None]] = (),
    strategy: Strategy = Strategy.SPREAD,
    time_limit: float = 10,
) -> list[CheckResult]:
    """Findings about the given workloads, errors first.

    `ignore` holds codes, each with a workload's name, a kind or `None`. `time_limit` bounds the
    search for places after all the losses together. The fixes of `unplaceable` are the plan's own.
    """
    state, autoscaler = State(problem), autoscaler_of(problem)
    reported = list(reported_findings(problem).values())
    said = {(each.workload, each.origin.place, each.origin.text) for each in reported}
    found = [
        *unplaceable_findings(problem, plan),
        *rollout_findings(problem, plan, autoscaled=autoscaler is not None),
        *loss_findings(problem, plan, survive, strategy, time_limit),
        *order_findings(problem, plan),
        *reported,
        *matching_findings(state, plan, said),
        *data_findings(state),
        *shared_volume_findings(state, plan),
        *budget_findings(problem, plan),
        *headroom_findings(problem, plan, autoscaler),
    ]
    found = _with_likely_causes(found)
    # Several workloads of one name, such as a StatefulSet's pods, share their rules.
    distinct = {
        (each.code, each.workload, each.origin.place, each.origin.text, each.why): each
        for each in found
        if not any((each.code, word) in ignore for word in (None, each.workload, *_kinds(each)))
    }
    rank = {code: number for number, code in enumerate(CODES)}
    return sorted(distinct.values(), key=lambda each: (each.severity != "error", rank[each.code]))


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
