"""One question to the engine, as a command or the Python API asks it, with each stage timed."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from roost.analysis.schedules import by_time_of_week
from roost.formats.reading import collector_paused
from roost.model import PlanResult, Problem, RebalanceResult, Strategy, TopologyKey
from roost.model.drain import DrainRequest, DrainResult
from roost.model.findings import CheckReport
from roost.model.sizing import SizeRequest, SizeResult

_SHARE_FOR_FIXES = 0.1
_SHARE_FOR_A_PLAN_TO_CHECK = 1 / 3
_FOREVER = 1e9  # A share of infinity may be no number.
_LEAST_SECONDS = 1.0  # For work that is no mere improvement, so that small inputs are whole.


class Question:
    """`time_limit` is for all the work together, from the end of the first pass.

    The engine is imported only when it is asked, since NumPy is slow to load.
    """

    def __init__(self, strategy: Strategy, time_limit: float) -> None:
        self.strategy, self.time_limit = strategy, time_limit
        self.seconds: dict[str, float] = {}
        self._doing, self._progress = "", (0, 0)
        self._stage, self._since = "", 0.0
        self._first_pass_began = self._first_pass_ended = 0.0

    @property
    def doing(self) -> str:
        """In words, for a progress line."""
        done, total = self._progress
        return f"Placing: {done:,} of {total:,}" if total else self._doing

    def plan(
        self, problem: Problem, *, with_fixes: bool = False, limit: float | None = None
    ) -> PlanResult:
        """`limit` is its part of the time limit, if other work follows."""
        with collector_paused():
            from roost import engine

        allowed, is_first_pass = self.time_limit if limit is None else limit, True
        self._first_pass_began = self._first_pass_ended = time.monotonic()

        def advance(done: int, total: int) -> None:
            nonlocal is_first_pass
            self._progress = done, total
            if is_first_pass and done >= total:
                self._first_pass_ended, is_first_pass = time.monotonic(), False

        def plan_within(each: Problem, part: float) -> PlanResult:
            left = min(self._left_of(allowed), _FOREVER)
            seconds, kept_for_later = left * part, left * (1 - part)
            with self.stage("solve", "Placing"):
                found = engine.plan(
                    each,
                    self.strategy,
                    time_limit=seconds * (1 - _SHARE_FOR_FIXES * with_fixes),
                    on_progress=advance,
                    on_verify=lambda: self._begin("verify", "Verifying the plan"),
                )
            if not (with_fixes and allowed and any(outcome.unplaced for outcome in found.outcomes)):
                return found
            return self._with_fixes(each, found, self._left_of(allowed) - kept_for_later)

        return by_time_of_week(
            problem, plan_within, lambda: self._left_of(max(allowed, _LEAST_SECONDS)) > 0
        )

    def _with_fixes(self, problem: Problem, found: PlanResult, seconds: float) -> PlanResult:
        from roost.analysis import fixes

        # A trial is a first pass, which can't be stopped, so none may begin too late to end.
        seconds -= self._first_pass_ended - self._first_pass_began
        with self.stage("solve", "Trying fixes"):
            return fixes.with_fixes(problem, found, self.strategy, seconds)

    def _left_of(self, limit: float) -> float:
        return max(self._first_pass_ended + limit - time.monotonic(), 0)

    def check(
        self,
        problem: Problem,
        survive: Sequence[TopologyKey],
        ignore: Collection[tuple[str, str | None]],
    ) -> tuple[PlanResult, CheckReport]:
        from roost.analysis.check import check

        limit = max(self.time_limit * _SHARE_FOR_A_PLAN_TO_CHECK, _LEAST_SECONDS)
        plan = self.plan(problem, with_fixes=True, limit=limit)
        with self.stage("check", "Checking"):
            seconds = max(self._left_of(self.time_limit), _LEAST_SECONDS)
            return plan, check(problem, plan, survive, ignore, self.strategy, seconds)

    def rebalance(
        self, problem: Problem, movable: Collection[str], max_moves: int | None
    ) -> RebalanceResult:
        from roost import engine

        with self.stage("solve", "Looking for moves"):
            return engine.rebalance(
                problem,
                self.strategy,
                max_moves=max_moves,
                movable=movable,
                time_limit=self.time_limit,
                on_verify=lambda: self._begin("verify", "Verifying the moves"),
            )

    def drain(
        self, problem: Problem, request: DrainRequest, *, plans_first: bool = False
    ) -> tuple[Problem, DrainResult]:
        """With `plans_first`, what doesn't run yet is placed, in the problem that comes back."""
        from roost import engine
        from roost.analysis import drain

        left = min(self.time_limit, _FOREVER)
        if plans_first:
            problem = drain.carried_out(problem, self.plan(problem, limit=left / 3))
            left = self._left_of(left)
        with self.stage("solve", "Looking for moves"):
            began = time.monotonic()
            found = engine.drain(
                problem,
                request,
                self.strategy,
                time_limit=max(left * 2 / 3, _LEAST_SECONDS),
                on_verify=lambda: self._begin("verify", "Verifying the moves"),
            )
        if found.blocked and self.time_limit:
            with self.stage("solve", "Trying fixes"):
                seconds = max(left - (time.monotonic() - began), left / 3)
                found = drain.with_fixes(problem, request, found, self.strategy, seconds)
        return problem, found

    def size(self, problem: Problem, request: SizeRequest) -> SizeResult:
        from roost.analysis.size import sized

        with self.stage("solve", "Choosing nodes"):
            return sized(
                problem,
                request,
                self.time_limit,
                lambda: self._begin("verify", "Verifying the answer"),
            )

    @contextmanager
    def stage(self, name: str, doing: str = "") -> Iterator[None]:
        self._begin(name, doing)
        with collector_paused():
            yield
        self._begin("", "")

    def _begin(self, name: str, doing: str) -> None:
        now = time.perf_counter()
        if self._stage:
            self.seconds[self._stage] = self.seconds.get(self._stage, 0) + now - self._since
        self._stage, self._since, self._doing, self._progress = name, now, doing, (0, 0)
