"""Requests to one server: what Docker's client and Kubernetes' have in common."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import NamedTuple

import h11
import msgspec

from roost import __version__
from roost.clients.http.connection import HttpConnection
from roost.clients.http.errors import UNREADABLE, Unreachable, why_broken, without_secrets
from roost.clients.http.pool import Pool
from roost.runtime import time_limit

_LARGEST_ANSWER = 1 << 30
LONGEST_LINE = 1 << 26
_LONGEST_COMPLAINT = 1000


class Call(NamedTuple):
    method: str
    target: str
    headers: Sequence[tuple[str, str]] = ()
    payload: bytes = b""
    media: str = "application/json"


class Answer(NamedTuple):
    status: int
    headers: Sequence[tuple[bytes, bytes]]
    body: bytes
    is_on_kept_connection: bool = False

    def header(self, name: bytes) -> str:
        return dict(self.headers).get(name, b"").decode("latin-1")

    def complaint(self) -> str:
        """A refusal on one line: the server's `message`, or what a proxy had to say."""
        if 300 <= self.status < 400 and (location := self.header(b"location")):
            said = f"the server redirects to {without_secrets(location)}, and roost doesn't follow"
        else:
            try:
                said = str(msgspec.json.decode(self.body)["message"])
            except (*UNREADABLE, LookupError, TypeError):
                said = self.body.decode(errors="replace")
        return " ".join(said.split())[:_LONGEST_COMPLAINT]


class Caller:
    """Raises `Unreachable`. Tasks may share it, and be cancelled at any point.

    `title` names the server in messages, and `prefix` starts every path. `timeout` is the longest
    silence, in seconds. `on_head` gets each answer's head, and the monotonic time of its request.
    """

    def __init__(
        self,
        pool: Pool,
        *,
        title: str,
        host: str,
        prefix: str,
        timeout: float,
        on_head: Callable[[Answer, float], None],
    ) -> None:
        self._pool, self._title, self._prefix = pool, title, prefix
        self._timeout, self._on_head = timeout, on_head
        self._headers = [("Host", host), ("User-Agent", f"roost/{__version__}")]

    def close(self) -> None:
        self._pool.close()

    async def exchange(
        self, call: Call, *, fresh: bool = False, guard: Callable[[], None] | None = None
    ) -> Answer:
        """`guard` is called just before the request leaves, and may raise to stop it.

        A read is made once more if its connection was dropped, as a kept one may be just when it
        is used. A write never is.
        """
        is_read = may_repeat = call.method == "GET"
        caveat = f"; {call.method} {call.target.partition('?')[0]} may or may not have been made"
        while True:
            with self.as_unreachable():
                async with self._pool.borrow(fresh=fresh) as connection:
                    if guard is not None:
                        guard()
                    with self.as_unreachable("" if is_read else caveat):
                        try:
                            head = await self._ask(connection, call)
                            return await self._with_body(connection, head)
                        except (ConnectionError, h11.RemoteProtocolError) as error:
                            is_reset = isinstance(error, ConnectionResetError)
                            if not (may_repeat and (connection.is_reused or is_reset)):
                                raise
            fresh, may_repeat = True, False

    @asynccontextmanager
    async def stream(
        self, call: Call, patience: float | None = None
    ) -> AsyncIterator[tuple[Answer, AsyncIterator[list[bytes]]]]:
        """The head, and the body's lines as they come. A refusal has its whole body instead."""
        with self.as_unreachable():
            connection = await self._pool.dial()
            try:
                answer = await self._ask(connection, call)
                if answer.status != 200:
                    answer = await self._with_body(connection, answer)
                async with aclosing(split_lines(_chunks(connection, patience))) as batches:
                    yield answer, batches
            finally:
                self._pool.discard(connection)

    @contextmanager
    def as_unreachable(self, caveat: str = "") -> Iterator[None]:
        try:
            yield
        except (OSError, h11.RemoteProtocolError) as error:
            raise Unreachable(f"can't reach {self._title}: {why_broken(error)}{caveat}") from error

    async def _ask(self, connection: HttpConnection, call: Call) -> Answer:
        headers = [*self._headers, *call.headers]
        if call.method != "GET":
            headers += [("Content-Type", call.media), ("Content-Length", str(len(call.payload)))]
        # Go's servers read a header as UTF-8, and h11 would take only ASCII.
        encoded = [(name.encode(), value.encode()) for name, value in headers]
        request = h11.Request(
            method=call.method, target=self._prefix + call.target, headers=encoded
        )
        asked_at = time.monotonic()
        async with time_limit(self._timeout):
            response = await connection.ask(request, call.payload)
        head = Answer(response.status_code, list(response.headers), b"", connection.is_reused)
        self._on_head(head, asked_at)
        return head

    async def _with_body(self, connection: HttpConnection, head: Answer) -> Answer:
        body = await connection.receive_body(self._timeout, _LARGEST_ANSWER)
        if head.status == 401:
            self._pool.discard(connection)  # It may be tied to an old certificate.
        return head._replace(body=body)


async def _chunks(connection: HttpConnection, patience: float | None) -> AsyncIterator[bytes]:
    while data := await connection.receive_data(patience):
        yield data


async def split_lines(
    chunks: AsyncIterator[bytes],
) -> AsyncGenerator[list[bytes], None]:
    """The whole lines that each chunk completes, but for blank ones. Raises `OSError`."""
    pending = bytearray()
    async for data in chunks:
        *lines, rest = data.split(b"\n")
        if lines:
            lines[0], pending = bytes(pending) + lines[0], bytearray()
            yield list(filter(bytes.strip, lines))
        pending += rest
        if len(pending) > LONGEST_LINE:
            raise OSError("a line of its answer has no end")
