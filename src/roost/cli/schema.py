"""`roost schema`."""

import json

import click

from roost.schemas import NAMES, schema_called


@click.command("schema")
@click.argument("name", type=click.Choice(NAMES), metavar="NAME")
def command(name: str) -> None:
    """Print a JSON Schema (2020-12), for an editor or a script.

    \b
    NAME is one of:
      cluster     the cluster file
      x-roost     the rules in a Compose file
      plan, explain, check, rebalance, drain, size, status
                  what each prints with -o json
      snapshot-swarm, snapshot-gateway, snapshot-kubernetes
                  what `roost snapshot` prints

    \b
    Example:
      roost schema cluster > cluster.schema.json
    """
    from roost.cli.terminal import write_bytes

    write_bytes([json.dumps(schema_called(name), indent=2).encode(), b"\n"])
