"""Changes a service's count so that the chosen nodes gain or lose, and no other task restarts.

The caller holds the lease. Nodes go by ID. The steering label always says what the count is to be,
so that whoever clears up after a crash ends with that.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import chain
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from roost.backends.swarm.errors import Inexact, Outdated, Unsafe
from roost.backends.swarm.steering import (
    NO_PLATFORM,
    Steering,
    hold,
    let_go,
    mark_for_nudges,
    nudge_towards,
    one_at_a_time,
    only_on,
    release,
    steer,
)
from roost.backends.swarm.view import View, counts_by_node, replicas_of
from roost.backends.swarm.writer import Writer
from roost.clients.docker.swarm_lists import list_tasks
from roost.formats.docker_json import Service, Task
from roost.formats.docker_json.overlays import STEERING_LABEL, essence, overlay_in
from roost.formats.docker_json.tasks import is_running, is_untried, is_wanted

Slots: TypeAlias = Mapping[int, Sequence[Task]]

_SECONDS_TO_ASSIGN = 10
_SECONDS_TO_SCHEDULE = 0.5
_SECONDS_TO_REGISTER = 15
_SECONDS_TO_REPORT = 5
_LOOK_EVERY = 0.05
# Swarm draws one of a node's tasks for a twin; among up to eight, each at least one time in eight.
_MOST_DRAWS = 200


class _TooEarly(Exception):
    pass


class FillStep(Struct, frozen=True):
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


def waves(have: Mapping[str, int], additions: Mapping[str, int]) -> list[FillStep]:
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
            found.append(FillStep(tuple(group), level, tasks, tuple(counts), below, can_nudge))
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
                count, tasks = await _without_pending(writer, view, service, replicas)
                for wave in waves(counts_by_node(tasks), additions):
                    count += wave.tasks
                    steering = Steering(why="adding tasks", fields={"Replicas": count})
                    await fill(writer, view, service, wave, steering, owed=replicas)
    except Inexact as trouble:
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
                count, _ = await _without_pending(writer, view, service, replicas)
                emptied = [node for node in have if removals.get(node, 0) >= have[node]]
                # Swarm picks among all the tasks on closed nodes, so the others go one by one.
                thinned = [[node] for node in have if 0 < removals.get(node, 0) < have[node]]
                for nodes in filter(None, [emptied, *thinned]):
                    victims = min(sum(removals[node] for node in nodes), count - replicas)
                    if victims > 0:
                        await _remove(writer, service, nodes, victims, count, replicas)
                        count -= victims
    except Inexact as trouble:
        return str(trouble)
    return None


async def fill(
    writer: Writer,
    view: View,
    service: Service,
    wave: FillStep,
    steering: Steering,
    *,
    owed: int | None = None,
    expect: Any = None,
) -> None:
    """`steering` has the new count. Returns once the tasks have their nodes, with a pin left on."""
    # With the limit, a task waits for a target that is briefly full, and doesn't go elsewhere.
    placement = service.spec.task_template.placement
    limit = min(wave.level, (placement and placement.max_replicas) or wave.level)
    fields: dict[str, Any] = {**steering.fields, "Preferences": None, "MaxReplicas": limit}
    rivals = [node for node in wave.rivals if node in view.nodes]
    if rivals and wave.can_nudge and await mark_for_nudges(writer, view, wave.targets[0]):
        fields["Preferences"], rivals = nudge_towards(wave.targets[0]), []
    steering = replace(steering, constraints=only_on(view, wave.allowed), fields=fields)
    earlier = await list_tasks(writer.client, service.id)
    known, taken = {task.id for task in earlier}, {task.slot for task in earlier if is_wanted(task)}

    def are_assigned(tasks: Sequence[Task]) -> bool:
        slots = {task.slot for task in tasks if task.node_id and task.id not in known}
        return len(slots - taken) >= wave.tasks

    try:
        await hold(writer, view, rivals, service)
        await steer(writer, service.id, steering, owed=owed, expect=expect)
        await _until(writer, service, are_assigned)
    except Unsafe as error:
        raise Inexact(str(error)) from None
    finally:
        await let_go(writer, service, rivals)


async def remove_one(
    writer: Writer,
    service: Service,
    steering: Steering,
    victims: Callable[[Slots], Collection[int]],
) -> Steering:
    """Takes away one of the slots that `victims` names, and no other.

    `steering` forbids nothing and has the present count. Returns the one that is in force then.
    """
    count, expect = steering.fields["Replicas"], essence((await writer.inspect(service.id))["Spec"])
    lowered = replace(steering, fields={"Replicas": count - 1})
    held: set[str] = set()
    has_twin = False
    try:
        for _ in range(_MOST_DRAWS):
            outages = writer.client.outages
            with suppress(Inexact):
                await _until(writer, service, lambda tasks: not any(map(_is_undecided, tasks)))
            slots = slots_of(await list_tasks(writer.client, service.id), count)
            chosen = victims(slots)
            if not chosen:
                raise Outdated("its tasks changed meanwhile")
            if _first_to_go(slots).issubset(chosen):
                await _lower(writer, service, lowered, expect, outages)
                has_twin = False
                return lowered
            if has_twin:
                await _drop_twins(writer, service, steering, expect)
                has_twin = False
                continue
            node_id = slots[min(chosen)][0].node_id
            if node_id and node_id not in held:
                held.add(node_id)
                with suppress(Unsafe):  # Then any write to that node kills tasks anyway.
                    await hold(writer, await writer.look(), [node_id], service)
            has_twin = True
            await steer(writer, service.id, _with_twins(steering, [node_id], 1), expect=expect)
            await _until(writer, service, lambda tasks: bool(_pending(tasks)))
        raise Inexact("Swarm kept choosing other tasks to remove")
    finally:
        if has_twin:
            await _drop_twins(writer, service, steering, None)
        await let_go(writer, service, held)


async def unwind(writer: Writer, service_id: str, *, patient: bool = False) -> bool:
    """Undoes any steering, and says whether it did. A move's added tasks go first.

    A `patient` caller comes back, so those stay while `is_replica_starting`.
    """
    found, service = await writer.read(service_id)
    overlay = overlay_in(service.spec.labels, STEERING_LABEL)
    if overlay is None:
        return False
    owed, count = overlay.fields.get("Replicas", (0, 0))
    is_kept, added = has_kept_its_added_tasks(found), overlay.slots
    if added and count == replicas_of(service) and not is_kept:
        steering = Steering(why=overlay.why, slots=added, fields={"Replicas": count})
        if "Platforms" in overlay.fields:
            await _drop_twins(writer, service, steering, None)
        silent = await _silent_nodes(writer, service)

        def victims(slots: Slots) -> Collection[int]:
            if patient and is_replica_starting(list(chain(*slots.values())), added):
                raise _TooEarly
            return _least_useful(slots, added, silent)

        try:
            for _ in range(count - owed):
                steering = await remove_one(writer, service, steering, victims)
        except _TooEarly:
            if overlay.constraints:
                await steer(writer, service_id, steering, expect=essence(found["Spec"]))
            await let_go(writer, service)
            return False
    await release(writer, service_id, replicas=replicas_of(service) if is_kept else None)
    await let_go(writer, service)
    await requeue_pending(writer, service_id)
    return True


def is_replica_starting(tasks: Sequence[Task], added: Collection[int]) -> bool:
    """Whether it is a bad moment to remove a dropped move's `added` slots.

    Swarm picks by which tasks run, and a starting one may run, or have run, before it picks. Once
    all the others run, any pick leaves enough. A task that no node takes is picked for certain.
    """
    wanted = list(filter(is_wanted, tasks))
    return not any(task.status.err and not task.node_id for task in wanted) and not all(
        is_running(task) for task in wanted if task.slot not in added
    )


def has_kept_its_added_tasks(found: Mapping[str, Any]) -> bool:
    """To scale to the very count that a move has for now is a write that changes nothing."""
    overlay = overlay_in(found["Spec"].get("Labels"), STEERING_LABEL)
    is_rewritten = found.get("PreviousSpec") == found["Spec"] and not found.get("UpdateStatus")
    return bool(overlay and overlay.slots) and is_rewritten


async def requeue_pending(writer: Writer, service_id: str) -> None:
    """Makes the tasks that no node takes afresh. It must be the last write to the service.

    Swarm never again tries a pending task that is older than the latest write, even a no-op.
    """
    if not _pending(await list_tasks(writer.client, service_id)):
        return
    await asyncio.sleep(_SECONDS_TO_SCHEDULE)  # Nothing shows that Swarm has given such a task up.
    found, service = await writer.read(service_id)
    pending = len(_pending(await list_tasks(writer.client, service_id)))
    if service.is_updating or not 0 < pending <= replicas_of(service):
        return
    fields = {"Replicas": replicas_of(service) - pending}
    lowered = Steering(why="renewing pending tasks", fields=fields)
    try:
        await steer(writer, service_id, lowered, expect=essence(found["Spec"]))
        with suppress(Inexact):
            await _until(writer, service, lambda tasks: not _pending(tasks))
    finally:
        await release(writer, service_id)


def slots_of(tasks: Sequence[Task], count: int) -> Slots:
    """The tasks that stand for each replica. One that Swarm won't restart keeps its slot."""
    slots: dict[int, list[Task]] = defaultdict(list)
    for task in filter(is_wanted, tasks):
        slots[task.slot].append(task)
    removed = {task.slot for task in tasks if task.desired_state == "remove"}
    for task in sorted(tasks, key=lambda each: -each.version.index):
        if len(slots) < count and task.slot not in slots and task.slot not in removed:
            slots[task.slot].append(task)
    return dict(slots)


