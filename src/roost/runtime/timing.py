"""Time limits, retries, and work that is shared or run aside so as not to hold the loop up."""

import asyncio
import random
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import TypeVar

_Result = TypeVar("_Result")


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


class Coalesced:
    """A call returns when a run of `work` that began after the call has ended.

    One run is under way at a time, and all who call meanwhile share the next.
    """

    def __init__(self, work: Callable[[], Awaitable[None]]) -> None:
        self._work = work
        self._turn = asyncio.Lock()
        self._next: asyncio.Task[None] | None = None
        self._runs: set[asyncio.Task[None]] = set()

    async def __call__(self) -> None:
        if self._next is None:
            self._next = asyncio.create_task(self._run())
            self._runs.add(self._next)
            self._next.add_done_callback(self._forget)
        await asyncio.shield(self._next)

    async def _run(self) -> None:
        async with self._turn:
            self._next = None
            await self._work()

    def _forget(self, run: asyncio.Task[None]) -> None:
        self._runs.discard(run)
        if not run.cancelled():
            run.exception()  # Or asyncio complains when every caller has given up.


async def in_background(compute: Callable[[], _Result]) -> _Result:
    """If the caller is cancelled, the computation runs on and its result is dropped."""
    result: Future[_Result] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(compute())
            except BaseException as error:
                result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)
