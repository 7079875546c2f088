"""The server's clock, against which the times in its answers are read."""

import time
from email.utils import mktime_tz, parsedate_tz


class ServerClock:
    """Starts as this machine's clock, and is moved only as far as `Date` headers demand."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset

    def observe(self, date: str, asked_at: float, answered_at: float) -> None:
        """The header was written between these monotonic times, and rounded down to a second."""
        try:
            parts = parsedate_tz(date)
            if parts is None:
                return
            second = mktime_tz(parts)
        except (ValueError, OverflowError):
            return
        self._offset = min(max(self._offset, second - answered_at), second + 1 - asked_at)
