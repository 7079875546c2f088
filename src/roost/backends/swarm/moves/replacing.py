"""Moves a task within its slot, by an update of Swarm's: stop-first, or to keep its number."""

import base64
import re
import time
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from roost.backends.swarm.moves.planned import (
    Ended,
    Ending,
    PlannedMove,
    check_arrival,
    check_spec,
    check_targets,
)
from roost.backends.swarm.steering import (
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
from roost.backends.swarm.view import View, counts_by_node
from roost.backends.swarm.writer import Writer
from roost.clients.docker import DockerClient
from roost.clients.docker.swarm_lists import list_tasks
from roost.formats.docker_json import Task
from roost.formats.docker_json.overlays import Spec
from roost.formats.docker_json.tasks import holds_resources, is_wanted

_SECONDS_TO_ASSIGN = 15
_SLOT = re.compile(rb"\{\{[^}]*\.Task\.(Slot|Name)\b")


async def uses_slots(client: DockerClient, spec: Spec) -> bool:
    """Whether a template gives its tasks their slot's number. A secret's text can't be read."""
    template = spec["TaskTemplate"]
    if _SLOT.search(msgspec.json.encode(template)):
        return True
    for kind in ("Config", "Secret"):
        for each in (template.get("ContainerSpec") or {}).get(f"{kind}s") or ():
            mounted = (await client.get(f"/{kind.lower()}s/{each[f'{kind}ID']}"))["Spec"]
            if mounted.get("Templating") and (
                kind == "Secret" or _SLOT.search(base64.b64decode(mounted.get("Data") or ""))
            ):
                return True
    return False


class Replacement:
    """One task's part in a move. `authored` is the `essence` of its service's spec."""

    def __init__(self, writer: Writer, view: View, move: PlannedMove, authored: Any) -> None:
        self.moves, self.service = (move,), view.services[move.workload]
        self.arrivals: list[tuple[PlannedMove, str]] = []
        self._writer, self._view, self._move, self._authored = writer, view, move, authored
        self._source_id, self._target_id = view.node_ids[move.source], view.node_ids[move.target]
        self._starts_first = move.starts_first(view)
        tasks = view.tasks_of(self.service)
        self._counts = counts_by_node(tasks)
        self._known = {task.id for task in tasks}
        self._slots = {t.slot for t in tasks if t.node_id == self._source_id and is_wanted(t)}
        self._rivals: list[str] = []
        self._is_steering = False
        self._begun = time.monotonic()

    async def begin(self) -> None:
        steering = replace(await self._nudge() or self._pin(), target=self._target_id)
        source = [self._source_id] if steering.constraints else []
        await hold(self._writer, self._view, [*source, *self._rivals], self.service)
        await steer(self._writer, self.service.id, steering, expect=self._authored)
        self._is_steering, self._begun = True, time.monotonic()

    async def has_started(self) -> bool:
        """Until then, a start-first move has stopped nothing."""
        writer, move = self._writer, self._move
        try:
            await check_spec(writer, self.service.id, self._authored, is_steered=self._is_steering)
        finally:
            # Read second, and told first: if Swarm has rolled the steering back, they show why.
            tasks = await list_tasks(writer.client, self.service.id)
            new = [t for t in tasks if t.id not in self._known and t.slot in self._slots]
            arrivals = [task for task in new if task.node_id == self._target_id]
            for task in arrivals:
                check_arrival(task, move)
        if arrived := next((task for task in arrivals if _has_taken_over(task, tasks)), None):
            self.arrivals = [(move, arrived.id)]
            await self._release()
            return True
        await check_targets(writer, self._view, self.moves)
        if any(map(holds_resources, arrivals)):
            # A stop-first move is past turning back, so it needs no more steering.
            await (self._let_rivals_go() if self._starts_first else self._release())
        elif stray := next(filter(holds_resources, new), None):
            raise Ended(Ending.FAILED, f"Swarm chose {self._view.node_name(stray.node_id)}", move)
        elif time.monotonic() - self._begun > _SECONDS_TO_ASSIGN:
            why = next((task.status.err for task in new if task.status.err), None)
            raise Ended(Ending.FAILED, why or "Swarm placed no new task", move)
        return False

    async def _nudge(self) -> Steering | None:
        """Works where the target holds fewer tasks than the other nodes, the old task included."""
        on_target, total = self._counts[self._target_id], self._counts.total()
        if not self._starts_first or on_target >= total - on_target:
            return None
        if not await mark_for_nudges(self._writer, self._view, self._target_id):
            return None
        fields = {"Preferences": nudge_towards(self._target_id), "UpdateConfig": self._updating()}
        if total == 1:
            forced = self.service.spec.task_template.force_update + 1
            return Steering(why=self._purpose(), fields={**fields, "ForceUpdate": forced})
        barred = (f"node.id != {self._source_id}",)
        return Steering(why=self._purpose(), constraints=barred, fields=fields)

    def _pin(self) -> Steering:
        """Leaves open only the target and the nodes whose tasks stay, so that Swarm has no say."""
        counts, ends = self._counts, (self._source_id, self._target_id)
        staying = [node for node in counts if node not in ends]
        self._rivals = [node for node in staying if counts[node] <= counts[self._target_id]]
        return Steering(
            why=self._purpose(),
            constraints=only_on(self._view, [self._target_id, *staying]),
            fields={"Preferences": None, "UpdateConfig": self._updating()},
        )

    def _updating(self) -> Mapping[str, Any]:
        order = "start-first" if self._starts_first else "stop-first"
        return one_at_a_time(order, only_task=self._counts[self._source_id] == 1)

    def _purpose(self) -> str:
        return f"moving a task from {self._move.source} to {self._move.target}"

    async def _let_rivals_go(self) -> None:
        if self._rivals:
            async with self._writer.turn():
                await let_go(self._writer, self.service, self._rivals)
            self._rivals = []

    async def _release(self) -> None:
        if self._is_steering:
            async with self._writer.turn():
                await release(self._writer, self.service.id)
                self._is_steering = False
                await let_go(self._writer, self.service)


def _has_taken_over(task: Task, tasks: list[Task]) -> bool:
    """Released before Swarm has dismissed the old task, it would drop the new one instead."""
    rivals = [each for each in tasks if each.slot == task.slot and is_wanted(each)]
    return task.status.state == "running" and rivals == [task]
