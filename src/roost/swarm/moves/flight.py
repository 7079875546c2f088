"""Sees one move through, or several that must be made together."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from roost.docker import Unreachable
from roost.formats.docker_json.overlays import UnreadableOverlay, essence
from roost.model import Move
from roost.swarm import scaling
from roost.swarm.errors import Inexact, LeaseLost, Outdated, Unsafe
from roost.swarm.moves.growing import Growth
from roost.swarm.moves.replacing import Replacement, uses_slots
from roost.swarm.moves.trips import Ended, Ending, Result, Trip, is_at_rest
from roost.swarm.rollback import make_owed_rollback
from roost.swarm.steering import let_go
from roost.swarm.upkeep import awaits_its_rollout
from roost.swarm.view import View, counts_by_node, is_steered
from roost.swarm.writer import Writer

_LOOK_EVERY = 0.1
_SECONDS_OUT_OF_REACH = 30


class Flight:
    """The caller has claimed the services. The lease is taken for each few writes.

    New tasks start in the order of the trips, and old ones stop in the reverse order once all the
    new ones run. So where each starts first, no task is ever without its peer.
    """

    def __init__(self, writer: Writer, view: View, trips: Sequence[Trip]) -> None:
        self.trips, self.view = tuple(trips), view
        self.services = {trip.workload: view.services[trip.workload] for trip in trips}
        self.started = time.monotonic()
        self._writer = writer
        self._legs: list[Growth | Replacement] = []
        self._why_called_off: str | None = None
        self._authored: dict[str, object] = {}

    @property
    def names(self) -> set[str]:
        """Docker's, of its services."""
        return {service.spec.name for service in self.services.values()}

    def call_off(self, why: str = "it was called off") -> None:
        self._why_called_off = why

    async def run(self, timeout: float, begun: Callable[[], None] = lambda: None) -> Result:
        """However it ends, nothing stays forbidden, unless the Swarm can't be written to.

        The caller must `tidy` afterwards: an added task stays while another replica starts.
        """
        outages = self._writer.client.outages
        try:
            await self._start_all(timeout, begun)
            async with self._writer.turn():
                self._check_claims()
                for leg in reversed(self._legs):
                    if isinstance(leg, Growth):
                        await leg.finish()
            arrivals = tuple(each for leg in self._legs for each in leg.arrivals)
            self._legs = []
            return Result(Ending.ARRIVED, arrivals=arrivals)
        except Ended as ended:
            return ended.result
        except Unsafe as error:
            blamed = self._legs[-1].trips[0] if self._legs else self.trips[0]
            return Result(Ending.FAILED, str(error), blamed)
        except (Outdated, Inexact, LeaseLost, UnreadableOverlay) as error:
            is_election = self._writer.client.outages != outages
            return Result(Ending.INTERRUPTED if is_election else Ending.DROPPED, str(error))
        finally:
            await self._unwind()
            await self._make_owed_rollbacks()

    async def _start_all(self, timeout: float, begun: Callable[[], None]) -> None:
        waiting = list(self.trips)
        while waiting:
            async with self._writer.turn():
                self._check_claims()
                leg = await self._next_leg(waiting)
                self._legs.append(leg)
                await leg.begin()
            if len(self._legs) == 1:
                begun()
            for trip in leg.trips:
                waiting.remove(trip)
            await self._wait_for(leg, timeout)

    async def _next_leg(self, waiting: Sequence[Trip]) -> Growth | Replacement:
        writer, trip = self._writer, waiting[0]
        view = await writer.look()
        service, decided = view.services.get(trip.workload), self.services[trip.workload]
        trips = [each for each in waiting if each.workload == trip.workload]
        if (
            service is None
            or (service.spec != decided.spec and trip.workload not in self._authored)
            or is_steered(service)
            or not is_at_rest(view, service)
            or not all(each.target in view.node_ids for each in trips)
            or view.node_ids.get(trip.source) not in counts_by_node(view.tasks_of(service))
        ):
            raise Outdated("the service was changed meanwhile")
        spec = (await writer.inspect(service.id))["Spec"]
        if trip.workload not in self._authored:
            writer.rolled_back.discard(service.id)
        authored = self._authored.setdefault(trip.workload, essence(spec))
        starts_first = view.workloads[trip.workload].move is Move.START_FIRST
        if starts_first and not await uses_slots(writer.client, spec):
            return Growth(writer, view, trips, authored)
        return Replacement(writer, view, trip, authored)

    async def _wait_for(self, leg: Growth | Replacement, timeout: float) -> None:
        started = answered = time.monotonic()
        while True:
            self._check_claims()
            if self._why_called_off:
                raise Ended(Ending.DROPPED, self._why_called_off)
            if any(each.service.id in self._writer.rolled_back for each in self._legs):
                raise Ended(Ending.DROPPED, "a rollback was asked for")
            try:
                # Those that started earlier must still run when their old tasks go.
                growing = [each for each in self._legs if each is leg or isinstance(each, Growth)]
                if all([await each.has_started() for each in growing]):
                    return
                answered = time.monotonic()
            except Unreachable:
                if time.monotonic() - answered > _SECONDS_OUT_OF_REACH:
                    raise
            if (waited := time.monotonic() - started) > timeout:
                why = f"the new task didn't start in {timeout:g} s"
                raise Ended(Ending.FAILED, why, leg.trips[0])
            await asyncio.sleep(min(max(waited / 10, _LOOK_EVERY), 1))

    def _check_claims(self) -> None:
        if self._writer.lease and not self.names <= self._writer.lease.claimed:
            raise Ended(Ending.DROPPED, "another roost has taken the service over")

    async def _unwind(self) -> None:
        if not self._legs:
            return
        writer = self._writer
        async with writer.turn():
            for leg in reversed(self._legs):
                if writer.lease and leg.service.spec.name not in writer.lease.claimed:
                    continue
                with suppress(Outdated, UnreadableOverlay):  # It is gone, or not roost's.
                    found, service = await writer.read(leg.service.id)
                    is_users = essence(found["Spec"]) != self._authored[leg.trips[0].workload]
                    if not (is_users and awaits_its_rollout(service)):
                        await scaling.unwind(writer, service.id, patient=True)
                await let_go(writer, leg.service)

    async def _make_owed_rollbacks(self) -> None:
        """One that a user asked of Swarm meanwhile has undone only a step of the move."""
        writer = self._writer
        for name, authored in self._authored.items():
            service = self.services[name]
            if service.id not in writer.rolled_back or writer.lease is None:
                continue
            async with writer.turn():
                with suppress(Outdated, UnreadableOverlay):
                    is_same = essence((await writer.inspect(service.id))["Spec"]) == authored
                    if is_same and service.spec.name in writer.lease.claimed:
                        await make_owed_rollback(writer, name, service)
