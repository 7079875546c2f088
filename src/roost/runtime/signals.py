"""Turns SIGINT, SIGTERM and SIGHUP into cancellation, so that `finally` blocks get to run."""

import asyncio
import signal
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

_Result = TypeVar("_Result")


@contextmanager
def cancelled_by_signals(task: asyncio.Task[Any]) -> Iterator[list[int]]:
    """Yields the signals received so far. A second one cancels the cleaning up, too."""
    received: list[int] = []

    def cancel(number: int, _: object) -> None:
        if received and number == signal.SIGHUP:
            return  # A terminal that closes sends one, and its shell another.
        received.append(number)
        task.get_loop().call_soon_threadsafe(task.cancel)

    # The loop's own handlers don't nest: removing one would not bring back the one before.
    gets_signals = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if gets_signals else []
    if gets_signals and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As by `nohup`.
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, cancel) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


async def until_signalled(coroutine: Coroutine[Any, Any, _Result]) -> _Result | None:
    """The coroutine's result, or `None` if a signal ended it."""
    task = asyncio.create_task(coroutine)
    with cancelled_by_signals(task) as received:
        try:
            return await task
        except asyncio.CancelledError:
            if received:
                return None
            raise
