"""The one deadline of all the checks, and what they had to leave untried."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from roost.model import Origin
from roost.model.findings import OUT_OF_TIME, CheckResult, Severity
from roost.model.wording import some_of

T = TypeVar("T")


class TooLate(Exception):
    """Ends a piece of work whose answer would come too late."""


class CheckDeadline:
    def __init__(self, seconds: float) -> None:
        self._at = time.monotonic() + seconds
        self.timed_out = False
        """Whether any answer might differ with more time, even if everything was tried."""
        self._untried: list[tuple[Severity, str]] = []

    @property
    def seconds_left(self) -> float:
        return max(self._at - time.monotonic(), 0)

    def has_time(self) -> bool:
        """Ask only with work in hand, since a no is reported."""
        is_late = time.monotonic() >= self._at
        self.timed_out |= is_late
        return not is_late

    def require_time(self) -> None:
        if not self.has_time():
            raise TooLate

    def share(self) -> float:
        """The seconds for one search, of which several may follow."""
        self.require_time()
        return min(self.seconds_left / 4, 2)

    def try_each(
        self, items: Sequence[tuple[str, T]], work: Callable[[T], None], what: str, risk: Severity
    ) -> None:
        """Works on each named item while there is time. `risk` is the worst that it can find."""
        for done, (_, item) in enumerate(items):
            try:
                self.require_time()
                work(item)
            except TooLate:
                self.leave([name for name, _ in items[done:]], len(items), what, risk)
                return

    def leave(self, names: Sequence[str], total: int, what: str, risk: Severity) -> None:
        """`what` is in the plural."""
        self._untried.append((risk, f"{len(names):,} of {total:,} {what} ({some_of(names)})"))

    def findings(self) -> Iterator[CheckResult]:
        if self._untried:
            is_error = any(risk == "error" for risk, _ in self._untried)
            why = f"time ran out before these were tried: {'; '.join(w for _, w in self._untried)}"
            fix = "raise `--time-limit`, or `time_limit` in Python"
            severity: Severity = "error" if is_error else "warning"
            yield CheckResult(OUT_OF_TIME, severity, "", Origin("the time limit"), why, fix)
