"""Long computations that must not stop the event loop, or keep a process from ending."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Result = TypeVar("_Result")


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
