"""`roost snapshot`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from roost.cli.connection import read_live_swarm, with_docker

if TYPE_CHECKING:
    from roost.docker import Endpoint


@click.command("snapshot")
@with_docker
@click.option(
    "--keep-label",
    "keep_labels",
    multiple=True,
    metavar="NAME",
    help="Keep this label of services or nodes, whatever it holds. Repeatable.",
)
def command(endpoint: "Endpoint", keep_labels: tuple[str, ...]) -> None:
    """Save a live Swarm as a file for --cluster, on standard output.

    It holds only what placement reads: no environment, commands or mount options, no label of a
    service that no rule reads, and no label that looks like a credential.

    \b
    Examples:
      roost snapshot > swarm.json
      roost snapshot -H ssh://admin@pi --keep-label team > swarm.json
    """
    from roost.cli.terminal import write_bytes
    from roost.formats.docker_json.snapshot import take_snapshot
    from roost.model.wording import count_of

    nodes, services, tasks = read_live_swarm(endpoint)
    taken = datetime.now(UTC).isoformat(timespec="seconds")
    snapshot = take_snapshot(nodes, services, tasks, taken, keep_labels)
    write_bytes([snapshot.encode()])
    said = f"Saved {count_of(len(nodes), 'node')} and {count_of(len(services), 'service')}."
    if snapshot.withheld:
        said += f" Left out {count_of(len(snapshot.withheld), 'label')}, listed under `withheld`."
    click.echo(said, err=True)
