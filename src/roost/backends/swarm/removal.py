"""Takes roost out of a Swarm, restarting nothing: constraints first, and then node labels."""

import asyncio
from collections.abc import Iterator, Mapping

from msgspec import Struct

from roost.backends.swarm import history
from roost.backends.swarm.errors import Outdated, Unsafe
from roost.backends.swarm.scaling import unwind
from roost.backends.swarm.shared_state import read_shared_state, remove_shared_state
from roost.backends.swarm.steering import reactivate
from roost.backends.swarm.view import (
    Observer,
    View,
    has_unplaced_replica,
    held_volumes,
    is_damaged,
    is_steered,
)
from roost.backends.swarm.writer import Writer
from roost.clients.docker import DockerClient
from roost.formats.docker_json import Service
from roost.formats.docker_json.overlays import Spec, authored, placement_of
from roost.formats.docker_json.schema import Placement
from roost.formats.node_labels import HELD_LABEL, is_fence_constraint

_PREFIX = "roost."


class Traces(Struct, frozen=True):
    services: tuple[Service, ...]
    node_labels: Mapping[str, tuple[str, ...]]
    """By node ID."""
    kept: tuple[str, ...]
    """What can't be taken out now, and why."""


def find_traces(view: View) -> Traces:
    services, kept, still_used = [], [], set[str]()
    for name, service in view.services.items():
        obstacle = _obstacle(view, name) if _has_traces(service) else None
        if obstacle:
            kept.append(f"{service.spec.name} {obstacle}")
        elif _has_traces(service):
            services.append(service)
        # A task would be killed along with a label that its constraint tests.
        still_used.update(_node_tests(service, with_roosts=obstacle is not None))
    labels = {
        node.id: tuple(
            label
            for label in node.spec.labels or ()
            if label.startswith(_PREFIX) and f"node.labels.{label}" not in still_used
        )
        for node in view.nodes.values()
    }
    return Traces(tuple(services), {k: v for k, v in labels.items() if v}, tuple(kept))


async def has_live_controller(client: DockerClient) -> bool:
    """A killed controller's last heartbeat lasts a while, so this waits for the next one."""
    first = shared = await read_shared_state(client)
    while shared.has_controller(client.now()):
        if shared.controller != first.controller:
            return True
        await asyncio.sleep(0.5)
        shared = await read_shared_state(client)
    return False


async def clean_up(writer: Writer) -> list[str]:
    """Returns what had to stay. The caller holds the lease."""
    observer, failed = Observer(writer.client), []
    for service in find_traces(await observer.look()).services:
        try:
            await unwind(writer, service.id)
            await writer.change_service(service.id, _without_roost)
            await writer.disarm_rollback(service.id)  # Its constraint would find no label.
        except Outdated as error:
            failed.append(str(error))
    view = await observer.look()
    traces = find_traces(view)
    for node_id, labels in () if traces.services else traces.node_labels.items():
        try:
            if HELD_LABEL in labels:
                await reactivate(writer, view, node_id)
            await writer.change_node(view, node_id, dict.fromkeys(labels), exact=False)
        except (Outdated, Unsafe) as error:
            failed.append(str(error))
    return [*traces.kept, *failed]


async def remove_configs(client: DockerClient) -> None:
    await history.forget(client)
    await remove_shared_state(client)


def _has_traces(service: Service) -> bool:
    placement = service.spec.task_template.placement or Placement()
    return any(label.startswith(_PREFIX) for label in service.spec.labels or ()) or any(
        map(is_fence_constraint, placement.constraints or ())
    )


def _obstacle(view: View, name: str) -> str | None:
    service = view.services[name]
    if service.is_job:
        return "is a job, which any write would run again"
    if is_damaged(service):
        return "has a label of roost's that can't be read"
    if held_volumes(view.workloads[name]) and has_unplaced_replica(view.tasks_of(service)):
        return "waits for its data, and would start on an empty volume"
    if service.has_paused_update:
        return "has a paused update, which any write would resume"
    return "is being updated" if service.is_updating and not is_steered(service) else None


def _node_tests(service: Service, *, with_roosts: bool) -> Iterator[str]:
    placement = service.spec.task_template.placement or Placement()
    for text in placement.constraints or ():
        if with_roosts or not is_fence_constraint(text):
            yield text.replace("!=", "==").partition("==")[0].strip()


def _without_roost(spec: Spec) -> Spec:
    spec = authored(spec)
    labels = (spec.get("Labels") or {}).items()
    spec["Labels"] = {name: text for name, text in labels if not name.startswith(_PREFIX)}
    placement = placement_of(spec)
    if constraints := placement.get("Constraints"):
        placement["Constraints"] = [text for text in constraints if not is_fence_constraint(text)]
    return spec
