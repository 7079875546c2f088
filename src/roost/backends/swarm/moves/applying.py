"""Carries out moves that a person has agreed to, and no others."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from roost.backends.swarm.deciding import (
    Circumstances,
    circumstances,
    fencing_for,
    movable_now,
    refusal,
)
from roost.backends.swarm.errors import TROUBLES, Outdated
from roost.backends.swarm.fences import apply_fences, is_open
from roost.backends.swarm.lease import Lease
from roost.backends.swarm.moves.active import ActiveMove
from roost.backends.swarm.moves.planned import DEFAULT_TIMEOUT, Ending, PlannedMove, Result
from roost.backends.swarm.recovery import find_leftovers, tidy
from roost.backends.swarm.shared_state import read_shared_state
from roost.backends.swarm.view import View, is_steered
from roost.backends.swarm.writer import Writer

_SECONDS_TO_GET_READY = 90
_SECONDS_WHEN_INTERRUPTED = 5
_LOOK_EVERY = 0.25
_MOST_ELECTIONS = 3


class Applier:
    """`waiting` is told of each other roost that is in the way."""

    def __init__(
        self,
        lease: Lease,
        writer: Writer,
        waiting: Callable[[str], None],
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self._lease, self._writer, self._waiting, self._timeout = lease, writer, waiting, timeout

    async def carry_out(self, steps: Sequence[Sequence[PlannedMove]]) -> Result:
        """Stops at the first that doesn't arrive, since later ones may rest on it."""
        try:
            result = await self._make_all(steps)
            if result.ending is not Ending.ARRIVED:
                await self._clear_up(patient=True)
        except BaseException:
            with suppress(*TROUBLES):
                await self._clear_up(patient=False)
            raise
        await self.close_fences()
        return result

    async def _make_all(self, steps: Sequence[Sequence[PlannedMove]]) -> Result:
        result = Result(Ending.ARRIVED)
        for moves in steps:
            for _ in range(_MOST_ELECTIONS):
                if (result := await self._make(moves)).ending is not Ending.INTERRUPTED:
                    break
            if result.ending is not Ending.ARRIVED:
                break
        return result

    async def recover(self) -> None:
        """Waits for other roosts' moves to end, or their claims to lapse, and clears up."""
        deadline = time.monotonic() + _SECONDS_TO_GET_READY
        while time.monotonic() < deadline:
            view, given = await self._look()
            if not any(
                is_steered(s) and s.spec.name in given.claimed for s in view.services.values()
            ):
                break
            await asyncio.sleep(_LOOK_EVERY)
        await self._clear_up(patient=True)

    async def _clear_up(self, *, patient: bool) -> None:
        """With no controller, nobody else would take a dropped move's added task away."""
        deadline = time.monotonic() + _SECONDS_TO_GET_READY
        while True:
            view, given = await self._look()
            patient = patient and time.monotonic() < deadline
            leftovers = find_leftovers(view, given.claimed, patient=patient)
            if leftovers:
                async with self._lease.held(
                    self._waiting, _SECONDS_TO_GET_READY if patient else _SECONDS_WHEN_INTERRUPTED
                ):
                    view, given = await self._look()
                    leftovers = find_leftovers(view, given.claimed, patient=patient)
                    await tidy(self._writer, view, leftovers)
            if not patient or not (leftovers.steered or leftovers.standing_in):
                return
            await asyncio.sleep(_LOOK_EVERY)

    async def _make(self, moves: Sequence[PlannedMove]) -> Result:
        """Waits for what the last move stopped to be gone, and for the fences to open."""
        deadline = time.monotonic() + _SECONDS_TO_GET_READY
        try:
            while True:
                async with self._lease.held(self._waiting):
                    view, given = await self._look()
                    if any(move.workload in given.paused for move in moves):
                        return Result(Ending.DROPPED, "roost was paused for it")
                    try:
                        obstacle = await self._get_ready(view, given, moves)
                    except Outdated as error:
                        obstacle = str(error)
                if obstacle is None:
                    result = await ActiveMove(self._writer, view, moves).run(self._timeout)
                    for move, _ in result.arrivals:
                        self._writer.report("moved", **move.fields(view))
                    return result
                if time.monotonic() > deadline:
                    return Result(Ending.DROPPED, obstacle)
                await asyncio.sleep(_LOOK_EVERY)
        finally:
            await self._lease.disclaim(self._lease.claimed)

    async def _get_ready(
        self, view: View, given: Circumstances, moves: Sequence[PlannedMove]
    ) -> str | None:
        names, services = frozenset(move.workload for move in moves), view.services
        if await tidy(self._writer, view, find_leftovers(view, given.claimed)):
            return "steering that was left behind is being undone"
        if obstacle := refusal(view, moves):
            return obstacle
        if any(services[name].spec.name in given.claimed for name in names):
            return "another roost is at work on it"
        # From here on, a controller doesn't close the target again.
        await self._lease.claim([services[name].spec.name for name in names])
        if movable_now(view, names) != names:
            return "its tasks are not all running, or it is being updated"
        fencing = fencing_for(view, (), moves, given)
        if fencing:
            await apply_fences(self._writer, view, fencing)
        elif all(is_open(view, move.workload, move.target) for move in moves):
            return None
        return next(iter(fencing.obstacles), f"its fence could not be opened to {moves[0].target}")

    async def close_fences(self) -> None:
        """With no controller, a node that was left would otherwise stay open to the service."""
        deadline = time.monotonic() + _SECONDS_TO_GET_READY
        while time.monotonic() < deadline:
            async with self._lease.held(self._waiting):
                view, given = await self._look()
                fencing = fencing_for(view, (), (), given)
                if not fencing and not fencing.waiting:
                    return
                with suppress(Outdated):
                    await apply_fences(self._writer, view, fencing)
            await asyncio.sleep(_LOOK_EVERY)

    async def _look(self) -> tuple[View, Circumstances]:
        view, shared = await self._writer.look(), await read_shared_state(self._writer.client)
        return view, circumstances(view, shared, self._lease)
