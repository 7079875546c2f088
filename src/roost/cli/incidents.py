"""What an operator does in a hurry: `roost pause`, `resume`, `unpin` and `rollback`."""

import click

from roost.cli.options import with_docker
from roost.cli.terminal import remark, tell, tell_of_wait
from roost.clients.blocking import run_with_client
from roost.clients.docker import Endpoint


@click.command("pause")
@with_docker
@click.argument("service", required=False)
def pause_command(endpoint: Endpoint, service: str | None) -> None:
    """Stop the controller from moving a service, or any service, until `roost resume`.

    A move under way is called off. Hard rules still hold, and services still fail over.

    \b
    Example:
      roost pause shop_api
    """
    from roost.backends.swarm.incidents import pause

    paused = run_with_client(endpoint, lambda client: pause(client, service))
    tell(f"roost is paused for {paused}.")


@click.command("resume")
@with_docker
@click.argument("service", required=False)
def resume_command(endpoint: Endpoint, service: str | None) -> None:
    """End a pause of one service, or every pause, and allow failed moves another try.

    \b
    Example:
      roost resume shop_api
    """
    from roost.backends.swarm.incidents import resume

    resumed = run_with_client(endpoint, lambda client: resume(client, service))
    tell(f"roost has resumed for {resumed}.")


@click.command("unpin")
@with_docker
@click.argument("service", required=False)
def unpin_command(endpoint: Endpoint, service: str | None) -> None:
    """Undo the steering of a service, or of all, at once.

    A live controller may begin the move again; `roost pause` prevents that.

    \b
    Example:
      roost unpin shop_api
    """
    from roost.backends.swarm.incidents import unpin

    for line in run_with_client(endpoint, lambda client: unpin(client, service)) or ["No pin."]:
        tell(line)


@click.command("rollback")
@with_docker
@click.argument("service")
def rollback_command(endpoint: Endpoint, service: str) -> None:
    """Go back to the spec that a service had before its last real change.

    `docker service rollback` knows only the spec before the last write, which may have been a move.
    A second rollback undoes the first.

    \b
    Example:
      roost rollback shop_api
    """
    from roost.backends.swarm.rollback import roll_back

    name = run_with_client(
        endpoint, lambda client: roll_back(client, service, tell_of_wait, remark)
    )
    tell(f"{name} is going back to its previous spec; `docker service ps {name}` shows how far.")
