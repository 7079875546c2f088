"""Finds the live cluster that the flags name, and runs a command against it."""

import functools
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TypeVar

from roost.cli import options

if TYPE_CHECKING:
    from roost.docker import DockerClient, Endpoint
    from roost.kube import Access, KubeClient

_Client = TypeVar("_Client")
_Result = TypeVar("_Result")


def with_docker(run: Callable[..., None]) -> Callable[..., None]:
    """Adds -H and --docker-context to a command, which gets the keyword `endpoint`."""

    @functools.wraps(run)
    def find(*arguments: Any, host: str | None, docker_context: str | None, **flags: Any) -> None:
        from roost.docker import find_endpoint

        run(*arguments, endpoint=find_endpoint(host, docker_context, os.environ), **flags)

    return options.docker(find)


def with_kube(run: Callable[..., None]) -> Callable[..., None]:
    """Adds --kubeconfig and --kube-context to a command, which gets the keyword `access`."""

    @functools.wraps(run)
    def find(
        *arguments: Any, kubeconfig: str | None, kube_context: str | None, **flags: Any
    ) -> None:
        from roost.kube import find_access

        run(*arguments, access=find_access(kubeconfig, kube_context, os.environ), **flags)

    return options.kubernetes(find)


def run_with_client(
    endpoint: "Endpoint", work: Callable[["DockerClient"], Awaitable[_Result]]
) -> _Result:
    from roost.docker import ELECTION, DockerClient

    return _run(lambda: DockerClient(endpoint, patience=ELECTION), work)


def run_with_kube(access: "Access", work: Callable[["KubeClient"], Awaitable[_Result]]) -> _Result:
    from roost.kube import KubeClient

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
