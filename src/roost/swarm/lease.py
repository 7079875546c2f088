"""The right to write to a Swarm, which one roost process has at a time, and only while it works."""

import asyncio
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace

from roost.docker import DockerClient
from roost.runtime.deadlines import Deadline
from roost.swarm.board import Board, Claim, change_board
from roost.swarm.errors import TROUBLES, LeaseLost

SECONDS = 10
_RENEW_EVERY = 2
# Each process knows the manager's clock to about a second.
_MARGIN = 3
_ASK_EVERY = 0.1


class Lease:
    """`role` tells others who has it, as in "controller" or "deploy"."""

    def __init__(self, client: DockerClient, role: str) -> None:
        self.holder = f"{role} on {socket.gethostname()} ({os.getpid()}-{secrets.token_hex(2)})"
        self.rival: str | None = None
        """Who had it at the last attempt that failed."""
        self._client = client
        self._term = Deadline(0)
        self._renewal: asyncio.Task[None] | None = None

    @property
    def is_held(self) -> bool:
        return not self._term.has_passed

    def check(self) -> None:
        if not self.is_held:
            raise LeaseLost("the lease on the Swarm has run out")

    async def take(self) -> bool:
        """Whether this process has it now. It is then renewed until `release`."""
        if self.is_held:
            return True
        await self._stop_renewing()
        if not await self._claim(lambda other: not self._is_current(other)):
            return False
        self._renewal = asyncio.create_task(self._keep())
        return True

    async def release(self) -> None:
        def cleared(board: Board) -> Board:
            is_mine = board.lease is not None and board.lease.holder == self.holder
            return replace(board, lease=None) if is_mine else board

        if self._renewal is None:
            return
        self._term = Deadline(0)
        await self._stop_renewing()
        with suppress(*TROUBLES):  # It runs out by itself.
            await change_board(self._client, cleared)

    @asynccontextmanager
    async def held(self, waiting: Callable[[str], None] | None = None) -> AsyncIterator[None]:
        """Waits its turn. `waiting` is told once of each process that is in the way."""
        told = None
        while not await self.take():
            if waiting and self.rival and self.rival != told:
                waiting(told := self.rival)
            await asyncio.sleep(_ASK_EVERY)
        try:
            yield
        finally:
            await self.release()

    def _is_current(self, claim: Claim | None) -> bool:
        # A claim far in the future was made before the manager's clock was set back.
        return claim is not None and 0 < claim.until - self._client.now() < 3 * SECONDS

    async def _claim(self, may_replace: Callable[[Claim | None], bool]) -> bool:
        def claimed(board: Board) -> Board:
            is_mine = board.lease is not None and board.lease.holder == self.holder
            if not is_mine and not may_replace(board.lease):
                return board
            return replace(board, lease=Claim(self.holder, self._client.now() + SECONDS))

        term = Deadline(SECONDS - _MARGIN)
        claim = (await change_board(self._client, claimed)).lease
        if claim is None or claim.holder != self.holder:
            self.rival, self._term = claim.holder if claim else None, Deadline(0)
            return False
        self._term = term
        return True

    async def _keep(self) -> None:
        while self.is_held:
            await asyncio.sleep(_RENEW_EVERY)
            with suppress(*TROUBLES):  # The next attempt may still be in time.
                await self._claim(lambda _: False)

    async def _stop_renewing(self) -> None:
        renewal, self._renewal = self._renewal, None
        if renewal is not None:
            renewal.cancel()
            await asyncio.wait([renewal])
