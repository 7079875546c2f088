"""Sees the controller's moves through, while its loop goes on with the rest."""

import asyncio
import time
from collections.abc import Callable, Sequence

from msgspec import Struct

from roost.backends.swarm.lease import Lease
from roost.backends.swarm.moves.active import ActiveMove
from roost.backends.swarm.moves.failures import record_failure
from roost.backends.swarm.moves.planned import Ending, PlannedMove, Result
from roost.backends.swarm.settling import Settling
from roost.backends.swarm.view import View, has_unplaced_replica
from roost.backends.swarm.writer import Writer
from roost.formats.node_labels import HELD_LABEL

# A task with no health check counts as started at once, and may crash on that node ever after.
_PROBATION = 600
# Moves are made one at a time, unless one is so slow that it would hold up other services.
_SECONDS_ALONE = 15
_MOST_AT_ONCE = 4


class _Arrival(Struct, frozen=True):
    move: PlannedMove
    task_id: str
    at: float


class MoveRunner:
    """`wake` is called when a move has ended."""

    def __init__(
        self, writer: Writer, lease: Lease, timeout: float, wake: Callable[[], None]
    ) -> None:
        self.active: dict[ActiveMove, asyncio.Task[Result]] = {}
        self._writer, self._lease, self._timeout, self._wake = writer, lease, timeout, wake
        self._arrivals: list[_Arrival] = []

    @property
    def moves(self) -> tuple[PlannedMove, ...]:
        return tuple(move for active_move in self.active for move in active_move.moves)

    @property
    def has_room(self) -> bool:
        are_slow = all(time.monotonic() - each.started > _SECONDS_ALONE for each in self.active)
        return are_slow and len(self.active) < _MOST_AT_ONCE

    async def begin(self, view: View, moves: Sequence[PlannedMove]) -> None:
        """The caller holds the lease."""

        def begun() -> None:
            for move in moves:
                self._report("move", view, move, why=move.why)

        active_move = ActiveMove(self._writer, view, moves)
        await self._lease.claim(active_move.names)
        task = self.active[active_move] = asyncio.create_task(active_move.run(self._timeout, begun))
        task.add_done_callback(lambda _: self._wake())

    def call_off_if_in_the_way(self, view: View, paused: frozenset[str]) -> None:
        """Of a user's pause, or of a failover that may need a node which the move has paused."""
        holders = {(node.spec.labels or {}).get(HELD_LABEL) for node in view.nodes.values()}
        for active_move in self.active:
            if not paused.isdisjoint(active_move.services):
                active_move.call_off()
            elif not holders.isdisjoint(active_move.names) and (
                stranded := _short(view) - _short(active_move.view) - active_move.services.keys()
            ):
                active_move.call_off(f"{min(stranded)} may need the node that it had paused")

    async def collect(self, *, wait: bool = False) -> None:
        """Takes note of the moves that have ended. Raises what went wrong in releasing one."""
        for active_move, task in list(self.active.items()):
            if wait or task.done():
                try:
                    await self._note(active_move, await task)
                finally:
                    del self.active[active_move]
                    await self._lease.disclaim(active_move.names)

    async def check_arrivals(self, view: View, settling_nodes: Settling) -> None:
        """A moved task that soon fails, on a node that stayed up, counts as a failed move."""
        arrivals, self._arrivals = self._arrivals, []
        for arrival in arrivals:
            move = arrival.move
            service, node_id = view.services.get(move.workload), view.node_ids.get(move.target, "")
            if service is None or not settling_nodes.is_steady_since(node_id, arrival.at):
                continue
            task = next((t for t in view.tasks_of(service) if t.id == arrival.task_id), None)
            if task and task.status.state in ("failed", "complete"):
                await self.give_up(view, move, task.status.err or "the new task soon ended")
            elif task and time.monotonic() < arrival.at + _PROBATION:
                self._arrivals.append(arrival)

    async def give_up(self, view: View, move: PlannedMove, why: str) -> None:
        service, node_id = view.services[move.workload], view.node_ids[move.target]
        pause = await record_failure(self._writer, service.id, node_id, why)
        self._report("move-failed", view, move, why=why, retry_in=f"{pause:g}s")

    async def _note(self, active_move: ActiveMove, result: Result) -> None:
        for move, task_id in result.arrivals:
            self._arrivals.append(_Arrival(move, task_id, time.monotonic()))
            self._report("moved", active_move.view, move)
        if result.ending is Ending.FAILED:
            await self.give_up(active_move.view, result.blamed or active_move.moves[0], result.why)
        elif result.ending is not Ending.ARRIVED:
            for move in active_move.moves:
                self._report("move-dropped", active_move.view, move, why=result.why)

    def _report(self, event: str, view: View, move: PlannedMove, **fields: str) -> None:
        self._writer.report(event, **move.fields(view), **fields)


def _short(view: View) -> set[str]:
    return {n for n, each in view.services.items() if has_unplaced_replica(view.tasks_of(each))}
