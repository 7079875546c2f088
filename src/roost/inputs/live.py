"""Finds and reads the live cluster that is meant: a Swarm, a gateway's engines, or Kubernetes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from roost.clients.blocking import run_with_client, run_with_kube
from roost.clients.docker import (
    BadEndpoint,
    DockerClient,
    DockerError,
    Endpoint,
    Unreachable,
    find_endpoint,
)
from roost.clients.docker.swarm_lists import RawSwarm, SwarmLists, decode_swarm, fetch_swarm
from roost.formats.docker_json import read_swarm
from roost.formats.docker_json.fleet_snapshot import FleetSnapshot
from roost.formats.docker_json.fleets import decode_fleet, read_fleet
from roost.formats.reading import Reading, collector_paused
from roost.inputs import recognise
from roost.model import InputError, Origin

if TYPE_CHECKING:
    from roost.clients.kube import Access
    from roost.formats.kubernetes.listed import Listed

_WITHOUT_A_CLUSTER = (
    "To plan without a live cluster, describe the nodes with --cluster FILE. "
    "The file can be as short as `nodes: [{name: node, count: 3}]`."
)


class UnclearCluster(ValueError):
    """The flags and the settings don't say which live cluster is meant."""


@dataclass(frozen=True, kw_only=True)
class Flags:
    """Those of a command that point to a live cluster."""

    host: str | None = None
    docker_context: str | None = None
    stack: str | None = None
    run_as: Literal["stack", "engines"] | None = None
    kubeconfig: str | None = None
    kube_context: str | None = None
    namespace: str | None = None


class LiveCluster:
    """The one that a command's flags, its files or this machine's settings name."""

    def __init__(self, flags: Flags) -> None:
        self.flags = flags

    def kubernetes(self, inputs: recognise.SortedFiles) -> "Listed | None":
        flags = self.flags
        if not is_kubernetes(flags, inputs):
            return None
        from roost.clients.kube import NoCluster, find_access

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
        host, context = self.flags.host, self.flags.docker_context
        try:
            endpoint = find_endpoint(host, context, os.environ)
            return read_live(endpoint, as_swarm=self.flags.run_as == "stack")
        except BadEndpoint as error:
            return error
        except (Unreachable, DockerError) as error:
            if host or context:
                return error
            return _out_of_reach(error)


def _out_of_reach(error: Exception) -> Unreachable:
    return Unreachable(f"{str(error).rstrip('.')}. {_WITHOUT_A_CLUSTER}")


def is_kubernetes(flags: Flags, files: recognise.SortedFiles | None = None) -> bool:
    """Whether the live cluster that a command means is Kubernetes, and not Docker's."""
    files = files or recognise.SortedFiles()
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
    from roost.clients.kube.listing import list_cluster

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


@dataclass(frozen=True)
class Signs:
    """What on the command line points to one of the two, in words for a message."""

    firm: str = ""
    """An address, or the kind of the files."""
    faint: bool = False
    """A flag that only this one has a use for, such as -n."""


def means_kubernetes(docker: Signs, kubernetes: Signs) -> bool:
    if docker.firm and kubernetes.firm:
        raise UnclearCluster(
            f"{docker.firm} is for Docker and {kubernetes.firm} for Kubernetes, and one live "
            "cluster can't be both. Leave one out, or give the nodes with --cluster FILE."
        )
    if docker.firm or kubernetes.firm:
        return bool(kubernetes.firm)
    if not (context := _kubernetes_here()):
        return False
    if not (endpoint := _docker_here()):
        return True
    if docker.faint != kubernetes.faint:
        return kubernetes.faint
    raise UnclearCluster(
        f"Both Docker ({endpoint}) and Kubernetes ({context}) are set up here. Say which with "
        "-H or --docker-context, or with --kubeconfig or --kube-context."
    )


def first_given(flags: Mapping[str, object]) -> str:
    return next((words for words, value in flags.items() if value), "")


def _kubernetes_here() -> str:
    from roost.clients.http.errors import BadEndpoint
    from roost.clients.kube import NoCluster, find_access
    from roost.model import InputError

    try:
        return f"context {find_access(None, None, os.environ).name}"
    except NoCluster:
        return ""
    except (InputError, BadEndpoint):
        return "with a fault in its settings"


def _docker_here() -> str:
    from roost.clients.docker import BadEndpoint, find_endpoint

    try:
        endpoint = find_endpoint(None, None, os.environ)
    except BadEndpoint:
        return "with a fault in its settings"
    is_absent = endpoint.address.scheme == "unix" and not os.path.exists(endpoint.address.path)
    return "" if is_absent else endpoint.url