def _first_to_go(slots: Slots) -> set[int]:
    """Those that Swarm may take if the count falls by one.

    It takes a slot with two tasks or with no node; else, on a fullest node, one that doesn't run.
    """
    if odd := {slot for slot, tasks in slots.items() if len(tasks) > 1 or not tasks[0].node_id}:
        return odd
    by_node = defaultdict(list)
    for task, *_ in slots.values():
        by_node[task.node_id].append(task)
    most = max(map(len, by_node.values()), default=0)
    return {
        task.slot
        for tasks in by_node.values()
        if len(tasks) == most
        for task in [each for each in tasks if each.status.state != "running"] or tasks
    }


async def _silent_nodes(writer: Writer, service: Service) -> set[str]:
    """Those of its nodes that a new leader doesn't hear from. Their tasks still say `running`."""
    deadline, has_waited = time.monotonic() + _SECONDS_TO_REGISTER, False
    while True:
        view = await writer.look()
        used = counts_by_node(view.tasks_of(service)).keys() & view.nodes.keys()
        silent = {each for each in used if view.nodes[each].status.state != "ready"}
        if time.monotonic() > deadline or not (silent or has_waited):
            return silent
        if not silent:  # One that has rebooted takes a moment more to report what it has lost.
            deadline = min(deadline, time.monotonic() + _SECONDS_TO_REPORT)
        has_waited = True
        await asyncio.sleep(0.2)


