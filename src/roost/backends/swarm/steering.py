"""Sends a service's next task to a chosen node, by changing its spec for a moment.

Swarm gives a new task to the allowed node with the fewest tasks of that service. A *nudge* is a
spread preference on a label that only the target has, which makes it compare the target with all
other nodes together, and forbids nothing. A *pin* is constraints: a hard rule while it lasts.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from roost.backends.swarm.errors import Outdated, Unsafe
from roost.backends.swarm.view import View, has_unplaced_replica
from roost.backends.swarm.writer import Writer
from roost.clients.docker.swarm_lists import list_tasks
from roost.formats.docker_json import Service, Task
from roost.formats.docker_json.overlays import (
    STEERING_LABEL,
    Spec,
    essence,
    overlay_in,
    same_to_user,
    with_overlay,
    without_overlay,
)
from roost.formats.docker_json.tasks import is_wanted
from roost.formats.node_labels import HELD_LABEL, NUDGE_PREFIX, YES

# No node has it, so new tasks stay pending. It makes no running task out of date.
NO_PLATFORM = [{"OS": "none", "Architecture": "none"}]
_SECOND = 10**9
_SECONDS_TO_WITHDRAW = 10
_SECONDS_TO_PLACE = 1


class Steering(Struct, frozen=True, kw_only=True):
    why: str
    target: str = ""
    slots: tuple[int, ...] = ()
    constraints: tuple[str, ...] = ()
    fields: Mapping[str, Any] = {}
    """As `with_overlay` takes them."""

    def laid_over(self, spec: Spec) -> Spec:
        return with_overlay(
            spec,
            STEERING_LABEL,
            constraints=self.constraints,
            fields=self.fields,
            why=self.why,
            target=self.target,
            slots=self.slots,
        )


def nudge_towards(node_id: str) -> list[dict[str, Any]]:
    """The preferences. The node needs `mark_for_nudges` first."""
    return [{"Spread": {"SpreadDescriptor": f"node.labels.{NUDGE_PREFIX}{node_id}"}}]


def one_at_a_time(order: str, *, only_task: bool = False, tasks: int = 1) -> dict[str, Any]:
    """An `UpdateConfig` under which Swarm replaces `tasks` tasks (0 is all), then waits an hour.

    When the `only_task` that is out of date fails, Swarm itself undoes the steering. It does that
    only where there is no delay.
    """
    return {
        "Parallelism": tasks,
        "Delay": 0 if only_task else 3600 * _SECOND,
        "FailureAction": "rollback" if only_task else "continue",
        "Monitor": 5 * _SECOND,
        "Order": order,
    }


def only_on(view: View, allowed: Sequence[str]) -> tuple[str, ...]:
    """Constraints that close every other node."""
    if len(allowed) == 1:
        return (f"node.id == {allowed[0]}",)
    return tuple(f"node.id != {node_id}" for node_id in view.nodes if node_id not in allowed)


async def mark_for_nudges(writer: Writer, view: View, node_id: str) -> bool:
    """Gives the node its own label, once. False if that can't be done safely now."""
    label = NUDGE_PREFIX + node_id
    if label not in (view.nodes[node_id].spec.labels or ()):
        try:
            await writer.change_node(view, node_id, {label: YES}, exact=False)
        except Unsafe:
            return False
    return True


async def steer(
    writer: Writer,
    service_id: str,
    steering: Steering,
    *,
    owed: int | None = None,
    expect: Any = None,
) -> None:
    """Takes the place of any earlier steering. The caller owes a `release`.

    That brings the count to `owed`, or back to what it was. It writes during an update too, taking
    that to be the caller's own: `expect` is the `essence` that the spec must still have.
    """

    def steered(spec: Spec) -> Spec:
        if expect is not None and essence(spec) != expect:
            raise Outdated("the service was changed meanwhile")
        return steering.laid_over(_scaled(without_overlay(spec, STEERING_LABEL), owed))

    await writer.change_service(service_id, steered, during_update=True)


async def hold(writer: Writer, view: View, node_ids: Collection[str], service: Service) -> None:
    """Pauses nodes. The caller owes `let_go`.

    That keeps new tasks off one whose running tasks are to stay. It also spares those that a
    constraint excludes, which any update of an active node would kill.
    """
    for node_id in node_ids:
        label = {HELD_LABEL: service.spec.name}
        await writer.change_node(view, node_id, label, switch=("active", "pause"), exact=False)


async def let_go(writer: Writer, service: Service, node_ids: Collection[str] | None = None) -> None:
    """Ends the pause of the nodes that are held for the service, or of some of them."""
    if node_ids is not None and not node_ids:
        return
    view = await writer.look()
    for node in view.nodes.values():
        is_meant = node_ids is None or node.id in node_ids
        if is_meant and (node.spec.labels or {}).get(HELD_LABEL) == service.spec.name:
            await reactivate(writer, view, node.id)


