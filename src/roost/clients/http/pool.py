"""Keeps connections to one endpoint open between requests."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext

from roost.clients.http.connection import HttpConnection
from roost.clients.http.streams import Stream
from roost.runtime import time_limit

# sshd turns logins away when more than ten are under way.
_MOST_AT_ONCE = 8
# Routers forget a quiet connection and tell neither end.
_MOST_IDLE_SECONDS = 60


class Pool:
    def __init__(
        self,
        connect: Callable[[], Awaitable[Stream]],
        connect_timeout: float,
        most_at_once: int | None = _MOST_AT_ONCE,
    ) -> None:
        self._connect = connect
        self._connect_timeout = connect_timeout
        self._turns = asyncio.Semaphore(most_at_once) if most_at_once else nullcontext()
        self._dialling = asyncio.Semaphore(_MOST_AT_ONCE)
        self._open: set[HttpConnection] = set()
        self._idle: list[tuple[float, HttpConnection]] = []

    @asynccontextmanager
    async def borrow(self, *, fresh: bool = False) -> AsyncIterator[HttpConnection]:
        """A connection that goes back only if its exchange was finished."""
        async with self._turns:
            connection = (None if fresh else await self._take_idle()) or await self.dial()
            try:
                yield connection
            finally:
                if connection in self._open and connection.start_next_exchange():
                    self._idle.append((time.monotonic(), connection))
                else:
                    self.discard(connection)

    async def dial(self) -> HttpConnection:
        """A connection outside the limit, for a long stream. `discard` ends it."""
        async with time_limit(self._connect_timeout), self._dialling:
            connection = HttpConnection(await self._connect())
        self._open.add(connection)
        return connection

    def discard(self, connection: HttpConnection) -> None:
        self._open.discard(connection)
        connection.close()

    def close(self) -> None:
        self._idle.clear()
        for connection in list(self._open):
            self.discard(connection)

    async def _take_idle(self) -> HttpConnection | None:
        while self._idle and time.monotonic() - self._idle[0][0] > _MOST_IDLE_SECONDS:
            self.discard(self._idle.pop(0)[1])
        while self._idle:
            connection, usable = self._idle.pop()[1], False
            try:
                usable = await connection.is_still_open()
            finally:
                if not usable:
                    self.discard(connection)
            if usable:
                return connection
        return None
