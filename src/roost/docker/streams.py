"""Two-way byte streams that can be closed one way at a time."""

import asyncio
import socket
from typing import Protocol

CHUNK = 1 << 16
_MOST_READS_IN_A_TURN = 4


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
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[bool, asyncio.Future[None]] = {}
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
                await self._until_ready(to_read=True)
        return b""

    async def write(self, data: bytes) -> None:
        left = memoryview(data)
        while left:
            if self._is_closed:
                raise ConnectionResetError("the connection was closed")
            try:
                left = left[self._socket.send(left) :]
            except BlockingIOError:
                await self._until_ready(to_read=False)

    async def write_eof(self) -> None:
        if not self._is_closed:
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._is_closed = True
        for to_read in list(self._waiting):
            self._stop_waiting(to_read)
        self._socket.close()

    async def _until_ready(self, to_read: bool) -> None:
        ready = self._waiting[to_read] = self._loop.create_future()
        watch = self._loop.add_reader if to_read else self._loop.add_writer
        watch(self._socket.fileno(), self._stop_waiting, to_read)
        try:
            await ready
        finally:
            if self._waiting.get(to_read) is ready:
                self._stop_waiting(to_read)

    def _stop_waiting(self, to_read: bool) -> None:
        unwatch = self._loop.remove_reader if to_read else self._loop.remove_writer
        unwatch(self._socket.fileno())
        if not (ready := self._waiting.pop(to_read)).done():
            ready.set_result(None)
