"""Carries out moves that a person has agreed to, and no others."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from roost.swarm.board import read_board
from roost.swarm.deciding import fencing_for, movable_now, paused_workloads, refusal
from roost.swarm.errors import Outdated
from roost.swarm.fences import apply_fences, is_open
from roost.swarm.moving import DEFAULT_TIMEOUT, Ending, Flight, Result, Trip
from roost.swarm.upkeep import tidy
from roost.swarm.view import Observer, View
from roost.swarm.writer import Writer

_SECONDS_TO_GET_READY = 90
_LOOK_EVERY = 0.25


async def carry_out(writer: Writer, trips: Sequence[Trip]) -> Result:
    """Stops at the first that doesn't arrive, since later ones may rest on it."""
    observer = Observer(writer.client)
    result = Result(Ending.ARRIVED)
    await tidy(writer, await observer.look())
    for trip in trips:
        result = await _make(writer, observer, trip)
        if result.ending is not Ending.ARRIVED:
            break
    await _close_fences(writer, observer)
    return result


async def _make(writer: Writer, observer: Observer, trip: Trip) -> Result:
    """Waits for what the last move stopped to be gone, and for the fence to open."""
    deadline = time.monotonic() + _SECONDS_TO_GET_READY
    while True:
        view = await observer.look()
        paused = paused_workloads(view, await read_board(writer.client))
        if trip.workload in paused:
            return Result(Ending.DROPPED, "roost was paused for it")
        try:
            obstacle = refusal(view, trip) or await _get_ready(writer, view, trip, paused)
            if obstacle is None:
                flight = Flight(writer, view, trip)
                await flight.begin()
                result = await flight.finish(DEFAULT_TIMEOUT)
                if result.ending is Ending.ARRIVED:
                    writer.report("moved", **trip.fields(view))
                return result
        except Outdated as error:
            obstacle = str(error)
        if time.monotonic() > deadline:
            return Result(Ending.DROPPED, obstacle)
        await asyncio.sleep(_LOOK_EVERY)


async def _get_ready(writer: Writer, view: View, trip: Trip, paused: frozenset[str]) -> str | None:
    if not movable_now(view, frozenset([trip.workload])):
        return "its tasks are not all running, or it is being updated"
    fencing = fencing_for(view, (), trip, paused)
    if fencing:
        await apply_fences(writer, view, fencing)
    elif is_open(view, trip.workload, trip.target):
        return None
    return next(iter(fencing.obstacles), f"its fence could not be opened to {trip.target}")


async def _close_fences(writer: Writer, observer: Observer) -> None:
    """With no controller, a node that was left would otherwise stay open to the service."""
    deadline = time.monotonic() + _SECONDS_TO_GET_READY
    while time.monotonic() < deadline:
        view = await observer.look()
        paused = paused_workloads(view, await read_board(writer.client))
        fencing = fencing_for(view, (), None, paused)
        if not fencing and not fencing.waiting:
            return
        with suppress(Outdated):
            await apply_fences(writer, view, fencing)
        await asyncio.sleep(_LOOK_EVERY)