def _least_useful(slots: Slots, added: Collection[int], silent: Collection[str]) -> Collection[int]:
    """The added task, unless another has stopped meanwhile and the added one runs."""
    idle = {
        slot
        for slot, tasks in slots.items()
        if not any(is_running(task) and task.node_id not in silent for task in tasks)
    }
    return idle or slots.keys() & added or slots.keys()


async def _lower(
    writer: Writer, service: Service, lowered: Steering, expect: Any, outages: int
) -> None:
    def written(spec: dict[str, Any]) -> dict[str, Any]:
        # An election since the tasks were read may have changed which of them would go.
        if writer.client.outages != outages or essence(spec) != expect:
            raise Outdated("the Swarm changed meanwhile")
        return lowered.laid_over(spec)

    await writer.change_service(service.id, written, during_update=True)
    count = lowered.fields["Replicas"]
    await _until(writer, service, lambda tasks: sum(map(is_wanted, tasks)) <= count)


def _with_twins(steering: Steering, nodes: Sequence[str], twins: int) -> Steering:
    """Gives tasks on those nodes a twin that no node can take, which marks them for removal."""
    updating = one_at_a_time("start-first", tasks=twins)
    return replace(
        steering,
        constraints=tuple(f"node.id != {node}" for node in nodes if node),
        fields={**steering.fields, "Platforms": NO_PLATFORM, "UpdateConfig": updating},
    )


