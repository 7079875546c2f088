"""Finds a conflict and fixes for each short workload, for as long as the trials last."""

import time
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from roost.analysis.fixes.conflict import Conflict
from roost.analysis.fixes.edits import Fixes
from roost.analysis.fixes.replanning import Replanner, Spent
from roost.engine.demand import unplaced
from roost.engine.explanations.results import merged
from roost.engine.state.compiled import State
from roost.model import Outcome, PlanResult, Problem, Strategy

_MOST_WORKLOADS = 8
_MOST_PARTS = 3
_MOST_FIXES = 3


def with_fixes(
    problem: Problem,
    plan: PlanResult,
    strategy: Strategy = Strategy.SPREAD,
    time_limit: float = 10,
) -> PlanResult:
    """The same placement, with `conflict` refined and `fixes` filled for given workloads."""
    # No change of rules or nodes helps those that are never made.
    refused = {workload.name for workload in problem.workloads if workload.refusal}
    short = [e for e in plan.outcomes if e.given and e.unplaced and e.name not in refused]
    if not short:
        return plan
    replanner = Replanner(problem, strategy, time.monotonic() + time_limit)
    state = State.after(problem, plan)
    fixed = {
        outcome.name: _fixed(problem, plan, state, outcome, replanner)
        for outcome in short[:_MOST_WORKLOADS]
    }
    outcomes = tuple(fixed.get(outcome.name, outcome) for outcome in plan.outcomes)
    return replace(plan, outcomes=outcomes, timed_out=plan.timed_out or replanner.timed_out)


def _fixed(
    problem: Problem, plan: PlanResult, state: State, outcome: Outcome, replanner: Replanner
) -> Outcome:
    entries = state.by_name[outcome.name]
    conflicts = [Conflict(problem, plan, state, each) for each in entries if unplaced(state, each)]
    fixes: list[str] = []
    is_gang = entries[0].workload.quorum is not None
    with suppress(Spent):
        for conflict in () if is_gang else conflicts[:_MOST_PARTS]:
            conflict.refine(replanner)
        found = Fixes(problem, plan, state, outcome.name, replanner).find(conflicts[0].obstacles)
        for fix in islice(found, _MOST_FIXES):
            fixes.append(fix.text)  # One by one, to keep those found before the trials run out.
    reasons = merged((reason for each in conflicts for reason in each.reasons), len(entries))
    return replace(outcome, conflict=outcome.conflict if is_gang else reasons, fixes=tuple(fixes))
