"""`roost status`."""

import sys

import click

from roost.cli import options
from roost.cli.exits import ExitCode
from roost.cli.options import with_docker
from roost.clients.blocking import run_with_client
from roost.clients.docker import Endpoint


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
    from roost.backends.swarm.status import read_status
    from roost.cli.terminal import page_for, warn_of, write_bytes, write_page
    from roost.report.status import status_json, write_status

    status = run_with_client(endpoint, read_status)
    warn_of(status.warnings, complete=complete)
    if output == "json":
        write_bytes([status_json(status)])
    else:
        page = page_for(sys.stdout, complete=complete)
        write_status(page, status)
        write_page(page)
    if not all(service.is_sound for service in status.services):
        raise click.exceptions.Exit(ExitCode.LEFT_OUT)