async def _drop_twins(writer: Writer, service: Service, steering: Steering, expect: Any) -> None:
    def are_single(tasks: Sequence[Task]) -> bool:
        wanted = [task.slot for task in tasks if is_wanted(task)]
        return len(wanted) == len(set(wanted))

    await steer(writer, service.id, steering, expect=expect)
    with suppress(Inexact):  # Then a rollout has two tasks in a slot.
        await _until(writer, service, are_single)


@asynccontextmanager
async def _scaling(writer: Writer, service: Service, replicas: int) -> AsyncIterator[None]:
    name, now = service.spec.name, (await writer.read(service.id))[1]
    if service.spec.mode.replicated is None:
        raise Unsafe(f"{name} has no count of replicas")
    if service.is_updating or now.version != service.version:
        raise Outdated(f"{name} has changed, or is being updated")
    try:
        yield
    finally:
        await release(writer, service.id, replicas=replicas)
        await let_go(writer, service)


async def _without_pending(
    writer: Writer, view: View, service: Service, owed: int
) -> tuple[int, Sequence[Task]]:
    """Any steering puts a task with no node out of date. Scaling down drops those first."""
    count, tasks = replicas_of(service), view.tasks_of(service)
    if pending := _pending(tasks):
        count = max(count - len(pending), 0)
        lowered = Steering(why="renewing pending tasks", fields={"Replicas": count})
        await steer(writer, service.id, lowered, owed=owed)
        tasks = await _until(writer, service, lambda tasks: not _pending(tasks))
    return count, tasks


async def _remove(
    writer: Writer, service: Service, nodes: Sequence[str], victims: int, count: int, owed: int
) -> None:
    steering = Steering(why="removing tasks", fields={"Replicas": count})
    with suppress(Unsafe):
        await hold(writer, await writer.look(), nodes, service)
    await steer(writer, service.id, _with_twins(steering, nodes, victims), owed=owed)
    await _until(writer, service, lambda tasks: len(_pending(tasks)) >= victims)
    left = count - victims
    await steer(writer, service.id, replace(steering, fields={"Replicas": left}), owed=owed)
    await _until(writer, service, lambda tasks: sum(map(is_wanted, tasks)) <= left)
    await let_go(writer, service, nodes)


def _is_undecided(task: Task) -> bool:
    """Swarm is about to restart it or to give it a node, which changes whom it would remove."""
    return is_untried(task) or (is_wanted(task) and task.status.state in ("failed", "rejected"))


def _pending(tasks: Sequence[Task]) -> list[Task]:
    return [task for task in tasks if is_wanted(task) and not task.node_id]


async def _until(
    writer: Writer, service: Service, holds: Callable[[Sequence[Task]], bool]
) -> Sequence[Task]:
    deadline, outages = time.monotonic() + _SECONDS_TO_ASSIGN, writer.client.outages
    while not holds(tasks := await list_tasks(writer.client, service.id)):
        if outages != writer.client.outages:  # After an election, nodes take some time to report.
            deadline, outages = time.monotonic() + 2 * _SECONDS_TO_ASSIGN, writer.client.outages
        if time.monotonic() > deadline:
            errors = (task.status.err for task in _pending(tasks) if task.status.err)
            raise Inexact(next(errors, f"Swarm didn't respond in {_SECONDS_TO_ASSIGN} s"))
        await asyncio.sleep(_LOOK_EVERY)
    return tasks
