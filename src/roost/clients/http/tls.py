"""TLS over any stream, for either side.

asyncio's own TLS ends both directions together, which loses the output of `docker exec -i`.
"""

import asyncio
import ssl
from contextlib import suppress
from typing import Self

from roost.clients.http.streams import CHUNK, SocketStream, Stream


class TlsStream:
    """Made by `start`. Closing it closes the stream under it."""

    def __init__(self, inner: Stream, context: ssl.SSLContext, server_name: str | None) -> None:
        self._inner = inner
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(
            self._incoming, self._outgoing, server_name is None, server_name
        )
        self._plain = bytearray()
        self._ended = False
        self._sending = asyncio.Lock()

    @classmethod
    async def start(
        cls, inner: Stream, context: ssl.SSLContext, server_name: str | None = None
    ) -> Self:
        """Shakes hands as a client of `server_name`, or with none as the server."""
        try:
            stream = cls(inner, context, server_name)
            await stream._shake_hands()
        except BaseException:
            inner.close()
            raise
        return stream

    async def read(self) -> bytes:
        self._decrypt()
        while not self._plain and not self._ended:
            await self._receive()
            self._decrypt()
        data = bytes(self._plain)
        self._plain.clear()
        return data

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), CHUNK):
            self._tls.write(data[start : start + CHUNK])
            await self._send()

    async def write_eof(self) -> None:
        self._decrypt()  # `unwrap` fails if it meets data that has not been read.
        with suppress(ssl.SSLWantReadError):
            self._tls.unwrap()
        await self._send()

    def is_quiet(self) -> bool:
        """Whether it is sure to be open with nothing to read."""
        has_news = self._plain or self._ended or self._incoming.pending
        return not has_news and isinstance(self._inner, SocketStream) and self._inner.is_quiet()

    def close(self) -> None:
        self._inner.close()

    async def _shake_hands(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                await self._send()
                await self._receive()
                if self._ended:
                    raise ConnectionError("the connection closed in the TLS handshake") from None
            except ssl.SSLError:
                with suppress(OSError):
                    await self._send()  # The alert that tells the peer why.
                raise
            else:
                return await self._send()

    def _decrypt(self) -> None:
        try:
            while data := self._tls.read(CHUNK):
                self._plain += data
        except ssl.SSLWantReadError:
            return
        except ssl.SSLZeroReturnError:
            pass
        self._ended = True

    async def _receive(self) -> None:
        # An end with no closing alert counts as an end: HTTP's own framing shows what was cut.
        if data := await self._inner.read():
            self._incoming.write(data)
        else:
            self._ended = True

    async def _send(self) -> None:
        async with self._sending:
            if data := self._outgoing.read():
                await self._inner.write(data)
