"""Many callers, one piece of work."""

import asyncio
from collections.abc import Awaitable, Callable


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
