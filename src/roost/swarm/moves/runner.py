"""Sees the controller's moves through, while its loop goes on with the rest."""

import asyncio
import time
from collections.abc import Callable, Sequence

from msgspec import Struct

from roost.formats.node_labels import HELD_LABEL
from roost.swarm.lease import Lease
from roost.swarm.moves.failures import record_failure
from roost.swarm.moves.flight import Flight
from roost.swarm.moves.trips import Ending, Result, Trip
from roost.swarm.steadiness import Steadiness
from roost.swarm.view import View, has_unplaced_replica
from roost.swarm.writer import Writer

# A task with no health check counts as started at once, and may crash on that node ever after.
_PROBATION = 600
# Moves are made one at a time, unless one is so slow that it would hold up other services.
_SECONDS_ALONE = 15
_MOST_AT_ONCE = 4


class _Arrival(Struct, frozen=True):
    trip: Trip
    task_id: str
    at: float


class MoveRunner:
    """`wake` is called when a move has ended."""

    def __init__(
        self, writer: Writer, lease: Lease, timeout: float, wake: Callable[[], None]
    ) -> None:
        self.flights: dict[Flight, asyncio.Task[Result]] = {}
        self._writer, self._lease, self._timeout, self._wake = writer, lease, timeout, wake
        self._arrivals: list[_Arrival] = []

    @property
    def trips(self) -> tuple[Trip, ...]:
        return tuple(trip for flight in self.flights for trip in flight.trips)

    @property
    def has_room(self) -> bool:
        are_slow = all(time.monotonic() - each.started > _SECONDS_ALONE for each in self.flights)
        return are_slow and len(self.flights) < _MOST_AT_ONCE

    async def begin(self, view: View, trips: Sequence[Trip]) -> None:
        """The caller holds the lease."""

        def begun() -> None:
            for trip in trips:
                self._report("move", view, trip, why=trip.why)

        flight = Flight(self._writer, view, trips)
        await self._lease.claim(flight.names)
        task = self.flights[flight] = asyncio.create_task(flight.run(self._timeout, begun))
        task.add_done_callback(lambda _: self._wake())

    def call_off_if_in_the_way(self, view: View, paused: frozenset[str]) -> None:
        """Of a user's pause, or of a failover that may need a node which the move has paused."""
        holders = {(node.spec.labels or {}).get(HELD_LABEL) for node in view.nodes.values()}
        for flight in self.flights:
            if not paused.isdisjoint(flight.services):
                flight.call_off()
            elif not holders.isdisjoint(flight.names) and (
                stranded := _short(view) - _short(flight.view) - flight.services.keys()
            ):
                flight.call_off(f"{min(stranded)} may need the node that it had paused")

    async def land(self, *, wait: bool = False) -> None:
        """Takes note of the moves that have ended. Raises what went wrong in releasing one."""
        for flight, task in list(self.flights.items()):
            if wait or task.done():
                try:
                    await self._note(flight, await task)
                finally:
                    del self.flights[flight]
                    await self._lease.disclaim(flight.names)

    async def check_arrivals(self, view: View, steadiness: Steadiness) -> None:
        """A moved task that soon fails, on a node that stayed up, counts as a failed move."""
        arrivals, self._arrivals = self._arrivals, []
        for arrival in arrivals:
            trip = arrival.trip
            service, node_id = view.services.get(trip.workload), view.node_ids.get(trip.target, "")
            if service is None or not steadiness.is_steady_since(node_id, arrival.at):
                continue
            task = next((t for t in view.tasks_of(service) if t.id == arrival.task_id), None)
            if task and task.status.state in ("failed", "complete"):
                await self.give_up(view, trip, task.status.err or "the new task soon ended")
            elif task and time.monotonic() < arrival.at + _PROBATION:
                self._arrivals.append(arrival)

    async def give_up(self, view: View, trip: Trip, why: str) -> None:
        service, node_id = view.services[trip.workload], view.node_ids[trip.target]
        pause = await record_failure(self._writer, service.id, node_id, why)
        self._report("move-failed", view, trip, why=why, retry_in=f"{pause:g}s")

    async def _note(self, flight: Flight, result: Result) -> None:
        for trip, task_id in result.arrivals:
            self._arrivals.append(_Arrival(trip, task_id, time.monotonic()))
            self._report("moved", flight.view, trip)
        if result.ending is Ending.FAILED:
            await self.give_up(flight.view, result.blamed or flight.trips[0], result.why)
        elif result.ending is not Ending.ARRIVED:
            for trip in flight.trips:
                self._report("move-dropped", flight.view, trip, why=result.why)

    def _report(self, event: str, view: View, trip: Trip, **fields: str) -> None:
        self._writer.report(event, **trip.fields(view), **fields)


def _short(view: View) -> set[str]:
    return {n for n, each in view.services.items() if has_unplaced_replica(view.tasks_of(each))}
