"""What the commands that run until they are stopped have in common."""

import asyncio
import gc
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import TypeVar

from roost.runtime import Monitor, until_signalled

_Client = TypeVar("_Client")


def serve(
    open_client: Callable[[], AbstractAsyncContextManager[_Client]],
    loop: Callable[[_Client, Monitor], Awaitable[None]],
    metrics: str | None,
) -> None:
    """Returns once SIGINT or SIGTERM has ended `loop`."""

    async def run() -> None:
        monitor = Monitor()
        async with AsyncExitStack() as stack:
            if metrics:
                await stack.enter_async_context(monitor.serve(metrics))
            await loop(await stack.enter_async_context(open_client()), monitor)

    gc.freeze()  # Spares each collection a walk through all that was imported.
    asyncio.run(until_signalled(run()))
