"""Moves one task from one chosen node to another."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from roost.docker.swarm_lists import list_tasks
from roost.formats.docker_json import Service, Task
from roost.formats.docker_json.overlays import STEERING_LABEL, UnreadableOverlay, essence
from roost.formats.docker_json.tasks import holds_resources, is_wanted
from roost.model import Move
from roost.swarm.errors import Outdated, Unsafe
from roost.swarm.steering import (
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

DEFAULT_TIMEOUT = 300.0
_SECONDS_TO_ASSIGN = 15
_LOOK_EVERY = 0.1
_ENDED = frozenset({"failed", "rejected", "complete"})


class Trip(Struct, frozen=True):
    """A move, by the names of its workload and nodes."""

    workload: str
    source: str
    target: str
    why: str

    def fields(self, view: View) -> dict[str, str]:
        """For a log line."""
        service = view.services[self.workload].spec.name
        return {"service": service, "from": self.source, "to": self.target}


class Ending(Enum):
    ARRIVED = "arrived"
    FAILED = "failed"
    """The target is to blame, so trying again at once would fail again."""
    DROPPED = "dropped"
    """Something else came in between."""


class Result(Struct, frozen=True):
    ending: Ending
    why: str = ""
    task_id: str = ""


def is_at_rest(view: View, service: Service) -> bool:
    """Whether each replica has one task, and it runs. Else Swarm might replace the wrong one."""
    replicated = service.spec.mode.replicated
    wanted = [task for task in view.tasks_of(service) if is_wanted(task)]
    return (
        replicated is not None
        and not service.is_updating
        and len(wanted) == len({task.slot for task in wanted}) == (replicated.replicas or 0)
        and all(task.status.state == "running" for task in wanted)
    )


class Flight:
    """`begin` steers the service, and `finish` releases it again, however the move ends."""

    def __init__(self, writer: Writer, view: View, trip: Trip) -> None:
        self.trip = trip
        self.service = view.services[trip.workload]
        self.target_id = view.node_ids[trip.target]
        self.holding: tuple[str, ...] = ()
        self.view, self._writer = view, writer
        self._source_id = view.node_ids[trip.source]
        self._starts_first = view.workloads[trip.workload].move is Move.START_FIRST
        tasks = view.tasks_of(self.service)
        self._counts = counts_by_node(tasks)
        self._known = {task.id for task in tasks}
        leaving = [t for t in tasks if t.node_id == self._source_id and is_wanted(t)]
        self._leaving, self._slots = {t.id for t in leaving}, {t.slot for t in leaving}
        self._authored: Any = None
        self._is_steering = False

    async def begin(self) -> None:
        writer, service = self._writer, self.service
        self._authored = essence((await writer.inspect(service.id))["Spec"])
        steering = replace(await self._nudge() or self._pin(), target=self.target_id)
        self.holding, self._is_steering = steering.holding, True
        try:
            await steer(writer, self.view, service.id, steering, version=service.version.index)
        except (Outdated, Unsafe):
            self._is_steering = False  # Nothing was written to the service.
            await self._let_go()
            raise

    async def finish(self, timeout: float, goes_on: Callable[[], bool] = lambda: True) -> Result:
        """Waits until the new task runs. Until then a start-first move has stopped nothing."""
        started = time.monotonic()
        try:
            while goes_on():
                waited = time.monotonic() - started
                if result := await self._look(waited):
                    return result
                if waited > timeout:
                    return Result(Ending.FAILED, f"the new task didn't start in {timeout:g} s")
                await asyncio.sleep(min(max(waited / 10, _LOOK_EVERY), 1))
            return Result(Ending.DROPPED, "it was called off")
        except Outdated as error:
            return Result(Ending.DROPPED, str(error))
        finally:
            await self._release()

    async def _nudge(self) -> Steering | None:
        """Works where the target holds fewer tasks than the other nodes, the old task included."""
        on_target, total = self._counts[self.target_id], self._counts.total()
        if not self._starts_first or on_target >= total - on_target:
            return None
        if not await mark_for_nudges(self._writer, self.view, self.target_id):
            return None
        fields = {"Preferences": nudge_towards(self.target_id), "UpdateConfig": self._updating()}
        if total == 1:
            forced = self.service.spec.task_template.force_update + 1
            return Steering(why=self._purpose(), fields={**fields, "ForceUpdate": forced})
        barred = (f"node.id != {self._source_id}",)
        return Steering(why=self._purpose(), constraints=barred, fields=fields)

    def _pin(self) -> Steering:
        """Leaves open only the target and the nodes whose tasks stay, so that Swarm has no say."""
        staying = [node for node in self._counts if node not in (self._source_id, self.target_id)]
        rivals = [
            node
            for node in staying
            if self._counts[node] <= self._counts[self.target_id]
            and self.view.nodes[node].spec.availability == "active"
        ]
        return Steering(
            why=self._purpose(),
            constraints=only_on(self.view, [self.target_id, *staying]),
            fields={"Preferences": None, "UpdateConfig": self._updating()},
            holding=tuple(rivals),
        )

    def _updating(self) -> Mapping[str, Any]:
        order = "start-first" if self._starts_first else "stop-first"
        return one_at_a_time(order, only_task=self._counts[self._source_id] == 1)

    def _purpose(self) -> str:
        return f"moving a task from {self.trip.source} to {self.trip.target}"

    async def _look(self, waited: float) -> Result | None:
        # The service is read first: if Swarm has rolled it back, the tasks then show why.
        intrusion = await self._intrusion()
        tasks = await list_tasks(self._writer.client, self.service.id)
        new = [task for task in tasks if task.id not in self._known and task.slot in self._slots]
        arrivals = [task for task in new if task.node_id == self.target_id]
        if ended := next((task for task in arrivals if task.status.state in _ENDED), None):
            return Result(Ending.FAILED, ended.status.err or "the new task ended at once")
        if arrived := next((task for task in arrivals if _has_taken_over(task, tasks)), None):
            return Result(Ending.ARRIVED, task_id=arrived.id)
        if any(t.id in self._leaving and t.status.state == "rejected" for t in tasks):
            # Its replacements need the source open again.
            return Result(Ending.DROPPED, f"an update of {self.trip.source} made Swarm stop tasks")
        if intrusion:
            return Result(Ending.DROPPED, intrusion)
        if any(map(holds_resources, arrivals)):
            # A stop-first move is past turning back, so it needs no more steering.
            await (self._let_go() if self._starts_first else self._release())
        elif stray := next(filter(holds_resources, new), None):
            return Result(Ending.FAILED, f"Swarm chose {self.view.node_name(stray.node_id)}")
        elif waited > _SECONDS_TO_ASSIGN:
            why = next((task.status.err for task in new if task.status.err), None)
            return Result(Ending.FAILED, why or "Swarm placed no new task")
        return None

    async def _intrusion(self) -> str | None:
        spec = (await self._writer.inspect(self.service.id))["Spec"]
        is_steered = STEERING_LABEL in (spec.get("Labels") or ())
        try:
            if essence(spec) != self._authored or is_steered != self._is_steering:
                return "the service was changed meanwhile"
        except UnreadableOverlay as error:
            return str(error)
        nodes = await self._writer.client.get("/nodes", {"filters": {"id": [self.target_id]}})
        if not nodes or nodes[0]["Status"]["State"] == "down":
            return f"{self.trip.target} went down"
        if nodes[0]["Spec"]["Availability"] == "drain":
            return f"{self.trip.target} is being drained"
        return None

    async def _let_go(self) -> None:
        await let_go(self._writer, self.view, self.holding)
        self.holding = ()

    async def _release(self) -> None:
        if self._is_steering:
            with suppress(Outdated, UnreadableOverlay):  # The service is gone, or not roost's.
                await release(self._writer, self.service.id)
            self._is_steering = False
        await self._let_go()


def _has_taken_over(task: Task, tasks: list[Task]) -> bool:
    """Released before Swarm has dismissed the old task, it would drop the new one instead."""
    rivals = [each for each in tasks if each.slot == task.slot and is_wanted(each)]
    return task.status.state == "running" and rivals == [task]
