"""`roost controller`."""

from contextlib import AsyncExitStack

import click

from roost.cli.connection import with_docker
from roost.cli.inputs import check_seconds
from roost.docker import DockerClient, Endpoint


@click.command("controller")
@with_docker
@click.option(
    "--settle",
    type=float,
    default=60.0,
    show_default=True,
    metavar="SECONDS",
    callback=check_seconds,
    help="How long a node must be steady before work moves to it.",
)
@click.option(
    "--move-timeout",
    type=float,
    default=300.0,
    show_default=True,
    metavar="SECONDS",
    callback=check_seconds,
    help="How long a moved task may take to start, with its image pull and health check.",
)
@click.option(
    "--strategy",
    type=click.Choice(["spread", "pack"]),
    default="spread",
    show_default=True,
    help="Where the rules leave a choice: each service even over nodes, or the fewest nodes.",
)
@click.option("--balance-all", is_flag=True, help="Also move services that have no rules.")
@click.option("--dry-run", is_flag=True, help="Log what it would do next, and write nothing.")
@click.option("--metrics", metavar="[HOST]:PORT", help="Serve /metrics and /healthz there.")
def command(
    endpoint: Endpoint,
    settle: float,
    move_timeout: float,
    strategy: str,
    balance_all: bool,
    dry_run: bool,
    metrics: str | None,
) -> None:
    """Keep a Swarm to its rules, until stopped.

    It moves tasks to where their rules want them, one at a time, and keeps the node labels that
    hold hard rules. Each action is a line on standard error.

    \b
    Examples:
      roost controller
      roost controller -H ssh://admin@pi --settle 30 --metrics 127.0.0.1:9464
    """
    import asyncio
    import gc

    from roost.model import Strategy
    from roost.runtime import Monitor, until_signalled
    from roost.swarm.controller import Controller, Settings

    settings = Settings(
        settle=settle,
        move_timeout=move_timeout,
        strategy=Strategy(strategy),
        moves_all=balance_all,
        dry_run=dry_run,
    )

    async def run() -> None:
        monitor = Monitor()
        async with AsyncExitStack() as stack:
            if metrics:
                await stack.enter_async_context(monitor.serve(metrics))
            client = await stack.enter_async_context(DockerClient(endpoint))
            await Controller(client, settings, monitor).run()

    gc.freeze()  # Spares each collection a walk through all that was imported.
    asyncio.run(until_signalled(run()))
