"""A Swarm's part in a drain: pause a node, move its tasks as the controller does, then drain it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from roost.backends.draining.cluster import DrainStopped, NodeMark, Setback, Sight, read_mark
from roost.backends.swarm.deciding import move_of, paused_workloads
from roost.backends.swarm.errors import TROUBLES, Outdated, Unsafe
from roost.backends.swarm.hazards import unmet_constraint
from roost.backends.swarm.lease import Lease
from roost.backends.swarm.moves.applying import Applier
from roost.backends.swarm.moves.planned import Ending, is_at_rest
from roost.backends.swarm.recovery import awaits_its_rollout
from roost.backends.swarm.shared_state import read_shared_state
from roost.backends.swarm.view import View, counts_by_node, is_damaged, is_steered, replicas_of
from roost.backends.swarm.writer import Writer
from roost.clients.docker import DockerClient
from roost.formats.docker_json import Service, SwarmNode
from roost.formats.docker_json.tasks import holds_resources
from roost.formats.node_labels import DRAIN_LABEL, HELD_LABEL
from roost.model import Change, MovePolicy, NodeState, Stay, WorkloadInfo
from roost.model.wording import some_of

_SETTINGS = {"active": NodeState.READY, "pause": NodeState.PAUSE, "drain": NodeState.DRAIN}
_LOOK_EVERY = 0.25
_HEARTBEATS_TO_NOTICE = 3.5  # A manager takes a node for dead once it has missed three.


class DrainedSwarm:
    _view: View

    def __init__(
        self, client: DockerClient, timeout: float, waiting: Callable[[str], None]
    ) -> None:
        self._client, self._timeout, self._waiting = client, timeout, waiting
        self._lease = Lease(client, "drain")
        self._writer = Writer(client, self._lease)
        self._writer.notes_every_stop = True  # Or a node might be rebooted under a stopping task.
        self._applier = Applier(self._lease, self._writer, waiting, timeout)

    async def recover(self) -> None:
        await self._applier.recover()

    async def look(self) -> Sight:
        view = self._view = await self._writer.look()
        paused = paused_workloads(view, await read_shared_state(self._client))
        workloads = (_left_alone(w) if w.name in paused else w for w in view.problem.workloads)
        nodes = {name: view.nodes[node_id] for name, node_id in view.node_ids.items()}
        return Sight(
            replace(view.problem, workloads=tuple(workloads)),
            {name: _setting_of(node) for name, node in nodes.items()},
            {n: _mark_of(node) for n, node in nodes.items()},
            frozenset(
                name
                for name, service in view.services.items()
                if view.running_on(service).total() + view.finished(service) < replicas_of(service)
            ),
            partial(_why_not_now, view),
            [name for name, service in view.services.items() if _is_in_mid_move(service)],
        )

    async def set_node(self, name: str, state: NodeState | None, mark: NodeMark | None) -> None:
        """A node that a move has paused is taken over, so that its end doesn't open it."""
        async with self._lease.held(self._waiting):
            view = await self._writer.look()
            if (node_id := view.node_ids.get(name)) is None:
                return
            now = view.nodes[node_id].spec.availability
            if state is NodeState.DRAIN and now != "drain":
                _insist_on_a_quorum(view, [name])  # Under the lease, two drains can't both pass.
            wanted = next((text for text, each in _SETTINGS.items() if each is state), now)
            labels = {DRAIN_LABEL: mark and str(mark), **({HELD_LABEL: None} if state else {})}
            # Swarm holds only an active node's tasks to their constraints.
            spared = () if wanted == "active" else [each.id for each in view.services.values()]
            switch = (now, wanted) if now != wanted else None
            with suppress(*[Unsafe] * (state is None)):  # A mark is not worth a task.
                await self._writer.change_node(
                    view, node_id, labels, switch=switch, evicting=spared, exact=False
                )

    async def move(self, step: Sequence[Change]) -> list[str]:
        moves = [move_of(self._view, change) for change in step]
        result = await self._applier.carry_out([moves])
        if result.ending is Ending.ARRIVED:
            return [move.target for move in moves]
        move = result.blamed or moves[0]
        blamed = (move.workload, move.target) if result.ending is Ending.FAILED else None
        raise Setback(f"{move.workload} was not moved to {move.target}: {result.why}", blamed)

    async def empty(self, names: Sequence[str], stops: Sequence[Change]) -> None:
        waiting = {self._view.problem.workloads[stop.workload].name for stop in stops}
        if waiting:
            await self._applier.close_fences()
        sight = await self.look()
        for name in sorted(waiting & self._view.services.keys()):
            self._insist_that_it_stays(name, names)
        _insist_on_a_quorum(self._view, names)
        for name in names:
            await self.set_node(name, NodeState.DRAIN, sight.marks.get(name))
        deadline = time.monotonic() + self._timeout
        while busy := _with_tasks(await self._writer.look(), names):
            if time.monotonic() > deadline:
                raise DrainStopped(f"tasks still run on {some_of(busy)} after {self._timeout:g} s")
            await asyncio.sleep(_LOOK_EVERY)

    def _insist_that_it_stays(self, name: str, leaving: Sequence[str]) -> None:
        """By the constraints that Swarm sees, since it alone places a task that a drain stops."""
        view, service = self._view, self._view.services[name]
        if view.workloads[name].move is not MovePolicy.NEVER:
            return
        own = counts_by_node(view.tasks_of(service))
        for node_id, node in view.model_nodes.items():
            is_other = node.name not in leaving and node_id not in own and node.state.is_live
            if is_other and not unmet_constraint(service, node.attributes):
                raise Setback(f"nothing keeps Swarm from starting {name} on {node.name}")

    async def await_return(self, name: str) -> bool:
        """It may be the manager that roost talks to, so failures are waited out."""
        node_id, since = self._view.node_ids[name], None
        while True:
            try:
                config = (await self._client.get("/swarm"))["Spec"].get("Dispatcher") or {}
                node = (await self._writer.look()).nodes.get(node_id)
            except (*TROUBLES, Outdated):
                since = None
            else:
                if node is None:
                    return False
                since = (since or time.monotonic()) if _is_up(node) else None
                seconds = _HEARTBEATS_TO_NOTICE * (config.get("HeartbeatPeriod") or 5e9) / 1e9 + 1
                if since and time.monotonic() - since > seconds:
                    return True
            await asyncio.sleep(_LOOK_EVERY)


