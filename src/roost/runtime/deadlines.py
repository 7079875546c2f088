"""The end of a right that others judge by their own clocks, such as a lease."""

import time


class Deadline:
    """So many seconds from now. Make it before asking for the right, not after.

    It goes by both clocks, since the monotonic one stands still while a machine is suspended, and
    the other may be set back.
    """

    def __init__(self, seconds: float) -> None:
        self._monotonic, self._wall = time.monotonic() + seconds, time.time() + seconds

    @property
    def has_passed(self) -> bool:
        return time.monotonic() >= self._monotonic or time.time() >= self._wall
