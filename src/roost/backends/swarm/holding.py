"""Holds a rollout to some nodes by labelling the others, which leaves the service's spec alone.

Any write to the service would restart Swarm's updater, skip its `delay`, and cost it the spec that
it rolls back to. Its fence tests the label all the time.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator, Mapping

from roost.backends.swarm.errors import Outdated, Unsafe
from roost.backends.swarm.fences.data import occupied_homes
from roost.backends.swarm.steering import Steering
from roost.backends.swarm.view import View, held_volumes, is_steered
from roost.backends.swarm.writer import Writer
from roost.formats.docker_json.tasks import epoch_seconds, is_running, is_wanted, reported_at
from roost.formats.node_labels import YES, deny_label
from roost.model import Mode, WorkloadInfo

_SECONDS_TO_LAND = 10
_SECONDS_TO_START = 30


async def deny_nodes(writer: Writer, closed: Mapping[str, Collection[str]]) -> list[str]:
    """Leaves the label of each service, by Docker's name, on just these nodes, by name.

    A node that has a task of it stays open. One where an old container may still have its volume
    stays closed. Returns a sentence for each other label that had to stay.
    """
    view, troubles = await writer.look(), []
    ids = {service.spec.name: service.id for service in view.services.values()}
    occupied = occupied_homes(view)
    for node in view.nodes.values():
        used = {task.service_id for task in view.tasks_on(node.id) if is_wanted(task)}
        here = view.node_name(node.id)
        wanted = {
            deny_label(name): YES if here in nodes and ids.get(name) not in used else None
            for name, nodes in closed.items()
            if here not in occupied.get(name, ())
        }
        labels = {k: v for k, v in wanted.items() if (node.spec.labels or {}).get(k) != v}
        try:
            if labels:
                await writer.change_node(view, node.id, labels, exact=False)
        except (Outdated, Unsafe) as error:
            troubles += [] if all(labels.values()) else [str(error)]
    return troubles


async def wait_until_writable(
    writer: Writer,
    workloads: Mapping[str, WorkloadInfo],
    say: Callable[[str], None],
    seconds: float,
    *,
    and_rollouts: bool = False,
) -> None:
    """A write restarts Swarm's updater, which then waits for neither old nor new containers.

    The services go by the names that a `View` has. `and_rollouts` is for a write that takes some
    seconds to land, in which a rollout might begin to stop the next. A start-first one is waited
    for only briefly, since the write may be meant to end it.
    """
    single = {
        name: volumes.homes
        for name, workload in workloads.items()
        if (volumes := held_volumes(workload)) and volumes.homes and not volumes.may_share
    }

    started, told, held_since = time.monotonic(), set[str](), dict[str, float]()

    def hindrances(view: View, now: float) -> Iterator[str]:
        for name, homes in single.items():
            if _is_stopping(view, name, homes) or (and_rollouts and _is_about_to_stop(view, name)):
                if now - held_since.setdefault(name, now) > seconds:
                    raise Unsafe(
                        f"an old container of {name} still has its volume after {seconds:g} s"
                    )
                yield f"an old container of {name}, which still has its volume"
        for name in workloads if and_rollouts and now - started < _SECONDS_TO_START else ():
            if _is_replacing(view, name):
                yield f"the rollout of {name}, which is starting a new task"

    while single or and_rollouts:
        view = await writer.look()
        if (what := next(hindrances(view, time.monotonic()), None)) is None:
            return
        if what not in told:
            told.add(what)
            say(f"Waiting for {what}.")
        await asyncio.sleep(0.2)


def without_waiting_replicas(workload: WorkloadInfo, placed: int) -> Steering | None:
    """In a rollout, a replica that waits would take the place of one that is still stopping."""
    has_one_writer = workload.volumes and not workload.volumes.may_share
    if has_one_writer and workload.mode is Mode.REPLICATED and 0 < placed < workload.replicas:
        return Steering(why="adding tasks", fields={"Replicas": placed})
    return None


def _is_replacing(view: View, name: str) -> bool:
    service = view.services.get(name)
    pace = service and service.spec.update_config
    if not (service and pace and pace.order == "start-first") or is_steered(service):
        return False
    wanted = list(filter(is_wanted, view.tasks_of(service)))
    serving = {task.slot for task in wanted if is_running(task)}
    return service.update_state == "updating" and (
        _is_about_to_stop(view, name)
        or any(
            task.slot in serving and view.now - reported_at(task) < _SECONDS_TO_START
            for task in wanted
            if not is_running(task)
        )
    )


def _is_about_to_stop(view: View, name: str) -> bool:
    """A rollout that is stuck on a new task, or is early in a long `delay`, is not."""
    service = view.services.get(name)
    if service is None or service.update_state not in ("updating", "rollback_started"):
        return False
    wanted = list(filter(is_wanted, view.tasks_of(service)))
    written = epoch_seconds(service.updated_at)
    if not any(is_running(task) and reported_at(task) < written for task in wanted):
        return False
    is_forward = service.update_state == "updating"
    pace = service.spec.update_config if is_forward else service.spec.rollback_config
    last = max(map(reported_at, wanted))
    is_resting = pace is not None and last > written and all(map(is_running, wanted))
    due = max(last, written) + (pace.delay / 1e9 if pace and is_resting else 0)
    return abs(view.now - due) < _SECONDS_TO_LAND


def _is_stopping(view: View, name: str, homes: Collection[str]) -> bool:
    """A new service may have the volumes of one that was just removed."""
    service = view.services.get(name)
    existing = {each.id for each in view.services.values()}
    return any(
        task.service_id == service.id if service else task.service_id not in existing
        for node_id, node in view.nodes.items()
        if view.node_name(node_id) in homes and node.status.state == "ready"
        for task in view.tasks_on(node_id)
        if task.status.state in ("starting", "running") and not is_wanted(task)
    )
