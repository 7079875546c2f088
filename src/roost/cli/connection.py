"""The flags that name a Docker endpoint, and running a command against it."""

import functools
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from roost.docker import DockerClient, Endpoint

_Result = TypeVar("_Result")

DOCKER_OPTIONS = (
    click.option(
        "-H",
        "--host",
        metavar="URL",
        help="A Swarm manager: unix://PATH, tcp://HOST:PORT or ssh://USER@HOST. By default the "
        "one that `docker` would use.",
    ),
    click.option("--docker-context", metavar="NAME", help="A Docker context, in place of -H."),
)


def with_docker(run: Callable[..., None]) -> Callable[..., None]:
    """Adds -H and --docker-context to a command, which gets the keyword `endpoint`."""

    @functools.wraps(run)
    def find(*arguments: Any, host: str | None, docker_context: str | None, **flags: Any) -> None:
        from roost.docker import find_endpoint

        run(*arguments, endpoint=find_endpoint(host, docker_context, os.environ), **flags)

    command: Callable[..., None] = find
    for option in reversed(DOCKER_OPTIONS):
        command = option(command)
    return command


def run_with_client(
    endpoint: "Endpoint", work: Callable[["DockerClient"], Awaitable[_Result]]
) -> _Result:
    """SIGINT or SIGTERM cancels `work`, and raises `KeyboardInterrupt` once it has cleaned up."""
    import asyncio

    from roost.docker import DockerClient
    from roost.runtime import cancelled_by_signals

    async def connected() -> _Result:
        task = asyncio.current_task()
        assert task is not None
        with cancelled_by_signals(task):
            async with DockerClient(endpoint) as client:
                return await work(client)

    try:
        return asyncio.run(connected())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
