"""Changes a service's count so that the chosen nodes gain or lose, and no other task restarts.

The caller holds the lease. Nodes go by ID. Whatever ends a call, steering is undone and the service
has the count that was asked for.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec
from msgspec import Struct

from roost.docker.swarm_lists import list_tasks
from roost.formats.docker_json import Service, Task
from roost.formats.docker_json.overlays import STEERING_LABEL, Spec, authored, same_to_user
from roost.formats.docker_json.tasks import is_wanted
from roost.swarm import history
from roost.swarm.errors import Outdated, Unsafe
from roost.swarm.steering import (
    NO_PLATFORM,
    Steering,
    let_go,
    mark_for_nudges,
    nudge_towards,
    one_at_a_time,
    only_on,
    release,
    steer,
)
from roost.swarm.view import View, counts_by_node
from roost.swarm.writer import Writer

_SECONDS_TO_ASSIGN = 10
_SECONDS_TO_SCHEDULE = 0.5
_LOOK_EVERY = 0.05


class Wave(Struct, frozen=True):
    """One write, which fills `targets` up to `level` tasks each."""

    targets: tuple[str, ...]
    level: int
    tasks: int
    allowed: tuple[str, ...]
    """Nodes that hold a task stay allowed, or it would be replaced."""
    rivals: tuple[str, ...]
    """Allowed nodes below the level, which Swarm would fill first."""
    can_nudge: bool = False
    """Whether a nudge is sure to beat the rivals."""


def waves(have: Mapping[str, int], additions: Mapping[str, int]) -> list[Wave]:
    """The fullest nodes go first, since Swarm picks the allowed node with the fewest tasks."""
    counts = +Counter(have)
    levels = {node: counts[node] + more for node, more in additions.items() if more > 0}
    found = []
    for level in sorted(set(levels.values()), reverse=True):
        targets = [node for node in levels if levels[node] == level]
        rivals = tuple(node for node in counts if node not in targets and counts[node] < level)
        # The other nodes' total only grows, so what holds now holds at each target's turn.
        can_nudge = bool(rivals) and all(level <= counts.total() - counts[n] for n in targets)
        for group in [[node] for node in targets] if can_nudge else [targets]:
            tasks = sum(level - counts[node] for node in group)
            for node in group:
                counts[node] = level
            below = tuple(node for node in counts if counts[node] < level)
            found.append(Wave(tuple(group), level, tasks, tuple(counts), below, can_nudge))
    return found


async def grow(
    writer: Writer, view: View, service: Service, additions: Mapping[str, int], replicas: int
) -> str | None:
    """Raises the count to `replicas`, with so many new tasks on each node. Swarm places any more.

    Returns once they have their nodes, with the reason if Swarm had to be left to choose.
    """
    try:
        async with _scaling(writer, service, replicas):
            if any(additions.values()):
                count, tasks = await _without_pending(writer, view, service)
                for wave in waves(counts_by_node(tasks), additions):
                    count += wave.tasks
                    await _fill(writer, view, service, wave, count)
    except _Inexact as trouble:
        return str(trouble)
    return None


async def shrink(
    writer: Writer, view: View, service: Service, removals: Mapping[str, int], replicas: int
) -> str | None:
    """Lowers the count to `replicas`, taking so many tasks from each node, and any that have none.

    Returns the reason if Swarm had to be left to choose.
    """
    try:
        async with _scaling(writer, service, replicas):
            have = counts_by_node(view.tasks_of(service))
            if replicas and len(have) > 1 and any(removals.values()):
                count, _ = await _without_pending(writer, view, service)
                emptied = [node for node in have if removals.get(node, 0) >= have[node]]
                # Swarm picks among all the tasks on closed nodes, so the others go one by one.
                thinned = [[node] for node in have if 0 < removals.get(node, 0) < have[node]]
                for nodes in filter(None, [emptied, *thinned]):
                    victims = min(sum(removals[node] for node in nodes), count - replicas)
                    if victims > 0:
                        count -= victims
                        await _remove(writer, view, service, nodes, victims, count)
    except _Inexact as trouble:
        return str(trouble)
    return None


async def set_rollback_target(writer: Writer, service_id: str, target: Spec | None) -> None:
    """Makes `target` what `roost rollback` brings back, in place of some step on the way here."""
    found = await writer.inspect(service_id)
    own = history.own_previous(found)
    is_armed = STEERING_LABEL in ((found.get("PreviousSpec") or {}).get("Labels") or ())
    if own and target and same_to_user(own, target) and not is_armed:
        return
    if own or is_armed:
        with suppress(Outdated):  # A rollout is under way, and may need `PreviousSpec`.
            await writer.disarm_rollback(service_id)
    if target is not None:
        await history.save(writer.client, service_id, target, found["Spec"])
    else:
        for config in await history.saved_configs(writer.client, service_id):
            await history.discard(writer.client, config["ID"])


async def requeue_pending(writer: Writer, service_id: str) -> None:
    """Makes the tasks that no node takes afresh. It must be the last write to the service.

    Swarm never again tries a pending task that is older than the latest write, even a no-op.
    """
    await asyncio.sleep(_SECONDS_TO_SCHEDULE)  # Nothing shows that Swarm has given such a task up.
    found = await writer.inspect(service_id)
    service = msgspec.convert(found, Service)
    pending = len(_pending(await list_tasks(writer.client, service_id)))
    if service.is_updating or not 0 < pending <= replicas_of(service):
        return
    target = await history.previous_spec(writer.client, found)

    def lowered(spec: Spec) -> Spec:
        spec["Labels"] = {**(spec.get("Labels") or {}), history.INTERIM_LABEL: "yes"}
        spec["Mode"]["Replicated"]["Replicas"] -= pending
        return spec

    def restored(spec: Spec) -> Spec:
        if (spec.get("Labels") or {}).pop(history.INTERIM_LABEL, None):
            spec["Mode"] = found["Spec"]["Mode"]
        return spec

    try:
        await writer.change_service(service_id, lowered, version=service.version.index)
        with suppress(_Inexact):
            await _until(writer, service, lambda tasks: not _pending(tasks))
    finally:
        if await writer.change_service(service_id, restored, during_update=True):
            await set_rollback_target(writer, service_id, target)


def replicas_of(service: Service) -> int:
    replicated = service.spec.mode.replicated
    return (replicated and replicated.replicas) or 0


class _Inexact(Exception):
    pass


@asynccontextmanager
async def _scaling(writer: Writer, service: Service, replicas: int) -> AsyncIterator[None]:
    name = service.spec.name
    found = await writer.inspect(service.id)
    if service.spec.mode.replicated is None:
        raise Unsafe(f"{name} has no count of replicas")
    if service.is_updating or found["Version"]["Index"] != service.version.index:
        raise Outdated(f"{name} has changed, or is being updated")
    try:
        yield
    finally:
        await release(writer, service.id, replicas=replicas)
        if replicas != replicas_of(service):
            await set_rollback_target(writer, service.id, authored(found["Spec"]))


async def _without_pending(
    writer: Writer, view: View, service: Service
) -> tuple[int, Sequence[Task]]:
    """Any steering puts a task with no node out of date. Scaling down drops those first."""
    count, tasks = replicas_of(service), view.tasks_of(service)
    if pending := _pending(tasks):
        count = max(count - len(pending), 0)
        await release(writer, service.id, replicas=count)
        tasks = await _until(writer, service, lambda tasks: not _pending(tasks))
    return count, tasks


async def _fill(writer: Writer, view: View, service: Service, wave: Wave, replicas: int) -> None:
    # With the limit, a task waits for a target that is briefly full, and doesn't go elsewhere.
    placement = service.spec.task_template.placement
    limit = min(wave.level, (placement and placement.max_replicas) or wave.level)
    fields: dict[str, Any] = {"Preferences": None, "MaxReplicas": limit}
    holding = tuple(
        node
        for node in wave.rivals
        if node in view.nodes and view.nodes[node].spec.availability == "active"
    )
    if holding and wave.can_nudge and await mark_for_nudges(writer, view, wave.targets[0]):
        fields["Preferences"], holding = nudge_towards(wave.targets[0]), ()
    steering = Steering(
        why="adding tasks", constraints=only_on(view, wave.allowed), fields=fields, holding=holding
    )
    earlier = await list_tasks(writer.client, service.id)
    known, taken = {task.id for task in earlier}, {task.slot for task in earlier if is_wanted(task)}

    def are_assigned(tasks: Sequence[Task]) -> bool:
        slots = {task.slot for task in tasks if task.node_id and task.id not in known}
        return len(slots - taken) >= wave.tasks

    try:
        await steer(writer, view, service.id, steering, replicas=replicas)
        await _until(writer, service, are_assigned)
    except Unsafe as error:
        raise _Inexact(str(error)) from None
    finally:
        await let_go(writer, view, holding)


async def _remove(
    writer: Writer, view: View, service: Service, nodes: Sequence[str], victims: int, replicas: int
) -> None:
    """Gives each victim a twin that no node can take. Swarm removes slots with two tasks first."""
    steering = Steering(
        why="removing tasks",
        constraints=tuple(f"node.id != {node}" for node in nodes),
        fields={
            "Platforms": NO_PLATFORM,
            "UpdateConfig": one_at_a_time("start-first", tasks=victims),
        },
    )
    await steer(writer, view, service.id, steering)
    await _until(writer, service, lambda tasks: len(_pending(tasks)) >= victims)
    await release(writer, service.id, replicas=replicas)
    await _until(writer, service, lambda tasks: sum(map(is_wanted, tasks)) <= replicas)


def _pending(tasks: Sequence[Task]) -> list[Task]:
    return [task for task in tasks if is_wanted(task) and not task.node_id]


async def _until(
    writer: Writer, service: Service, holds: Callable[[Sequence[Task]], bool]
) -> Sequence[Task]:
    deadline = time.monotonic() + _SECONDS_TO_ASSIGN
    while not holds(tasks := await list_tasks(writer.client, service.id)):
        if time.monotonic() > deadline:
            errors = (task.status.err for task in _pending(tasks) if task.status.err)
            raise _Inexact(next(errors, f"Swarm didn't respond in {_SECONDS_TO_ASSIGN} s"))
        await asyncio.sleep(_LOOK_EVERY)
    return tasks
