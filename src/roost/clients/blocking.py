"""Runs some work against a live cluster, for a caller that has no event loop."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from roost.clients.docker import DockerClient, Endpoint
    from roost.clients.kube import Access, KubeClient

_Client = TypeVar("_Client")
_Result = TypeVar("_Result")


def run_with_client(
    endpoint: "Endpoint", work: Callable[["DockerClient"], Awaitable[_Result]]
) -> _Result:
    from roost.clients.docker import ELECTION, DockerClient

    return _run(lambda: DockerClient(endpoint, patience=ELECTION), work)


def run_with_kube(access: "Access", work: Callable[["KubeClient"], Awaitable[_Result]]) -> _Result:
    from roost.clients.kube import KubeClient

    return _run(lambda: KubeClient(access), work)


def _run(
    open_client: Callable[[], AbstractAsyncContextManager[_Client]],
    work: Callable[[_Client], Awaitable[_Result]],
) -> _Result:
    """A signal to stop cancels `work`, and raises `KeyboardInterrupt` once it has cleaned up."""
    import asyncio

    from roost.runtime import cancelled_by_signals

    async def connected() -> _Result:
        task = asyncio.current_task()
        assert task is not None
        with cancelled_by_signals(task):
            async with open_client() as client:
                return await work(client)

    try:
        return asyncio.run(connected())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
