"""`roost status`."""

import sys

import click

from roost.cli import options
from roost.cli.connection import run_with_client, with_docker
from roost.cli.exits import ExitCode
from roost.docker import Endpoint


@click.command("status")
@with_docker
@options.output("table", "json")
@options.complete
def command(endpoint: Endpoint, output: str, complete: bool) -> None:
    """Show a Swarm's rules, met and unmet, its pins, and whether a controller is alive.

    Exits with 1 if a service that roost looks after lacks running tasks, breaks a hard rule, or
    has lost its rules.

    \b
    Example:
      roost status -H ssh://admin@pi
    """
    from roost.cli.terminal import page_for, warn_of, write_bytes, write_page
    from roost.report.standing import standing_json, write_standing
    from roost.swarm.status import read_standing

    standing = run_with_client(endpoint, read_standing)
    warn_of(standing.warnings, complete=complete)
    if output == "json":
        write_bytes([standing_json(standing)])
    else:
        page = page_for(sys.stdout, complete=complete)
        write_standing(page, standing)
        write_page(page)
    if not all(service.is_sound for service in standing.services):
        raise click.exceptions.Exit(ExitCode.LEFT_OUT)