async def reactivate(writer: Writer, view: View, node_id: str) -> None:
    """A node that its user has drained meanwhile stays drained."""
    label = {HELD_LABEL: None}
    await writer.change_node(view, node_id, label, switch=("pause", "active"), exact=False)


async def release(writer: Writer, service_id: str, *, replicas: int | None = None) -> bool:
    """Undoes the steering, if there is any. A replacement that is not yet complete is dropped.

    Swarm would choose which tasks to remove, so added ones need `scaling.unwind`.
    """
    tasks = await _withdraw(writer, service_id)
    written: list[Spec] = []

    def released(spec: Spec) -> Spec:
        spec = without_overlay(spec, STEERING_LABEL, undo_force=_still_runs_as_before(spec, tasks))
        written.append(_scaled(spec, replicas))
        return spec

    def unchanged(spec: Spec) -> Spec:
        if not same_to_user(spec, written[-1]):
            raise Outdated("a user's update has begun")
        return spec

    if not await writer.change_service(service_id, released, during_update=True):
        return False
    # One more write takes the steering out of `PreviousSpec`. If it fails, a controller makes it.
    # Not while a task waits for a node, which that would strand.
    if await _has_waiting_task(writer, service_id, written[-1]):
        return True
    with suppress(Outdated):
        await writer.change_service(service_id, unchanged, during_update=True, even_if_same=True)
    return True


async def _has_waiting_task(writer: Writer, service_id: str, spec: Spec) -> bool:
    """Gives Swarm a moment to act on the count, and to place what it can."""
    count = (spec.get("Mode", {}).get("Replicated") or {}).get("Replicas")
    deadline = time.monotonic() + _SECONDS_TO_PLACE
    while True:
        tasks = await list_tasks(writer.client, service_id)
        slots = {task.slot for task in tasks if is_wanted(task)}
        is_waiting = has_unplaced_replica(tasks)
        if (count in (None, len(slots)) and not is_waiting) or time.monotonic() > deadline:
            return is_waiting
        await asyncio.sleep(0.05)


async def _withdraw(writer: Writer, service_id: str) -> list[Task]:
    """Makes Swarm drop the new task of an unfinished move, and returns the tasks.

    Once released, both tasks of that slot would fit the spec, and Swarm would keep either, even one
    that is failing. So first the new one's node is closed. Other tasks there get only a twin that
    no node can take, which the release drops.
    """
    deadline = time.monotonic() + _SECONDS_TO_WITHDRAW
    closed: set[str] = set()
    while True:
        spec = (await writer.inspect(service_id))["Spec"]
        overlay = overlay_in(spec.get("Labels"), STEERING_LABEL)
        tasks = await list_tasks(writer.client, service_id)
        # Taking back a forced update tells the two apart by itself.
        if overlay is None or not overlay.target or "ForceUpdate" in overlay.fields:
            return tasks
        wanted = [task for task in tasks if is_wanted(task)]
        served = {task.slot for task in wanted if task.status.state == "running"}
        twins = [t for t in wanted if t.slot in served and t.status.state != "running"]
        nodes = {task.node_id for task in twins if task.node_id}
        if not (nodes if closed else twins) or time.monotonic() > deadline:
            return tasks
        if not closed or not nodes <= closed:
            closed |= {overlay.target, *nodes}
            await writer.change_service(service_id, _closing(closed), during_update=True)
        await asyncio.sleep(0.05)


def _closing(node_ids: Collection[str]) -> Callable[[Spec], Spec]:
    def closed(spec: Spec) -> Spec:
        overlay = overlay_in(spec.get("Labels"), STEERING_LABEL)
        if overlay is None:
            return spec
        return with_overlay(
            spec,
            STEERING_LABEL,
            constraints=[f"node.id != {node_id}" for node_id in sorted(node_ids)],
            fields={
                "Platforms": NO_PLATFORM,
                "UpdateConfig": one_at_a_time("start-first", tasks=0),
            },
            why="dropping the new task of a move",
            target=overlay.target,
        )

    return closed


def _still_runs_as_before(spec: Spec, tasks: Sequence[Task]) -> bool:
    """Whether a forced update has yet to replace a task, so that taking it back saves one."""
    overlay = overlay_in(spec.get("Labels"), STEERING_LABEL)
    if overlay is None or "ForceUpdate" not in overlay.fields:
        return False
    running = [task for task in tasks if is_wanted(task) and task.status.state == "running"]
    before = overlay.fields["ForceUpdate"][0] or 0
    return bool(running) and all(task.spec.force_update == before for task in running)


def _scaled(spec: Spec, replicas: int | None) -> Spec:
    if replicas is not None:
        spec["Mode"] = {"Replicated": {"Replicas": replicas}}
    return spec
