"""Two-way byte streams that can be closed one way at a time."""

import asyncio
from typing import Protocol

CHUNK = 1 << 16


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
    """A unix or TCP socket, whether dialled or accepted."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        # With nothing left in a buffer after `write`, `close` need not wait for the peer.
        writer.transport.set_write_buffer_limits(high=0)

    async def read(self) -> bytes:
        return await self._reader.read(CHUNK)

    async def write(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def write_eof(self) -> None:
        self._writer.write_eof()

    def close(self) -> None:
        self._writer.transport.abort()
