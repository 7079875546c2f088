"""How roost's processes take turns on one Swarm.

The *lease* is the right to write. One process has it at a time, for a few writes. A *claim* marks
the services that a process is deploying or moving, however long that takes, so that others leave
its steering alone. Both are renewed, and lapse for whoever has watched them stand still for
`SECONDS` by a clock of its own. No two machines' clocks are compared.
"""

import asyncio
import math
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace

from roost.backends.swarm.errors import TROUBLES, LeaseLost
from roost.backends.swarm.shared_state import Ownership, SharedState, change_shared_state
from roost.clients.docker import DockerClient
from roost.runtime import time_limit
from roost.runtime.timing import Deadline

SECONDS = 10
_RENEW_EVERY = 2
_MARGIN = 3  # For a write that is on its way when the term ends.
_ASK_EVERY = 0.1


class Lease:
    """`role` tells others who has it, as in "controller" or "deploy"."""

    def __init__(self, client: DockerClient, role: str) -> None:
        self.holder = f"{role} on {socket.gethostname()} ({os.getpid()}-{secrets.token_hex(2)})"
        self.rival: str | None = None
        """Who had the lease at the last attempt, if that failed."""
        self.claimed: frozenset[str] = frozenset()
        """This process's services, by Docker's names. Another may take one over."""
        self._client = client
        self._term = Deadline(0)
        self._wants_lease = False
        self._turn, self._writing = asyncio.Lock(), asyncio.Lock()
        self._renewal: asyncio.Task[None] | None = None
        self._first_seen: dict[tuple[Ownership, int], float] = {}

    @asynccontextmanager
    async def held(
        self, waiting: Callable[[str], None] | None = None, patience: float = math.inf
    ) -> AsyncIterator[None]:
        """Waits its turn, within this process too. `waiting` is told of each other in the way."""
        async with self._turn:
            try:
                deadline, told = time.monotonic() + patience, None
                while not await self._write(takes_lease=True):
                    if time.monotonic() > deadline:
                        raise LeaseLost(f"the {self.rival} is still at work on this Swarm")
                    if waiting and self.rival and self.rival != told:
                        waiting(told := self.rival)
                    await asyncio.sleep(_ASK_EVERY)
                yield
            finally:
                was_wanted, self._wants_lease, self._term = self._wants_lease, False, Deadline(0)
                if was_wanted:
                    await self._write_if_possible()

    async def insist(self) -> None:
        """Before each write. A term that ran out, as in an election, goes on if nobody took it."""
        if self._term.has_passed and self._wants_lease:
            await self._write()
        if self._term.has_passed:
            raise LeaseLost("the lease on the Swarm has run out")

    async def claim(self, services: Collection[str]) -> None:
        """Takes them over from whoever has them. The caller holds the lease."""
        await self._write(adding=frozenset(services))

    async def disclaim(self, services: Collection[str]) -> None:
        if not self.claimed.isdisjoint(services):
            async with self._writing:
                self.claimed -= frozenset(services)
            await self._write_if_possible()

    def claims_of_others(self, shared: SharedState) -> dict[str, str]:
        """The holder of each service that a live process has claimed."""
        self._note(shared)
        others = (c for c in shared.claims if c.holder != self.holder and self._is_current(c))
        return {service: claim.holder for claim in others for service in claim.services}

    def _note(self, shared: SharedState) -> None:
        """What stood still while the Swarm was out of reach could not have been renewed."""
        now, outages = time.monotonic(), self._client.outages
        keys = [(claim, outages) for claim in (shared.lease, *shared.claims) if claim]
        self._first_seen = {key: self._first_seen.get(key, now) for key in keys}

    def _is_current(self, claim: Ownership) -> bool:
        seen = self._first_seen.get((claim, self._client.outages), math.inf)
        return time.monotonic() - seen < SECONDS

    async def _write(
        self, *, takes_lease: bool = False, adding: frozenset[str] = frozenset()
    ) -> bool:
        """Brings the shared state up to date, and says whether this process has the lease."""
        term = Deadline(0)

        def renewed(shared: SharedState) -> SharedState:
            nonlocal term
            self._note(shared)
            term, own = (
                Deadline(SECONDS - _MARGIN),
                Ownership(self.holder, self._client.now() + SECONDS),
            )
            lease = shared.lease
            if lease and lease.holder == self.holder:
                lease = own if self._wants_lease or takes_lease else None
            elif takes_lease and lease and self._is_current(lease):
                return shared
            elif takes_lease:
                lease = own
            others = [c for c in shared.claims if c.holder != self.holder and self._is_current(c)]
            services = self.claimed.difference(*(each.services for each in others)) | adding
            for listed in (each for each in shared.claims if each.holder == self.holder):
                services &= {*listed.services, *adding}
            claims = [
                replace(each, services=tuple(s for s in each.services if s not in adding))
                for each in others
            ]
            claims += [replace(own, services=tuple(sorted(services)))] if services else []
            return replace(shared, lease=lease, claims=tuple(claims))

        async with self._writing:
            self._wants_lease |= takes_lease  # The write may be made, and its answer lost.
            shared = await change_shared_state(self._client, renewed)
            is_mine = shared.lease is not None and shared.lease.holder == self.holder
            if is_mine or not takes_lease:
                mine = (each.services for each in shared.claims if each.holder == self.holder)
                self.claimed = frozenset(next(mine, ()))
            self.rival = shared.lease.holder if shared.lease and not is_mine else None
            self._wants_lease &= is_mine
            self._term = term if self._wants_lease else Deadline(0)
        if (is_mine or self.claimed) and (self._renewal is None or self._renewal.done()):
            self._renewal = asyncio.create_task(self._keep())
        return is_mine

    async def _write_if_possible(self) -> None:
        """What can't be given up now lapses by itself."""
        with suppress(*TROUBLES, TimeoutError):
            async with time_limit(SECONDS):
                await self._write()

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_EVERY)
            if not self._wants_lease and not self.claimed:
                return
            with suppress(*TROUBLES):  # The next attempt may still be in time.
                await self._write()
