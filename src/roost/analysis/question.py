"""One question to the engine, as a command or the Python API asks it, with each stage timed."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from roost.analysis.schedules import by_time_of_week
from roost.formats.reading import collector_paused
from roost.model import PlanResult, Problem, RebalanceResult, Strategy


class Question:
    """The engine is imported only when it is asked, since NumPy is slow to load."""

    def __init__(self, strategy: Strategy, time_limit: float) -> None:
        self.strategy, self.time_limit = strategy, time_limit
        self.seconds: dict[str, float] = {}
        self.doing = ""
        """In words, for a progress line."""
        self._stage, self._since = "", 0.0

    def plan(self, problem: Problem, *, with_fixes: bool = False) -> PlanResult:
        started = time.monotonic()
        return by_time_of_week(problem, lambda each: self._plan(each, started, with_fixes))

    def _plan(self, problem: Problem, started: float, with_fixes: bool) -> PlanResult:
        from roost import engine

        def advance(done: int, total: int) -> None:
            self.doing = f"Placing: {done:,} of {total:,}"

        with self.stage("solve", "Placing"):
            found = engine.plan(
                problem,
                self.strategy,
                time_limit=max(self.time_limit + started - time.monotonic(), 0),
                on_progress=advance,
                on_verify=lambda: self._begin("verify", "Verifying the plan"),
            )
        if not with_fixes or not any(outcome.unplaced for outcome in found.outcomes):
            return found
        from roost.analysis import fixes

        with self.stage("solve", "Trying fixes"):
            spent = time.monotonic() - started
            return fixes.with_fixes(problem, found, self.strategy, self.time_limit, spent)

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
        self._stage, self._since, self.doing = name, now, doing