def _insist_on_a_quorum(view: View, leaving: Sequence[str]) -> None:
    """A manager can be up as a node, and yet be out of reach, or be about to be rebooted."""
    managers = {view.node_name(n.id): n for n in view.nodes.values() if n.manager_status}
    up = {name for name, node in managers.items() if _is_up(node)}
    if up.isdisjoint(leaving):
        return
    if 2 * len(staying := up.difference(leaving)) <= len(managers):
        raise DrainStopped("too few of the other managers are reachable to keep the quorum")
    away = sorted(name for name in staying if _is_under_maintenance(managers[name]))
    if 2 * (len(staying) - len(away)) <= len(managers):
        raise DrainStopped(f"the quorum needs {some_of(away)}, whose drain has yet to finish")


def _mark_of(node: SwarmNode) -> NodeMark | None:
    return read_mark((node.spec.labels or {}).get(DRAIN_LABEL, ""))


def _is_under_maintenance(node: SwarmNode) -> bool:
    mark = _mark_of(node)
    return mark is not None and not mark.is_done and node.spec.availability == "drain"


def _is_in_mid_move(service: Service) -> bool:
    return is_steered(service) and not is_damaged(service) and not awaits_its_rollout(service)


def _why_not_now(view: View, move: Change) -> str:
    service = view.services[view.problem.workloads[move.workload].name]
    if service.has_paused_update:
        return "its update is paused, and must be finished or rolled back"
    if is_steered(service) or is_at_rest(view, service):  # A move waits for another by itself.
        return ""
    return "it is being updated" if service.is_updating else "not all its tasks are running"


def _left_alone(workload: WorkloadInfo) -> WorkloadInfo:
    return replace(
        workload, move=MovePolicy.NEVER, stay=Stay.MARKED, why_stays="roost is paused for it"
    )


def _setting_of(node: SwarmNode) -> NodeState:
    is_borrowed = HELD_LABEL in (node.spec.labels or ()) and node.spec.availability == "pause"
    return NodeState.READY if is_borrowed else _SETTINGS[node.spec.availability]


def _is_up(node: SwarmNode) -> bool:
    manager = node.manager_status
    return node.status.state == "ready" and (manager is None or manager.reachability == "reachable")


def _with_tasks(view: View, names: Sequence[str]) -> list[str]:
    nodes = (view.nodes[view.node_ids[name]] for name in names if name in view.node_ids)
    return [
        view.node_name(node.id)
        for node in nodes
        if node.status.state != "down" and any(map(holds_resources, view.tasks_on(node.id)))
    ]
