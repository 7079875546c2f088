"""`roost pause`."""

import click

from roost.cli.connection import run_with_client, with_docker
from roost.cli.dialogue import tell
from roost.docker import Endpoint


@click.command("pause")
@with_docker
@click.argument("service", required=False)
def command(endpoint: Endpoint, service: str | None) -> None:
    """Stop the controller from touching a service, or any service, until `roost resume`.

    A move under way is called off. Hard rules still hold, but services that must be together no
    longer fail over.

    \b
    Example:
      roost pause shop_api
    """
    from roost.swarm.incidents import pause

    paused = run_with_client(endpoint, lambda client: pause(client, service))
    tell(f"roost is paused for {paused}.")
