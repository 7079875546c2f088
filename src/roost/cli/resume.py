"""`roost resume`."""

import click

from roost.cli.connection import run_with_client, with_docker
from roost.cli.dialogue import tell
from roost.docker import Endpoint


@click.command("resume")
@with_docker
@click.argument("service", required=False)
def command(endpoint: Endpoint, service: str | None) -> None:
    """End a pause of one service, or every pause, and allow failed moves another try.

    \b
    Example:
      roost resume shop_api
    """
    from roost.swarm.incidents import resume

    resumed = run_with_client(endpoint, lambda client: resume(client, service))
    tell(f"roost has resumed for {resumed}.")
