"""The three lists that describe a Swarm."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from roost.clients.docker.client import DockerClient
from roost.clients.docker.errors import DockerError
from roost.clients.http.errors import UNREADABLE, Unreachable
from roost.formats.docker_json import Service, SwarmNode, Task
from roost.formats.docker_json.paused_updates import with_spent_pauses

_Listed = TypeVar("_Listed")

_NODES = msgspec.json.Decoder(list[SwarmNode] | None)
_SERVICES = msgspec.json.Decoder(list[Service] | None)
_TASKS = msgspec.json.Decoder(list[Task] | None)


class RawSwarm(NamedTuple):
    """As Docker sent them. Two are equal if nothing has changed."""

    nodes: bytes
    services: bytes
    tasks: bytes


class SwarmLists(NamedTuple):
    nodes: Sequence[SwarmNode]
    services: Sequence[Service]
    tasks: Sequence[Task]


async def fetch_swarm(client: DockerClient) -> RawSwarm:
    """Tasks come last: a write that names a service's version must not rest on older tasks."""
    nodes = await client.get_raw("/nodes")
    services = await client.get_raw("/services")
    return RawSwarm(nodes, services, await client.get_raw("/tasks"))


def decode_swarm(raw: RawSwarm) -> SwarmLists:
    services = _decode(_SERVICES, raw.services)
    if any(service.has_paused_update for service in services):
        services = with_spent_pauses(services, raw.services, raw.tasks)
    return SwarmLists(_decode(_NODES, raw.nodes), services, _decode(_TASKS, raw.tasks))


async def inspect_service(client: DockerClient, service_id: str) -> tuple[dict[str, Any], Service]:
    """As Docker has it, and as roost reads it. With `insertDefaults`, a write restarts tasks."""
    found = await client.get(f"/services/{service_id}")
    service = msgspec.convert(found, Service)
    if service.has_paused_update:
        tasks = await client.get_raw("/tasks", {"filters": {"service": [service.id]}})
        (service,) = with_spent_pauses([service], msgspec.json.encode([found]), tasks)
    return found, service


async def list_tasks(client: DockerClient, service_id: str) -> list[Task]:
    """A service that is gone has none."""
    try:
        raw = await client.get_raw("/tasks", {"filters": {"service": [service_id]}})
    except DockerError as error:
        if error.status == 404:
            return []
        raise
    return _decode(_TASKS, raw)


def _decode(decoder: "msgspec.json.Decoder[list[_Listed] | None]", raw: bytes) -> list[_Listed]:
    try:
        return decoder.decode(raw) or []
    except UNREADABLE as error:
        raise Unreachable(f"Docker's answer is not as roost expects it: {error}") from None
