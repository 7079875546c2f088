"""HTTP/1.1 over a stream, for either side."""

import asyncio
from contextlib import suppress

import h11

from roost.clients.http.h11_patterns import stop_backtracking
from roost.clients.http.streams import SocketStream, Stream
from roost.clients.http.tls import TlsStream
from roost.runtime import time_limit

stop_backtracking()


class HttpConnection:
    """Raises `OSError` (of which `TimeoutError` is one) and `h11.ProtocolError`."""

    def __init__(
        self,
        stream: Stream,
        role: type[h11.CLIENT] | type[h11.SERVER] = h11.CLIENT,
        largest_head: int = 1 << 16,
    ) -> None:
        self.stream = stream
        self.is_reused = False
        self._state = h11.Connection(role, largest_head)

    @property
    def awaits_continue(self) -> bool:
        return self._state.they_are_waiting_for_100_continue

    async def send(self, *events: h11.Event) -> None:
        if data := b"".join(self._state.send(event) or b"" for event in events):
            await self.stream.write(data)

    async def ask(self, request: h11.Request, payload: bytes = b"") -> h11.Response:
        """For a client: sends a whole request, and returns the head of its final answer."""
        await self.send(request, h11.Data(payload), h11.EndOfMessage())
        while not isinstance(response := await self.receive(), h11.Response):
            pass
        return response

    async def receive(self, patience: float | None = None) -> h11.Event:
        """The next event. `patience` is the longest silence to put up with, in seconds."""
        while (event := self._state.next_event()) is h11.NEED_DATA:
            if patience is None:
                data = await self.stream.read()
            else:
                async with time_limit(patience):
                    data = await self.stream.read()
            if not data and self._state.their_state is h11.SEND_RESPONSE:
                raise ConnectionResetError("the connection closed with no answer")
            self._state.receive_data(data)
        if not isinstance(event, h11.Event):
            raise h11.LocalProtocolError("this exchange is over")
        return event

    async def receive_data(self, patience: float | None = None) -> bytes:
        """The next part of a body, or nothing at its end."""
        event = await self.receive(patience)
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    async def receive_body(self, patience: float, largest: int) -> bytes:
        parts, size = [], 0
        while data := await self.receive_data(patience):
            parts.append(data)
            size += len(data)
            if size > largest:
                raise OSError(f"its answer is over {largest >> 20:,} MB long")
        return b"".join(parts)

    def skip_end(self) -> bool:
        """For a message that has no body, and so needs no waiting for."""
        return isinstance(self._state.next_event(), h11.EndOfMessage)

    async def wait_until_closed(self) -> None:
        """For a server that has read a whole request. What is sent ahead of time is kept."""
        with suppress(OSError):
            if data := await self.stream.read():
                self._state.receive_data(data)
                await asyncio.Event().wait()

    def take_over(self) -> tuple[Stream, bytes]:
        """After a 101: the stream, and what had already been read from it."""
        return self.stream, self._state.trailing_data[0]

    def start_next_exchange(self) -> bool:
        """False if the connection can't carry another."""
        if self._state.our_state is not h11.DONE or self._state.their_state is not h11.DONE:
            return False
        self._state.start_next_cycle()
        self.is_reused = True
        return True

    async def is_still_open(self) -> bool:
        """For a client between exchanges, when anything to read means that the server has left."""
        if isinstance(self.stream, SocketStream | TlsStream) and self.stream.is_quiet():
            return self._state.trailing_data == (b"", False)
        for _ in range(2):  # A stream that has been busy spends the first on giving way to others.
            try:
                async with time_limit(0):
                    await self.stream.read()
            except TimeoutError:
                continue
            except OSError:
                pass
            return False
        return self._state.trailing_data == (b"", False)

    def close(self) -> None:
        self.stream.close()
