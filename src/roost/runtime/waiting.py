"""Time limits, and pauses between retries."""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Backoff:
    """Pauses that double, each cut by up to a quarter so that processes fall out of step."""

    def __init__(self, first: float = 0.25, longest: float = 10) -> None:
        self._first = self._next = first
        self._longest = longest

    async def wait(self) -> None:
        seconds, self._next = self._next, min(self._next * 2, self._longest)
        await asyncio.sleep(seconds * random.uniform(0.75, 1))

    def reset(self) -> None:
        self._next = self._first


@asynccontextmanager
async def time_limit(seconds: float | None) -> AsyncIterator[None]:
    """`asyncio.timeout`, but it also works in the `finally` of a cancelled task.

    There, Python before 3.11.3 (as in Debian 12) raises `CancelledError` when the time is up.
    """
    task = asyncio.current_task()
    assert task is not None
    cancellations, limit = task.cancelling(), asyncio.timeout(seconds)
    try:
        async with limit:
            yield
    except asyncio.CancelledError:
        if limit.expired() and task.cancelling() <= cancellations:
            raise TimeoutError from None
        raise
