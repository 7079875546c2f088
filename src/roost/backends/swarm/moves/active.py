"""Sees one move through, or several that must be made together."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from roost.backends.swarm import scaling
from roost.backends.swarm.errors import Inexact, LeaseLost, Outdated, Unsafe
from roost.backends.swarm.moves.growing import Growth
from roost.backends.swarm.moves.planned import Ended, Ending, PlannedMove, Result, is_at_rest
from roost.backends.swarm.moves.replacing import Replacement, uses_slots
from roost.backends.swarm.recovery import awaits_its_rollout
from roost.backends.swarm.rollback import make_owed_rollback
from roost.backends.swarm.steering import let_go
from roost.backends.swarm.view import View, counts_by_node, is_steered
from roost.backends.swarm.writer import Writer
from roost.clients.docker import Unreachable
from roost.formats.docker_json.overlays import UnreadableOverlay, essence

_LOOK_EVERY = 0.1
_SECONDS_OUT_OF_REACH = 30


class ActiveMove:
    """The caller has claimed the services. The lease is taken for each few writes.

    New tasks start in the order of the moves, and old ones stop in the reverse order once all the
    new ones run. So where each starts first, no task is ever without its peer.
    """

    def __init__(self, writer: Writer, view: View, moves: Sequence[PlannedMove]) -> None:
        self.moves, self.view = tuple(moves), view
        self.services = {move.workload: view.services[move.workload] for move in moves}
        self.started = time.monotonic()
        self._writer = writer
        self._parts: list[Growth | Replacement] = []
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
                for part in reversed(self._parts):
                    if isinstance(part, Growth):
                        await part.finish()
            arrivals = tuple(each for part in self._parts for each in part.arrivals)
            self._parts = []
            return Result(Ending.ARRIVED, arrivals=arrivals)
        except Ended as ended:
            return ended.result
        except Unsafe as error:
            blamed = self._parts[-1].moves[0] if self._parts else self.moves[0]
            return Result(Ending.FAILED, str(error), blamed)
        except (Outdated, Inexact, LeaseLost, UnreadableOverlay) as error:
            is_election = self._writer.client.outages != outages
            return Result(Ending.INTERRUPTED if is_election else Ending.DROPPED, str(error))
        finally:
            await self._unwind()
            await self._make_owed_rollbacks()

    async def _start_all(self, timeout: float, begun: Callable[[], None]) -> None:
        waiting = list(self.moves)
        while waiting:
            async with self._writer.turn():
                self._check_claims()
                part = await self._next_part(waiting)
                self._parts.append(part)
                await part.begin()
            if len(self._parts) == 1:
                begun()
            for move in part.moves:
                waiting.remove(move)
            await self._wait_for(part, timeout)

    async def _next_part(self, waiting: Sequence[PlannedMove]) -> Growth | Replacement:
        writer, move = self._writer, waiting[0]
        view = await writer.look()
        service, decided = view.services.get(move.workload), self.services[move.workload]
        moves = [each for each in waiting if each.workload == move.workload]
        if (
            service is None
            or (service.spec != decided.spec and move.workload not in self._authored)
            or is_steered(service)
            or not is_at_rest(view, service)
            or not all(each.target in view.node_ids for each in moves)
            or view.node_ids.get(move.source) not in counts_by_node(view.tasks_of(service))
        ):
            raise Outdated("the service was changed meanwhile")
        spec = (await writer.inspect(service.id))["Spec"]
        if move.workload not in self._authored:
            writer.rolled_back.discard(service.id)
        authored = self._authored.setdefault(move.workload, essence(spec))
        if move.starts_first(view) and not await uses_slots(writer.client, spec):
            return Growth(writer, view, moves, authored)
        return Replacement(writer, view, move, authored)

    async def _wait_for(self, part: Growth | Replacement, timeout: float) -> None:
        started = answered = time.monotonic()
        while True:
            self._check_claims()
            if self._why_called_off:
                raise Ended(Ending.DROPPED, self._why_called_off)
            if any(each.service.id in self._writer.rolled_back for each in self._parts):
                raise Ended(Ending.DROPPED, "a rollback was asked for")
            try:
                # Those that started earlier must still run when their old tasks go.
                growing = [each for each in self._parts if each is part or isinstance(each, Growth)]
                if all([await each.has_started() for each in growing]):
                    return
                answered = time.monotonic()
            except Unreachable:
                if time.monotonic() - answered > _SECONDS_OUT_OF_REACH:
                    raise
            if (waited := time.monotonic() - started) > timeout:
                why = f"the new task didn't start in {timeout:g} s"
                raise Ended(Ending.FAILED, why, part.moves[0])
            await asyncio.sleep(min(max(waited / 10, _LOOK_EVERY), 1))

    def _check_claims(self) -> None:
        if self._writer.lease and not self.names <= self._writer.lease.claimed:
            raise Ended(Ending.DROPPED, "another roost has taken the service over")

    async def _unwind(self) -> None:
        if not self._parts:
            return
        writer = self._writer
        async with writer.turn():
            for part in reversed(self._parts):
                if writer.lease and part.service.spec.name not in writer.lease.claimed:
                    continue
                with suppress(Outdated, UnreadableOverlay):  # It is gone, or not roost's.
                    found, service = await writer.read(part.service.id)
                    is_users = essence(found["Spec"]) != self._authored[part.moves[0].workload]
                    if not (is_users and awaits_its_rollout(service)):
                        await scaling.unwind(writer, service.id, patient=True)
                await let_go(writer, part.service)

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
