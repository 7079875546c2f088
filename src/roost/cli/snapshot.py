"""`roost snapshot`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from roost.cli.connection import with_docker

if TYPE_CHECKING:
    from roost.docker import Endpoint


@click.command("snapshot")
@with_docker
@click.option(
    "--keep-label",
    "keep_labels",
    multiple=True,
    metavar="NAME",
    help="Keep this label of services, containers or nodes, whatever it holds. Repeatable.",
)
@click.option(
    "--as",
    "run_as",
    type=click.Choice(["stack", "engines"]),
    default="engines",
    help="What to save of a gateway: its engines (the default), or the Swarm behind it.",
)
def command(endpoint: "Endpoint", keep_labels: tuple[str, ...], run_as: str) -> None:
    """Save a live Swarm or gateway as a file for --cluster, on standard output.

    It holds only what placement reads: no environment, commands or mount options, no label of a
    service that no rule reads, and no label that looks like a credential.

    \b
    Examples:
      roost snapshot > swarm.json
      roost snapshot -H ssh://admin@pi --keep-label team > swarm.json
    """
    from roost.cli.live import read_live
    from roost.cli.terminal import write_bytes
    from roost.formats.docker_json.fleets import FleetSnapshot, redacted
    from roost.formats.docker_json.snapshot import Snapshot, take_snapshot
    from roost.model.wording import count_of

    live = read_live(endpoint, as_swarm=run_as == "stack")
    taken = datetime.now(UTC).isoformat(timespec="seconds")
    snapshot: FleetSnapshot | Snapshot
    if isinstance(live, FleetSnapshot):
        snapshot = redacted(live, taken, keep_labels)
        saved = count_of(len(live.engines), "engine"), count_of(len(live.containers), "container")
    else:
        snapshot = take_snapshot(*live, taken, keep_labels)
        saved = count_of(len(live.nodes), "node"), count_of(len(live.services), "service")
    write_bytes([snapshot.encode()])
    said = f"Saved {' and '.join(saved)}."
    if snapshot.withheld:
        said += f" Left out {count_of(len(snapshot.withheld), 'label')}, listed under `withheld`."
    click.echo(said, err=True)
