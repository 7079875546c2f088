"""Clears up after a roost that was killed in mid-step. Only the lease's holder may call it."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from roost.backends.swarm import history
from roost.backends.swarm.errors import Inexact, Outdated, Unsafe
from roost.backends.swarm.scaling import is_replica_starting, unwind
from roost.backends.swarm.steering import reactivate
from roost.backends.swarm.view import View, has_unplaced_replica, is_damaged, is_steered
from roost.backends.swarm.writer import Writer
from roost.clients.docker import DockerClient
from roost.formats.docker_json import Service
from roost.formats.docker_json.overlays import STEERING_LABEL, Overlay, overlay_in
from roost.formats.docker_json.tasks import epoch_seconds
from roost.formats.node_labels import HELD_LABEL

# A replica that never gets healthy must not keep the count raised for good.
_SECONDS_TO_STAND_IN = 300


class Leftovers(Struct, frozen=True):
    """False when none can be cleared up now."""

    steered: tuple[Service, ...] = ()
    held_nodes: tuple[str, ...] = ()
    armed: tuple[Service, ...] = ()
    """A stock rollback of these would bring steering back."""
    deferred: tuple[Service, ...] = ()
    """Steered, but a write would resume or upset a user's rollout."""
    standing_in: tuple[Service, ...] = ()
    """With a dropped move's added task, which stays while another replica starts."""
    patient: bool = False
    """Whether those are waited for."""
    own: Collection[str] = ()

    def __bool__(self) -> bool:
        return bool(self.steered or self.held_nodes or self.armed)

    def describe(self, view: View) -> Iterator[tuple[str, dict[str, Any]]]:
        for node_id in self.held_nodes:
            yield _held(view, node_id)
        for service in self.steered:
            yield _steered(service)


def awaits_its_rollout(service: Service) -> bool:
    """Whether its steering had better stay until a user's update is over.

    roost's own updates never pause. A count alone forbids nothing, and so can wait.
    """
    overlay = overlay_in(service.spec.labels, STEERING_LABEL)
    return service.has_paused_update or (service.is_updating and _is_only_a_count(overlay))


def find_leftovers(
    view: View, claimed: Collection[str], *, patient: bool = True, own: Collection[str] = ()
) -> Leftovers:
    """`claimed` has Docker's names of the services that a live roost is at work on.

    The caller is about to write its `own` anew, so those are never waited for.
    """
    steered, armed, deferred, standing_in = (list[Service]() for _ in range(4))
    for service in view.services.values():
        if not is_steered(service) and STEERING_LABEL not in service.previous_labels:
            continue
        is_own = service.spec.name in own
        if (service.spec.name in claimed and not is_own) or service.is_job or is_damaged(service):
            continue
        if is_steered(service) and awaits_its_rollout(service):
            deferred.append(service)
        elif is_steered(service):
            waits = patient and not is_own and _stands_in(view, service)
            (standing_in if waits else steered).append(service)
        elif not service.is_updating and not has_unplaced_replica(view.tasks_of(service)):
            armed.append(service)
    held = [
        node.id
        for node in view.nodes.values()
        if (holder := (node.spec.labels or {}).get(HELD_LABEL)) is not None
        and (holder not in claimed or holder in own)
        and all(holder != service.spec.name for service in deferred)
    ]
    return Leftovers(
        tuple(steered), tuple(held), tuple(armed), tuple(deferred), tuple(standing_in), patient, own
    )


async def tidy(writer: Writer, view: View, leftovers: Leftovers) -> bool:
    """Says whether it cleared any up, after which the view is out of date."""
    is_changed = False
    for service in leftovers.steered:
        try:
            patient = leftovers.patient and service.spec.name not in leftovers.own
            patient = patient and _is_recently_written(view, service)
            if await unwind(writer, service.id, patient=patient):
                is_changed = True
                event, fields = _steered(service)
                writer.report(event, **fields)
        except (Inexact, Outdated, Unsafe) as error:  # One service must not hold up the others.
            writer.report("warning", service=service.spec.name, why=str(error))
    for service in leftovers.armed:
        with suppress(Outdated):
            await writer.disarm_rollback(service.id)
            is_changed = True
            why = "a stock rollback would have brought steering back"
            writer.report("disarm", service=service.spec.name, why=why)
    for node_id in leftovers.held_nodes:
        # While steering still excludes the node's tasks, that would kill them.
        with suppress(Unsafe, Outdated):
            if HELD_LABEL in ((now := await writer.look()).nodes[node_id].spec.labels or ()):
                await reactivate(writer, now, node_id)
            is_changed = True
            event, fields = _held(view, node_id)
            writer.report(event, **fields)
    return is_changed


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


def _is_only_a_count(overlay: Overlay | None) -> bool:
    return bool(overlay and not overlay.constraints and overlay.fields.keys() <= {"Replicas"})


def _is_recently_written(view: View, service: Service) -> bool:
    return abs(view.now - epoch_seconds(service.updated_at)) < _SECONDS_TO_STAND_IN


def _stands_in(view: View, service: Service) -> bool:
    overlay = overlay_in(service.spec.labels, STEERING_LABEL)
    return (
        overlay is not None
        and bool(overlay.slots)
        and _is_only_a_count(overlay)
        and _is_recently_written(view, service)
        and is_replica_starting(view.tasks_of(service), overlay.slots)
    )


def _steered(service: Service) -> tuple[str, dict[str, Any]]:
    return "unpin", {"service": service.spec.name, "why": "its steering was left behind"}


def _held(view: View, node_id: str) -> tuple[str, dict[str, Any]]:
    why = "roost had paused it, and left it so"
    return "reactivate", {"node": view.node_name(node_id), "why": why}
