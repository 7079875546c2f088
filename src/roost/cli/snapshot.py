"""`roost snapshot`."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from roost.cli import options

if TYPE_CHECKING:
    from roost.clients.docker import Endpoint
    from roost.clients.kube import Access


@click.command("snapshot")
@options.docker
@options.kubernetes
@click.option(
    "--keep-label",
    "keep_labels",
    multiple=True,
    metavar="NAME",
    help="Keep this label of services, pods or nodes, whatever it holds. Repeatable.",
)
@options.run_as("What to save of a gateway: its engines (the default), or the Swarm behind it.")
def command(
    host: str | None,
    docker_context: str | None,
    kubeconfig: str | None,
    kube_context: str | None,
    keep_labels: tuple[str, ...],
    run_as: str | None,
) -> None:
    """Save a live Swarm, gateway or Kubernetes cluster as a file for --cluster, on standard output.

    It holds only what placement reads: no environment, commands or mount options, and no label
    that looks like a credential.

    \b
    Examples:
      roost snapshot > cluster.json
      roost snapshot -H ssh://admin@pi --keep-label team > swarm.json
      roost snapshot --kube-context prod > prod.json
    """
    from roost.clients.docker import find_endpoint
    from roost.clients.kube import find_access
    from roost.inputs.live import Signs, first_given, means_kubernetes

    docker = first_given({"-H": host, "--docker-context": docker_context, "--as": run_as})
    kubernetes = first_given({"--kubeconfig": kubeconfig, "--kube-context": kube_context})
    taken = datetime.now(UTC).isoformat(timespec="seconds")
    if means_kubernetes(Signs(docker), Signs(kubernetes)):
        _save_kubernetes(find_access(kubeconfig, kube_context, os.environ), taken, keep_labels)
    else:
        endpoint = find_endpoint(host, docker_context, os.environ)
        _save_docker(endpoint, taken, keep_labels, as_swarm=run_as == "stack")


def _save_docker(
    endpoint: "Endpoint", taken: str, keep_labels: Sequence[str], *, as_swarm: bool
) -> None:
    from roost.cli.terminal import write_bytes
    from roost.formats.docker_json.fleet_snapshot import FleetSnapshot
    from roost.formats.docker_json.fleets import redacted
    from roost.formats.docker_json.snapshot import SwarmSnapshot, take_snapshot
    from roost.inputs.live import read_live
    from roost.report.as_json import without_controls

    live = read_live(endpoint, as_swarm=as_swarm)
    snapshot: FleetSnapshot | SwarmSnapshot
    if isinstance(live, FleetSnapshot):
        snapshot = redacted(live, taken, keep_labels)
        saved = {"engine": len(live.engines), "container": len(live.containers)}
    else:
        snapshot = take_snapshot(*live, taken, keep_labels)
        saved = {"node": len(live.nodes), "service": len(live.services)}
    write_bytes([without_controls(snapshot.encode())])
    _tell(saved, len(snapshot.withheld))


def _save_kubernetes(access: "Access", taken: str, keep_labels: Sequence[str]) -> None:
    from roost.cli.terminal import remark, write_bytes
    from roost.formats.kubernetes.snapshot import take_snapshot
    from roost.inputs.live import list_kubernetes
    from roost.report.as_json import without_controls

    listed = list_kubernetes(access)
    header, parts = take_snapshot(listed, taken, keep_labels)
    write_bytes(map(without_controls, parts))
    for warning in listed.warnings():
        remark(f"warning: {warning.origin.text}: {warning.why}")
    saved = {"node": len(listed.objects["Node"]), "pod": len(listed.objects["Pod"])}
    _tell(saved, len(header.withheld))


def _tell(saved: dict[str, int], withheld: int) -> None:
    from roost.model.wording import count_of

    said = f"Saved {' and '.join(count_of(count, noun) for noun, count in saved.items())}."
    if withheld:
        said += f" Left out {count_of(withheld, 'label')}, listed under `withheld`."
    click.echo(said, err=True)
