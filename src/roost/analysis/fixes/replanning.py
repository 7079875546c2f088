"""Plans changed copies of a problem, within a ration and a deadline."""

import time
from collections.abc import Callable

from roost.engine import plan
from roost.model import Outcome, PlanResult, Problem, Strategy

# Trials are rationed by size, so that only the deadline can make two answers differ.
_MOST_TRIALS = 600
_WORK_IN_ALL_TRIALS = 600_000
_MOST_PAIRS_TO_SEARCH = 120
_MOST_REPLICAS_TO_SEARCH = 100
_SECONDS_FOR_A_SEARCH = 1.0


class Spent(Exception):
    """No more trials may be made."""


class Replanner:
    def __init__(self, problem: Problem, strategy: Strategy, deadline: float) -> None:
        nodes, workloads = len(problem.nodes), len(problem.workloads)
        replicas = sum(workload.replicas for workload in problem.workloads)
        work = 2 * nodes + 40 * workloads + replicas
        self._left = min(_MOST_TRIALS, _WORK_IN_ALL_TRIALS // max(work, 1))
        self._strategy, self._deadline = strategy, deadline
        self.searches = (
            nodes * workloads <= _MOST_PAIRS_TO_SEARCH and replicas <= _MOST_REPLICAS_TO_SEARCH
        )
        self.timed_out = False

    def require_one(self) -> None:
        if self._left <= 0:
            raise Spent
        if time.monotonic() >= self._deadline:
            self.timed_out = True
            raise Spent

    def seconds_for_a_trial(self) -> float:
        """For one that the caller makes itself."""
        self.require_one()
        self._left -= 1
        return min(_SECONDS_FOR_A_SEARCH, self._deadline - time.monotonic())

    def best(self, problem: Problem) -> PlanResult:
        """Searches too, where the problem is small and a plan might place more."""
        self.require_one()
        self._left -= 1
        found = plan(problem, self._strategy, time_limit=0)
        if not self.searches or all(outcome.proven for outcome in found.outcomes):
            return found
        seconds = min(_SECONDS_FOR_A_SEARCH, self._deadline - time.monotonic())
        found = plan(problem, self._strategy, time_limit=seconds)
        if found.timed_out:
            self.searches, self.timed_out = False, True
        return found


def placed(outcome: Outcome) -> int:
    return outcome.wanted - outcome.unplaced


def losers(before: PlanResult, after: PlanResult) -> set[str]:
    """The names with fewer replicas placed. Both plans are for the same names."""
    pairs = zip(before.outcomes, after.outcomes, strict=True)
    return {old.name for old, new in pairs if placed(new) < placed(old)}


def outcome_of(found: PlanResult, name: str) -> Outcome:
    return next(outcome for outcome in found.outcomes if outcome.name == name)


def least(works: Callable[[int], bool], most: int) -> int | None:
    """The lowest number from 1 to `most` that works, if those above it do too."""
    if most >= 1 and works(1):
        return 1
    if most <= 1 or not works(most):
        return None
    low, high = 1, most
    while high - low > 1:
        middle = min(2 * low, (low + high) // 2)  # The answer is mostly small.
        low, high = (low, middle) if works(middle) else (middle, high)
    return high
