"""Clears up after a roost that was killed in mid-step. Only the lease's holder may call it."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from roost.docker import DockerClient
from roost.formats.docker_json import Service
from roost.formats.docker_json.overlays import HELD_LABEL, STEERING_LABEL
from roost.swarm import history
from roost.swarm.errors import Outdated, Unsafe
from roost.swarm.steering import let_go, release
from roost.swarm.view import View, has_unplaced_replica, is_damaged, is_steered
from roost.swarm.writer import Writer


class Leftovers(Struct, frozen=True):
    steered: tuple[Service, ...] = ()
    held_nodes: tuple[str, ...] = ()
    armed: tuple[Service, ...] = ()
    """A stock rollback of these would bring steering back."""

    def __bool__(self) -> bool:
        return bool(self.steered or self.held_nodes or self.armed)

    def describe(self, view: View) -> Iterator[tuple[str, dict[str, Any]]]:
        for node_id in self.held_nodes:
            yield _held(view, node_id)
        for service in self.steered:
            yield _steered(service)


def has_paused_update(service: Service) -> bool:
    return service.update_status is not None and "paused" in service.update_status.state


def find_leftovers(view: View, in_use: Collection[str] = ()) -> Leftovers:
    """`in_use` has the IDs of the services and nodes that the caller itself is steering."""
    steered, armed = [], []
    for service in view.services.values():
        previous = (service.previous_spec and service.previous_spec.labels) or ()
        if not is_steered(service) and STEERING_LABEL not in previous:
            continue
        if service.id in in_use or service.is_job or is_damaged(service):
            continue
        # roost's own updates never pause. To write to a user's would resume a failing rollout.
        if is_steered(service) and not has_paused_update(service):
            steered.append(service)
        elif not service.is_updating and not has_unplaced_replica(view.tasks_of(service)):
            armed.append(service)
    held = [
        node.id
        for node in view.nodes.values()
        if HELD_LABEL in (node.spec.labels or ()) and node.id not in in_use
    ]
    return Leftovers(tuple(steered), tuple(held), tuple(armed))


async def tidy(writer: Writer, view: View, leftovers: Leftovers | None = None) -> bool:
    """Says whether there was anything to clear up. If so, the view is out of date."""
    leftovers = find_leftovers(view) if leftovers is None else leftovers
    for service in leftovers.steered:
        if await release(writer, service.id):
            event, fields = _steered(service)
            writer.report(event, **fields)
    for service in leftovers.armed:
        with suppress(Outdated):
            await writer.disarm_rollback(service.id)
            why = "a stock rollback would have brought steering back"
            writer.report("disarm", service=service.spec.name, why=why)
    for node_id in leftovers.held_nodes:
        # While steering that was only just released is in the view, this may seem unsafe.
        with suppress(Unsafe):
            await let_go(writer, view, [node_id])
            event, fields = _held(view, node_id)
            writer.report(event, **fields)
    return bool(leftovers)


async def discard_orphaned_history(client: DockerClient) -> None:
    """A saved spec holds environment values, so it goes when its service does."""
    configs = await history.saved_configs(client)
    if not configs:
        return
    # Listed second, so that a service which was made in between is among them.
    existing = {service["ID"] for service in await client.get("/services") or ()}
    for config in configs:
        if config["Spec"]["Labels"][history.SAVED_LABEL] not in existing:
            await history.discard(client, config["ID"])


def _steered(service: Service) -> tuple[str, dict[str, Any]]:
    return "unpin", {"service": service.spec.name, "why": "its steering was left behind"}


def _held(view: View, node_id: str) -> tuple[str, dict[str, Any]]:
    why = "it was paused for a move, and left so"
    return "reactivate", {"node": view.node_name(node_id), "why": why}
