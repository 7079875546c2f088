"""Reads a live cluster: a Swarm, a gateway's engines, or Kubernetes."""

import os
from functools import cached_property
from typing import TYPE_CHECKING

from roost.cli.choosing import Signs, first_given, means_kubernetes
from roost.cli.connection import run_with_client, run_with_kube
from roost.cli.exits import ExitCode, Failure
from roost.cli.inputs import Inputs
from roost.docker import (
    BadEndpoint,
    DockerClient,
    DockerError,
    Endpoint,
    Unreachable,
    find_endpoint,
)
from roost.docker.swarm_lists import RawSwarm, SwarmLists, decode_swarm, fetch_swarm
from roost.formats import recognise
from roost.formats.docker_json import read_swarm
from roost.formats.docker_json.fleets import FleetSnapshot, decode_fleet, read_fleet
from roost.formats.load import collector_paused
from roost.formats.reading import Reading
from roost.model import InputError, Origin

if TYPE_CHECKING:
    from roost.formats.kubernetes.listed import Listed
    from roost.kube import Access

_WITHOUT_A_CLUSTER = (
    "To plan without a live cluster, describe the nodes with --cluster FILE. "
    "The file can be as short as `nodes: [{name: node, count: 3}]`."
)


class LiveCluster:
    """The one that a command's flags, its files or this machine's settings name."""

    def __init__(self, flags: Inputs) -> None:
        self._flags = flags

    def kubernetes(self, inputs: recognise.Inputs) -> "Listed | None":
        flags = self._flags
        if not is_kubernetes(flags, inputs):
            return None
        from roost.kube import NoCluster, find_access

        is_named = flags.kubeconfig or flags.kube_context
        try:
            return list_kubernetes(find_access(flags.kubeconfig, flags.kube_context, os.environ))
        except NoCluster as error:
            if is_named or not inputs.manifests:
                raise
            problem = f"These are Kubernetes manifests. {error} {_WITHOUT_A_CLUSTER}"
            raise InputError(inputs.manifests[0].origin(), problem) from None
        except Unreachable as error:
            if is_named:
                raise
            raise _out_of_reach(error) from None

    def is_gateway(self) -> bool:
        return isinstance(self._answer, FleetSnapshot)

    def docker(self, stack: str | None) -> Reading:
        answer = self._answer
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, FleetSnapshot):
            return read_fleet(answer, stack)
        return read_swarm(*answer, stack)

    @cached_property
    def _answer(self) -> FleetSnapshot | SwarmLists | Exception:
        """A failure is kept for later, so that a fault in the files is told first."""
        host, context = self._flags.host, self._flags.docker_context
        try:
            endpoint = find_endpoint(host, context, os.environ)
            return read_live(endpoint, as_swarm=self._flags.run_as == "stack")
        except BadEndpoint as error:
            return error
        except (Unreachable, DockerError) as error:
            if host or context:
                return error
            return _out_of_reach(error)


def _out_of_reach(error: Exception) -> Failure:
    return Failure(ExitCode.UNREACHABLE, f"roost: {str(error).rstrip('.')}. {_WITHOUT_A_CLUSTER}")


def is_kubernetes(flags: Inputs, files: recognise.Inputs | None = None) -> bool:
    """Whether the live cluster that a command means is Kubernetes, and not Docker's."""
    files = files or recognise.Inputs()
    docker = {
        "-H": flags.host,
        "--docker-context": flags.docker_context,
        "A Compose file": files.compose,
    }
    kubernetes = {
        "--kubeconfig": flags.kubeconfig,
        "--kube-context": flags.kube_context,
        "a manifest": files.manifests,
    }
    return means_kubernetes(
        Signs(first_given(docker), bool(flags.stack or flags.run_as)),
        Signs(first_given(kubernetes), bool(flags.namespace)),
    )


def list_kubernetes(access: "Access") -> "Listed":
    from roost.kube.listing import list_cluster

    with collector_paused():
        return run_with_kube(access, list_cluster)


def read_live(endpoint: Endpoint, *, as_swarm: bool) -> FleetSnapshot | SwarmLists:
    """With `as_swarm`, a gateway is only the way to its manager."""

    async def fetch(client: DockerClient) -> bytes | RawSwarm:
        try:
            if not as_swarm:
                return await client.get_raw("/roost/cluster")
        except DockerError as error:
            if error.status not in (403, 404):  # An engine, or a proxy that lists what it allows.
                raise
        return await fetch_swarm(client)

    answer = run_with_client(endpoint, fetch)
    if isinstance(answer, RawSwarm):
        return decode_swarm(answer)
    return decode_fleet(answer, Origin("", endpoint.url))
