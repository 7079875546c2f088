"""The parts of a running gateway, and the chores that keep them true."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from msgspec import Struct

from roost.backends.gateway import versions
from roost.backends.gateway.creating import Creator
from roost.backends.gateway.engines import Engine, make_owed_stops, remove_ghosts
from roost.backends.gateway.fleet import Fleet
from roost.backends.gateway.inventory import Inventory
from roost.backends.gateway.ledger import Ledger, LedgerTrouble
from roost.backends.gateway.membership import Members
from roost.backends.gateway.memory import Memories
from roost.backends.gateway.rescheduling import Rescheduler
from roost.backends.gateway.reservations import TEND_EVERY, Reservations
from roost.backends.gateway.standby import Standby
from roost.clients.docker import DockerError, Unreachable
from roost.model import Strategy
from roost.runtime import Monitor, log, time_limit
from roost.runtime.logs import why_failed


class Settings(Struct, frozen=True, kw_only=True):
    ledger: str
    strategy: Strategy = Strategy.SPREAD
    reservation_lifetime: float = 30
    reschedule_after: float = 30


class Gateway:
    """What every handler of a request is given."""

    def __init__(self, settings: Settings, monitor: Monitor) -> None:
        self.settings, self.monitor = settings, monitor
        self.fleet = Fleet()
        self._ledger = Ledger(settings.ledger)
        self.reservations = Reservations(self.fleet, self._ledger, settings.reservation_lifetime)
        self.memories = Memories(self.fleet, self._ledger, self.reservations)
        self.creator = Creator(
            self.fleet, self.reservations, self.memories, settings.strategy, monitor
        )
        self._troubles: dict[str, str] = {}
        self._mismatch: str | None = None

    @asynccontextmanager
    async def running(self, engines: Members) -> AsyncIterator[None]:
        """Ready once each engine has been tried, and old reservations checked against them."""
        identities, after = self.memories.identities, self.settings.reschedule_after
        rescheduler = Rescheduler(self.fleet, self.creator, identities, after)
        chores: list[asyncio.Task[None]] = []
        try:
            await self.memories.enlist(engines)  # Others learn of this gateway before it lists.
            for name, chore in (
                ("reservations", self.reservations.tend),
                ("memory", self.memories.save),
                ("rescheduling", rescheduler.step),
                ("removals", lambda: self._on_each(remove_ghosts)),
                ("stops", lambda: self._on_each(make_owed_stops)),
                ("standby", Standby(self.fleet).step),
            ):
                chores.append(asyncio.create_task(self._repeat(name, chore)))
            for engine in list(self.fleet.engines.values()):
                await engine.was_tried.wait()
            await self.reservations.tend()
            await self.memories.save()
            yield
        finally:
            for task in chores:
                task.cancel()
            await self.fleet.close()
            await self._leave()

    async def _repeat(self, name: str, chore: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await chore()
                self._troubles.pop(name, None)
            except Exception as error:
                why = why_failed(error, (LedgerTrouble,))
                if self._troubles.get(name) != why:
                    log("error", chore=name, why=why)
                self._troubles[name] = why
            self._measure()
            await asyncio.sleep(TEND_EVERY)

    async def _on_each(self, action: Callable[[Engine, Inventory], Awaitable[None]]) -> None:
        for engine in self.fleet.up():
            with suppress(DockerError, Unreachable):
                await action(engine, self.fleet.inventory)

    def _measure(self) -> None:
        fleet, monitor = self.fleet, self.monitor
        troubles = [*self._troubles.values(), *([] if fleet.up() else ["no engine is up"])]
        monitor.set_health(troubles[0] if troubles else None)
        if (mismatch := versions.mismatch(fleet)) not in (None, self._mismatch):
            log("warning", why=mismatch)
        self._mismatch = mismatch
        monitor.forget("roost_gateway_engine_up")
        for name, engine in fleet.engines.items():
            monitor.gauge("roost_gateway_engine_up", "1 if it is up.", engine.is_up, engine=name)
        monitor.gauge("roost_gateway_containers", "Containers.", len(fleet.inventory.containers))
        monitor.gauge("roost_gateway_reservations", "Reservations.", self.reservations.count)

    async def _leave(self) -> None:
        with suppress(LedgerTrouble, TimeoutError):
            async with time_limit(3):
                if self.reservations.edition:
                    await self.memories.save()
                    async with self._ledger.transaction() as transaction:
                        transaction.leave()
        self._ledger.close()
