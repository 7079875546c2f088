"""Sees the controller's moves through, one at a time, while its loop goes on with the rest."""

import asyncio
import time
from collections.abc import Callable

from msgspec import Struct

from roost.swarm.errors import Unsafe
from roost.swarm.failures import record_failure
from roost.swarm.moving import Ending, Flight, Result, Trip
from roost.swarm.steadiness import Steadiness
from roost.swarm.view import View
from roost.swarm.writer import Writer

# A task with no health check counts as started at once, and may crash on that node ever after.
_PROBATION = 600


class _Arrival(Struct, frozen=True):
    trip: Trip
    task_id: str
    at: float


class Pilot:
    """`wake` is called when a move has ended."""

    def __init__(self, writer: Writer, timeout: float, wake: Callable[[], None]) -> None:
        self.flight: Flight | None = None
        self._writer, self._timeout, self._wake = writer, timeout, wake
        self._finishing: asyncio.Task[Result] | None = None
        self._is_called_off = False
        self._arrivals: list[_Arrival] = []

    async def begin(self, view: View, trip: Trip) -> None:
        flight = Flight(self._writer, view, trip)
        try:
            await flight.begin()
        except Unsafe as error:
            await self.give_up(view, trip, str(error))
            return
        self._report("move", view, trip, why=trip.why)
        self.flight, self._is_called_off = flight, False
        finish = flight.finish(self._timeout, lambda: not self._is_called_off)
        self._finishing = asyncio.create_task(finish)
        self._finishing.add_done_callback(lambda _: self._wake())

    def call_off(self) -> None:
        self._is_called_off = True

    async def land(self, *, wait: bool = False) -> None:
        """Takes note of a move that has ended. Raises what went wrong in releasing it."""
        flight, finishing = self.flight, self._finishing
        if flight is None or finishing is None or not (wait or finishing.done()):
            return
        self.flight = self._finishing = None
        result, trip = await finishing, flight.trip
        if result.ending is Ending.ARRIVED:
            self._arrivals.append(_Arrival(trip, result.task_id, time.monotonic()))
            self._report("moved", flight.view, trip)
        elif result.ending is Ending.FAILED:
            await self.give_up(flight.view, trip, result.why)
        else:
            self._report("move-dropped", flight.view, trip, why=result.why)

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

    def _report(self, event: str, view: View, trip: Trip, **fields: str) -> None:
        self._writer.report(event, **trip.fields(view), **fields)
