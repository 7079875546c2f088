"""Two-way byte streams that can be closed one way at a time."""

import asyncio
import socket
from collections.abc import Callable
from typing import Protocol

CHUNK = 1 << 16
_MOST_READS_IN_A_TURN = 4
# A stream of events is silent for hours, so only probes can tell.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 3}


class Stream(Protocol):
    """One task may read while another writes. Every failure is an `OSError`."""

    async def read(self) -> bytes:
        """Some bytes, or none once the peer has finished writing. Cancelling loses nothing."""

    async def write(self, data: bytes) -> None:
        """Returns when the system has taken all of it, so a slow peer slows the writer."""

    async def write_eof(self) -> None:
        """Says that nothing more will be written. Reading goes on."""

    def close(self) -> None:
        """Ends both directions at once. It may be called again."""


class SocketStream:
    """A unix or TCP socket that asyncio has just dialled or accepted, and read nothing from.

    It takes the socket over. asyncio drops what is still unread when a write fails, which loses
    the output of a command that ends before its input does.
    """

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            self._socket: socket.socket = writer.get_extra_info("socket").dup()
        finally:
            writer.transport.abort()
        self._socket.setblocking(False)
        loop = asyncio.get_running_loop()
        self._readable = _Readiness(self._socket, loop.add_reader, loop.remove_reader)
        self._writable = _Readiness(self._socket, loop.add_writer, loop.remove_writer)
        self._reads_in_this_turn = 0
        self._is_closed = False

    async def read(self) -> bytes:
        if self._reads_in_this_turn >= _MOST_READS_IN_A_TURN:
            self._reads_in_this_turn = 0
            await asyncio.sleep(0)  # Or a fast peer would starve all the others.
        while not self._is_closed:
            try:
                self._reads_in_this_turn += 1
                return self._socket.recv(CHUNK)
            except BlockingIOError:
                self._reads_in_this_turn = 0
                await self._readable.wait()
        return b""

    async def write(self, data: bytes) -> None:
        left = memoryview(data)
        while left:
            if self._is_closed:
                raise ConnectionResetError("the connection was closed")
            try:
                left = left[self._socket.send(left) :]
            except BlockingIOError:
                await self._writable.wait()

    async def write_eof(self) -> None:
        if not self._is_closed:
            self._socket.shutdown(socket.SHUT_WR)

    def is_quiet(self) -> bool:
        """Whether it is open, and has nothing to read."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._readable.close()
            self._writable.close()
            self._socket.close()


class _Readiness:
    """Stays registered between waits, since registering costs more than a small read does."""

    def __init__(
        self, held: socket.socket, watch: Callable[..., None], unwatch: Callable[[int], object]
    ) -> None:
        self._held = held  # If it were collected while watched, its number would be used again.
        self._descriptor, self._watch, self._unwatch = held.fileno(), watch, unwatch
        self._is_watched = False
        self._waiter: asyncio.Future[None] | None = None

    async def wait(self) -> None:
        if not self._is_watched:
            self._watch(self._descriptor, self._wake)
            self._is_watched = True
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter

    def close(self) -> None:
        self._stop_watching()
        self._wake()

    def _wake(self) -> None:
        if self._waiter is None or self._waiter.done():
            self._stop_watching()
        else:
            self._waiter.set_result(None)

    def _stop_watching(self) -> None:
        if self._is_watched:
            self._is_watched = False
            self._unwatch(self._descriptor)


async def dial(host: str, port: int | None) -> SocketStream:
    """Raises `OSError`. It has no time limit of its own."""
    try:
        reader, writer = await asyncio.open_connection(host, port)
    except UnicodeError:
        raise OSError(f"{host} is not a host name") from None
    connected = writer.get_extra_info("socket")
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return SocketStream(reader, writer)
