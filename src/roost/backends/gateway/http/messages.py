"""A client's request, and the ways to answer it."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import suppress
from http.client import responses
from itertools import chain
from typing import Any, TypeAlias, TypeVar
from urllib.parse import parse_qsl, unquote, urlencode

import h11
import msgspec
from msgspec import Struct

from roost.backends.gateway.errors import ApiError
from roost.clients.http.connection import HttpConnection
from roost.clients.http.errors import UNREADABLE
from roost.runtime import time_limit

Headers: TypeAlias = Sequence[tuple[bytes, bytes]]

LARGEST_PARSED_BODY = 4 << 20
DEEPEST_PARSED_BODY = 100  # Copying or encoding a body takes Python's stack.
SECONDS_FOR_A_PARSED_BODY = 30
JSON = ((b"Content-Type", b"application/json"),)
END = h11.EndOfMessage()
_VERSION = re.compile(r"/v[0-9]{1,4}\.[0-9]{1,4}(?=/)")
_T = TypeVar("_T")
RECORD_SEPARATOR = b"\x1e"
_PLAIN = "application/json"
_PREFIXES = {
    "application/jsonl": b"",
    "application/x-ndjson": b"",
    "application/json-seq": RECORD_SEPARATOR,
}


class HungUp(Exception):
    """The client has gone, or broke the protocol. There is nobody to answer."""


class Reply(Struct, frozen=True):
    """A whole answer. `headers` say nothing of its length."""

    status: int
    body: bytes = b""
    headers: Headers = ()

    def json(self) -> Any:
        try:
            return msgspec.json.decode(self.body)
        except UNREADABLE:
            raise ApiError(502, "an engine's answer is not JSON") from None


def json_reply(value: object, status: int = 200) -> Reply:
    return Reply(status, msgspec.json.encode(value) + b"\n", JSON)


class HttpRequest:
    """A handler returns a `Reply`, or else answers by itself with `start`, `send` and `end`."""

    def __init__(self, connection: HttpConnection, head: h11.Request) -> None:
        self.connection = connection
        self.method = head.method.decode()
        self.headers: Headers = list(head.headers)
        path, _, self.raw_query = head.target.decode().partition("?")
        versioned = _VERSION.match(path)
        self.version = versioned[0] if versioned else ""
        """The path's prefix, as in `/v1.41`."""
        self.path = unquote(path.removeprefix(self.version))
        self.pairs = parse_qsl(self.raw_query, keep_blank_values=True)
        self.query = dict(reversed(self.pairs))
        """The first value of each name, which is the one that Docker reads."""
        self.params: dict[str, str] = {}
        """The parts of the path that its route names."""
        self.stamps: Headers = ()
        """Headers that any answer gets, in place of an engine's of the same spelling."""
        self.is_answered = False
        self.is_read = False
        if not self.has_body:
            self.is_read = connection.skip_end()

    def header(self, name: str) -> str:
        wanted = name.lower().encode()
        return next((value.decode("latin-1") for key, value in self.headers if key == wanted), "")

    def flag(self, name: str) -> bool:
        return self.query.get(name, "").strip().lower() not in ("", "0", "no", "false", "none")

    def drop_from_query(self, name: str) -> None:
        if self.query.pop(name, None) is not None:
            self.pairs = [pair for pair in self.pairs if pair[0] != name]
            self.raw_query = urlencode(self.pairs)

    @property
    def has_body(self) -> bool:
        length = self.header("content-length")
        return length not in ("", "0") or bool(self.header("transfer-encoding"))

    async def chunks(self) -> AsyncIterator[bytes]:
        """The body as it arrives."""
        try:
            if not self.is_read and self.connection.awaits_continue:
                await self.connection.send(h11.InformationalResponse(status_code=100, headers=[]))
            while not self.is_read:
                if data := await self.connection.receive_data():
                    yield data
                else:
                    self.is_read = True
        except (OSError, h11.RemoteProtocolError):
            raise HungUp from None

    async def json_object(self) -> dict[str, Any]:
        body = await self._whole_body()
        too_deep = ApiError(400, f"the body is nested more than {DEEPEST_PARSED_BODY} deep")
        try:
            found = msgspec.json.decode(body, type=dict[str, Any])
        except RecursionError:
            raise too_deep from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise ApiError(400, f"the body is not a JSON object: {error}") from None
        if _is_deeper(found, DEEPEST_PARSED_BODY):
            raise too_deep
        return found

    async def reply(self, reply: Reply) -> None:
        has_length = reply.status not in (204, 304)
        length = [(b"Content-Length", b"%d" % len(reply.body))] if has_length else []
        body = [h11.Data(reply.body)] if reply.body and self.method != "HEAD" else []
        head = self._head(reply.status, [*reply.headers, *length])
        await self._send(head, *body, END)

    async def start(self, status: int, headers: Headers = JSON) -> None:
        await self._send(self._head(status, headers))

    async def send(self, data: bytes) -> None:
        await self._send(h11.Data(data))

    async def end(self) -> None:
        await self._send(END)

    async def while_attended(self, work: Awaitable[_T]) -> _T:
        """Gives `work` up if the client leaves. For long waits, once the body has been read."""
        async for _ in self.chunks():
            pass
        working = asyncio.ensure_future(work)
        watching = asyncio.create_task(self.connection.wait_until_closed())
        try:
            await asyncio.wait((working, watching), return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                raise HungUp
            return working.result()
        finally:
            working.cancel()
            watching.cancel()
            await asyncio.gather(working, watching, return_exceptions=True)

    async def _whole_body(self) -> bytearray:
        too_large = ApiError(413, f"the body is over {LARGEST_PARSED_BODY >> 20} MiB")
        if int(self.header("content-length") or 0) > LARGEST_PARSED_BODY:
            raise too_large
        body = bytearray()
        try:
            async with time_limit(SECONDS_FOR_A_PARSED_BODY):
                async for data in self.chunks():
                    body += data
                    if len(body) > LARGEST_PARSED_BODY:
                        raise too_large
        except TimeoutError:
            raise ApiError(408, "the body did not arrive in time") from None
        return body

    def _head(self, status: int, headers: Headers) -> h11.Response:
        self.is_answered = True
        reason = responses.get(status, "")
        stamped = dict(self.stamps)
        headers = [*self.stamps, *(each for each in headers if each[0] not in stamped)]
        return h11.Response(status_code=status, headers=headers, reason=reason)

    async def _send(self, *events: h11.Event) -> None:
        try:
            await self.connection.send(*events)
        except OSError:
            raise HungUp from None


def _is_deeper(value: object, depth: int) -> bool:
    level: list[Any] = [value]
    for _ in range(depth):
        if not level:
            break
        members = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for each in chain.from_iterable(members) if isinstance(each, (dict, list))]
    return bool(level)


def negotiate(accept: str) -> tuple[str, bytes]:
    """The content type for that `Accept` header, and what goes before each line."""
    weights = {}
    for offer in accept.lower().replace(" ", "").split(","):
        kind, _, weight = offer.partition(";q=")
        with suppress(ValueError):
            weights[kind] = float(weight or 1)
    taken = [kind for kind in _PREFIXES if weights.get(kind, 0) > 0]
    best = max(taken, key=weights.__getitem__, default=_PLAIN)
    return best, _PREFIXES.get(best, b"")
