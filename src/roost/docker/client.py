"""Requests to Docker's API."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Self, TypeAlias
from urllib.parse import quote, urlencode

import h11
import msgspec

from roost.docker.clock import ServerClock
from roost.docker.endpoint import Endpoint
from roost.docker.failures import refusal
from roost.docker.transport import connect
from roost.runtime import time_limit
from roost.wire.errors import Unreachable, why_broken
from roost.wire.http import HttpConnection
from roost.wire.pool import Pool

Params: TypeAlias = Mapping[str, object] | None

_OLDEST_API = (1, 40)
_LARGEST_ANSWER = 1 << 30


class _Head(NamedTuple):
    status: int
    api_version: str


class DockerClient:
    """Connects when it is first used. Tasks may share it, and be cancelled at any point.

    Raises `DockerError` or `Unreachable`. `timeout` is the longest silence, in seconds.
    """

    def __init__(self, endpoint: Endpoint, timeout: float = 30) -> None:
        self.endpoint = endpoint
        self.api_version = ""
        """The server's own, once known. An older one would drop fields from a spec written back."""
        self._address = endpoint.address
        self._timeout = timeout
        self._pool = Pool(lambda: connect(endpoint), connect_timeout=timeout)
        self._clock = ServerClock()
        self._greeting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pool.close()

    def now(self) -> float:
        """The server's clock in seconds since the epoch, good to a second once it has answered."""
        return self._clock.now()

    async def get(self, path: str, params: Params = None) -> Any:
        return self._decoded(await self.get_raw(path, params))

    async def get_raw(self, path: str, params: Params = None) -> bytes:
        spoken = await self._negotiate()
        head, body = await self._read(_target(spoken, path, params))
        if self._adopt(head) != spoken:  # The engine was replaced by another version.
            head, body = await self._read(_target(self.api_version, path, params))
        return self._accepted(head, body)

    async def post(self, path: str, params: Params = None, body: object = None) -> Any:
        payload = b"" if body is None else msgspec.json.encode(body)
        return await self._write("POST", path, params, payload)

    async def delete(self, path: str, params: Params = None) -> Any:
        return await self._write("DELETE", path, params, b"")

    async def events(self, filters: Params = None) -> AsyncGenerator[dict[str, Any], None]:
        """Events from now on, however long the silences. It ends if the engine shuts down."""
        params = {"filters": dict(filters)} if filters else None
        target = _target(await self._negotiate(), "/events", params)
        with self._as_unreachable():
            connection = await self._pool.dial()
            try:
                head = await self._ask(connection, "GET", target)
                if head.status != 200:
                    raise refusal(self.endpoint, head.status, await self._body(connection))
                pending = b""
                while data := await connection.receive_data():
                    *lines, pending = (pending + data).split(b"\n")
                    for line in filter(bytes.strip, lines):
                        yield self._decoded(line)
            finally:
                self._pool.discard(connection)

    async def _negotiate(self) -> str:
        async with self._greeting:
            if not self.api_version:
                head, body = await self._read("/_ping")
                if not self._adopt(head):
                    self._accepted(head, body)
                    raise Unreachable(f"what answers at {self.endpoint} is not Docker")
        return self.api_version

    def _adopt(self, head: _Head) -> str:
        if match := re.fullmatch(r"([0-9]{1,4})\.([0-9]{1,4})", head.api_version):
            if (int(match[1]), int(match[2])) < _OLDEST_API:
                raise Unreachable(
                    f"Docker at {self.endpoint} speaks API {head.api_version}, and roost needs "
                    "1.40 (Docker 19.03) or later"
                )
            self.api_version = head.api_version
        return self.api_version

    async def _read(self, target: str) -> tuple[_Head, bytes]:
        """Asks once more if a connection breaks, as a kept one may just when it is used."""
        with self._as_unreachable():
            async with self._pool.borrow() as connection:
                try:
                    return await self._ask(connection, "GET", target), await self._body(connection)
                except (ConnectionError, h11.RemoteProtocolError):
                    if not connection.is_reused:
                        raise
            async with self._pool.borrow(fresh=True) as connection:
                return await self._ask(connection, "GET", target), await self._body(connection)

    async def _write(self, method: str, path: str, params: Params, payload: bytes) -> Any:
        target = _target(await self._negotiate(), path, params)
        with self._as_unreachable():
            async with self._pool.borrow() as connection:
                with self._as_unreachable(f"; {method} {path} may or may not have been made"):
                    head = await self._ask(connection, method, target, payload)
                    body = await self._body(connection)
        return self._decoded(self._accepted(head, body))

    async def _ask(
        self, connection: HttpConnection, method: str, target: str, payload: bytes = b""
    ) -> _Head:
        over_tcp = self._address.scheme == "tcp"
        headers = [("Host", self._address.host_and_port if over_tcp else "docker")]
        headers.append(("User-Agent", "roost"))
        if method == "POST":
            headers += [("Content-Type", "application/json"), ("Content-Length", str(len(payload)))]
        prefix = quote(self._address.path, safe="/%") if over_tcp else ""
        request = h11.Request(method=method, target=prefix + target, headers=headers)
        asked_at = time.monotonic()
        async with time_limit(self._timeout):
            await connection.send(request, h11.Data(payload), h11.EndOfMessage())
            while not isinstance(response := await connection.receive(), h11.Response):
                pass
        found = {name: value.decode("latin-1") for name, value in response.headers}
        self._clock.observe(found.get(b"date", ""), asked_at, time.monotonic())
        return _Head(response.status_code, found.get(b"api-version", ""))

    async def _body(self, connection: HttpConnection) -> bytes:
        return await connection.receive_body(self._timeout, _LARGEST_ANSWER)

    def _accepted(self, head: _Head, body: bytes) -> bytes:
        if head.status >= 300:
            raise refusal(self.endpoint, head.status, body)
        return body

    def _decoded(self, body: bytes) -> Any:
        try:
            return msgspec.json.decode(body) if body.strip() else None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise Unreachable(f"the answer from {self.endpoint} is not JSON") from None

    @contextmanager
    def _as_unreachable(self, caveat: str = "") -> Iterator[None]:
        try:
            yield
        except (OSError, h11.RemoteProtocolError) as error:
            why = why_broken(error)
            raise Unreachable(f"can't reach Docker at {self.endpoint}: {why}{caveat}") from error


def _target(version: str, path: str, params: Params) -> str:
    query = urlencode(
        {
            name: value if isinstance(value, str) else msgspec.json.encode(value)
            for name, value in (params or {}).items()
            if value is not None
        }
    )
    return f"/v{version}{quote(path, safe='/:@')}{'?' if query else ''}{query}"
