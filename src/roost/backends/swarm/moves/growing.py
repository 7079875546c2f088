"""Moves start-first by adding a replica on the target, and then removing one from the source.

No running task is out of date while the new one starts, so nothing that happens to a node or a
manager makes Swarm stop one. Which task goes, and when, is roost's to say.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import count, islice
from typing import Any

from msgspec.structs import replace

from roost.backends.swarm import scaling
from roost.backends.swarm.errors import Inexact
from roost.backends.swarm.moves.planned import (
    Ended,
    Ending,
    PlannedMove,
    check_arrival,
    check_spec,
    check_targets,
    is_serving,
)
from roost.backends.swarm.steering import Steering, release, steer
from roost.backends.swarm.view import View, counts_by_node, replicas_of
from roost.backends.swarm.writer import Writer
from roost.clients.docker.swarm_lists import list_tasks
from roost.formats.docker_json import SwarmNode, Task
from roost.formats.docker_json.tasks import is_running, is_wanted


class Growth:
    """One service's part in a move. `authored` is the `essence` of its spec."""

    def __init__(
        self, writer: Writer, view: View, moves: Sequence[PlannedMove], authored: Any
    ) -> None:
        self.moves, self.service = moves, view.services[moves[0].workload]
        self.arrivals: list[tuple[PlannedMove, str]] = []
        self._writer, self._view, self._authored = writer, view, authored
        self._earlier = view.tasks_of(self.service)
        taken = {task.slot for task in self._earlier if is_wanted(task)}
        # Swarm gives each new task the lowest free number.
        self._slots = tuple(islice((n for n in count(1) if n not in taken), len(moves)))
        ways = dict.fromkeys(f"from {move.source} to {move.target}" for move in moves)
        self._steering = Steering(
            why=f"moving a task {' and '.join(ways)}",
            slots=self._slots,
            fields={"Replicas": replicas_of(self.service) + len(moves)},
        )
        self._outages = writer.client.outages
        self._nodes: Mapping[str, SwarmNode] = view.nodes
        self._trusted: set[str] = set()

    async def begin(self) -> None:
        """Returns once the new tasks have their nodes, with nothing forbidden any more."""
        writer, view, service = self._writer, self._view, self.service
        additions = Counter(view.node_ids[move.target] for move in self.moves)
        replicas = replicas_of(service)
        try:
            for wave in scaling.waves(counts_by_node(self._earlier), additions):
                replicas += wave.tasks
                steering = replace(self._steering, fields={"Replicas": replicas})
                await scaling.fill(writer, view, service, wave, steering, expect=self._authored)
        except Inexact as error:
            self._check_contact(await check_targets(writer, view, self.moves))
            raise Ended(Ending.FAILED, str(error), self.moves[0]) from None
        await steer(writer, service.id, self._steering, expect=self._authored)

    async def has_started(self) -> bool:
        """Whether every task runs, and the new ones have passed their health check for certain."""
        writer = self._writer
        await check_spec(writer, self.service.id, self._authored, is_steered=True)
        tasks = await list_tasks(writer.client, self.service.id)
        nodes = await check_targets(writer, self._view, self.moves)
        arrivals = self._match(tasks)
        if not self._trusted.issuperset(task.id for _, task in arrivals):
            self._check_contact(nodes)
        self._trusted |= {task.id for _, task in arrivals if is_running(task)}
        self.arrivals = [(move, task.id) for move, task in arrivals]
        for source, leaving in Counter(move.source for move in self.moves).items():
            if counts_by_node(tasks)[self._view.node_ids[source]] < leaving:
                raise Ended(Ending.DROPPED, f"the task on {source} has stopped by itself")
        wanted = filter(is_wanted, tasks)
        return len(arrivals) == len(self.moves) and all(is_serving(each, nodes) for each in wanted)

    async def finish(self) -> None:
        writer, steering = self._writer, self._steering
        for move in self.moves:
            self._nodes = await check_targets(writer, self._view, self.moves)
            self._outages = writer.client.outages
            victims = partial(self._leaving, self._view.node_ids[move.source])
            steering = await scaling.remove_one(writer, self.service, steering, victims)
        await release(writer, self.service.id)

    def _leaving(self, source_id: str, slots: scaling.Slots) -> Collection[int]:
        """None can be spared while any replica is down, or may have died with a leader."""
        are_up = (any(is_serving(task, self._nodes) for task in each) for each in slots.values())
        if not all(are_up) or self._writer.client.outages != self._outages:
            return ()
        there = (slot for slot, tasks in slots.items() if source_id in {t.node_id for t in tasks})
        return set(there) - set(self._slots)

    def _match(self, tasks: Sequence[Task]) -> list[tuple[PlannedMove, Task]]:
        known, waiting, found = {task.id for task in self._earlier}, list(self.moves), []
        new = [t for t in tasks if t.slot in self._slots and t.id not in known and t.node_id]
        # One that failed comes before the one that took its place.
        for task in sorted(new, key=is_wanted):
            node = self._view.node_name(task.node_id)
            move = next((each for each in waiting if each.target == node), None)
            if move is None:
                raise Ended(Ending.FAILED, f"Swarm chose {node}", (waiting or self.moves)[0])
            check_arrival(task, move)
            if not is_wanted(task):
                raise Ended(Ending.DROPPED, "the new task was stopped")
            waiting.remove(move)
            found.append((move, task))
        return found

    def _check_contact(self, nodes: Mapping[str, SwarmNode]) -> None:
        """A node that has to find its manager again reports a starting task as running."""
        before, self._nodes = self._nodes, nodes
        targets = [self._view.node_ids[move.target] for move in self.moves]
        # Each new session is a write to the node, and one that leaves its spec as it was.
        has_returned = any(
            nodes[each].status.state != "ready"
            or (
                nodes[each].version != before[each].version
                and nodes[each].spec == before[each].spec
            )
            for each in targets
            if before is not self._view.nodes  # roost's own pause of it may lie between.
        )
        if has_returned or _leader(nodes) != _leader(before):
            raise Ended(Ending.INTERRUPTED, "the new task's node had to find a manager again")
        if self._writer.client.outages != self._outages:
            raise Ended(Ending.INTERRUPTED, "the managers were out of reach while the task started")


def _leader(nodes: Mapping[str, SwarmNode]) -> str | None:
    leaders = (
        each for each in nodes.values() if each.manager_status and each.manager_status.leader
    )
    return next((each.id for each in leaders), None)
