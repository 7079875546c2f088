"""`roost controller`."""

import click

from roost.cli import options
from roost.cli.options import with_docker
from roost.clients.docker import ELECTION, DockerClient, Endpoint


@click.command("controller")
@with_docker
@options.seconds("--settle", 60, "How long a node must be steady before work moves to it.")
@options.seconds(
    "--move-timeout",
    300,
    "How long a moved task may take to start, with its image pull and health check.",
)
@options.strategy
@click.option("--balance-all", is_flag=True, help="Also move services that have no rules.")
@click.option("--dry-run", is_flag=True, help="Log what it would do next, and write nothing.")
@options.metrics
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
    from roost.backends.swarm.controller import Settings, SwarmController
    from roost.cli.serving import serve
    from roost.model import Strategy

    settings = Settings(
        settle=settle,
        move_timeout=move_timeout,
        strategy=Strategy(strategy),
        moves_all=balance_all,
        dry_run=dry_run,
    )
    serve(
        lambda: DockerClient(endpoint, patience=ELECTION),
        lambda client, monitor: SwarmController(client, settings, monitor).run(),
        metrics,
    )
