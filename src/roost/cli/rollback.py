"""`roost rollback`."""

import click

from roost.cli.connection import run_with_client, with_docker
from roost.cli.dialogue import remark, tell, tell_of_wait
from roost.docker import Endpoint


@click.command("rollback")
@with_docker
@click.argument("service")
def command(endpoint: Endpoint, service: str) -> None:
    """Go back to the spec that a service had before its last real change.

    `docker service rollback` knows only the spec before the last write, which may have been a move.
    A second rollback undoes the first.

    \b
    Example:
      roost rollback shop_api
    """
    from roost.swarm.rollback import roll_back

    name = run_with_client(
        endpoint, lambda client: roll_back(client, service, tell_of_wait, remark)
    )
    tell(f"{name} is going back to its previous spec; `docker service ps {name}` shows how far.")
