"""Finds a conflict and fixes for each short workload, for as long as the trials last."""

import time
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from roost.engine.compile.state import State
from roost.engine.cures.conflict import Conflict
from roost.engine.cures.fixes import Fixes
from roost.engine.cures.trials import Spent, Trials
from roost.engine.demand import unplaced
from roost.engine.explanations.outcomes import merged
from roost.model import Outcome, Plan, Problem, Strategy

_MOST_WORKLOADS = 8
_MOST_PARTS = 3
_MOST_FIXES = 3


def cure(
    problem: Problem, plan: Plan, strategy: Strategy = Strategy.SPREAD, time_limit: float = 10
) -> Plan:
    """The same placement, with `conflict` refined and `fixes` filled for given workloads."""
    short = [outcome for outcome in plan.outcomes if outcome.given and outcome.unplaced]
    if not short or time_limit <= 0:
        return plan
    trials = Trials(problem, strategy, time.monotonic() + time_limit)
    state = State.after(problem, plan)
    cured = {
        outcome.name: _cured(problem, plan, state, outcome, trials)
        for outcome in short[:_MOST_WORKLOADS]
    }
    outcomes = tuple(cured.get(outcome.name, outcome) for outcome in plan.outcomes)
    return replace(plan, outcomes=outcomes, timed_out=plan.timed_out or trials.timed_out)


def time_to_cure(time_limit: float, spent: float) -> float:
    """What planning left of the limit. A search that used it all still leaves a tenth."""
    return max(time_limit - spent, time_limit / 10)


def _cured(problem: Problem, plan: Plan, state: State, outcome: Outcome, trials: Trials) -> Outcome:
    entries = state.by_name[outcome.name]
    conflicts = [Conflict(problem, plan, state, each) for each in entries if unplaced(state, each)]
    fixes: list[str] = []
    with suppress(Spent):
        for conflict in conflicts[:_MOST_PARTS]:
            conflict.refine(trials)
        found = Fixes(problem, plan, state, outcome.name, trials).find(conflicts[0].obstacles)
        for fix in islice(found, _MOST_FIXES):
            fixes.append(fix.text)  # One by one, to keep those found before the trials run out.
    reasons = merged((reason for each in conflicts for reason in each.reasons), len(entries))
    return replace(outcome, conflict=reasons, fixes=tuple(fixes))
