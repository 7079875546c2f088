"""`roost unpin`."""

import click

from roost.cli.connection import run_with_client, with_docker
from roost.cli.dialogue import tell
from roost.docker import Endpoint


@click.command("unpin")
@with_docker
@click.argument("service", required=False)
def command(endpoint: Endpoint, service: str | None) -> None:
    """Undo the steering of a service, or of all, at once.

    A live controller may begin the move again; `roost pause` prevents that.

    \b
    Example:
      roost unpin shop_api
    """
    from roost.swarm.incidents import unpin

    for line in run_with_client(endpoint, lambda client: unpin(client, service)) or ["No pin."]:
        tell(line)
