"""Requests to Docker's API, and the server's clock, by which its answers' times are read."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Self, TypeAlias, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from roost.clients.docker.endpoint import Endpoint
from roost.clients.docker.errors import NO_QUORUM, DockerError, refusal
from roost.clients.docker.transport import connect
from roost.clients.http.caller import Answer, Call, Caller
from roost.clients.http.errors import UNREADABLE, Unreachable
from roost.clients.http.pool import Pool

Params: TypeAlias = Mapping[str, object] | None
Headers: TypeAlias = Sequence[tuple[str, str]]
_Result = TypeVar("_Result")

_OLDEST_API = (1, 40)
# A request that is sent during an election fails after 20 s, and the next one is answered.
ELECTION = 25


class ServerClock:
    """Starts as this machine's clock, and is moved only as far as `Date` headers demand."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset

    def observe(self, date: str, asked_at: float, answered_at: float) -> None:
        """The header was written between these monotonic times, and rounded down to a second."""
        try:
            parts = parsedate_tz(date)
            if parts is None:
                return
            second = mktime_tz(parts)
        except (ValueError, OverflowError):
            return
        self._offset = min(max(self._offset, second - answered_at), second + 1 - asked_at)


class DockerClient:
    """Connects when it is first used. Tasks may share it, and be cancelled at any point.

    Raises `DockerError` or `Unreachable`. `timeout` is the longest silence, in seconds. A read is
    made again for up to `patience` seconds while a Swarm has no leader.
    """

    def __init__(self, endpoint: Endpoint, timeout: float = 30, patience: float = 0) -> None:
        self.endpoint = endpoint
        self.outages = 0
        """How often the server, or a Swarm's leader, has been out of reach."""
        self._patience = patience
        self.api_version = ""
        """The server's own, once known. An older one would drop fields from a spec written back."""
        self._clock = ServerClock()
        self._greeting = asyncio.Lock()
        address = endpoint.address
        over_tcp = address.scheme == "tcp"
        self._caller = Caller(
            Pool(lambda: connect(endpoint), connect_timeout=timeout),
            title=f"Docker at {endpoint}",
            host=address.host_and_port if over_tcp else "docker",
            prefix=quote(address.path, safe="/%") if over_tcp else "",
            timeout=timeout,
            on_head=self._set_clock,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._caller.close()

    def now(self) -> float:
        """The server's clock in seconds since the epoch, good to a second once it has answered."""
        return self._clock.now()

    async def get(self, path: str, params: Params = None) -> Any:
        return self._decoded(await self.get_raw(path, params))

    async def get_raw(self, path: str, params: Params = None, headers: Headers = ()) -> bytes:
        async def read() -> bytes:
            spoken = await self._negotiate()
            answer = await self._read(_target(spoken, path, params), headers)
            if self._adopt(answer) != spoken:  # The engine was replaced by another version.
                answer = await self._read(_target(self.api_version, path, params), headers)
            return self._accepted(answer)

        return await self.patiently(read)

    async def patiently(self, request: Callable[[], Awaitable[_Result]]) -> _Result:
        """Rides out an election. The request must be safe to make twice."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return await request()
            except DockerError as error:
                if not error.is_leaderless or not self._patience:
                    raise
                if time.monotonic() > deadline:
                    raise DockerError(error.status, NO_QUORUM) from None
            await asyncio.sleep(0.5)

    async def post(
        self, path: str, params: Params = None, body: object = None, headers: Headers = ()
    ) -> Any:
        payload = b"" if body is None else msgspec.json.encode(body)
        return await self._write("POST", path, params, payload, headers)

    async def delete(self, path: str, params: Params = None) -> Any:
        return await self._write("DELETE", path, params, b"")

    async def events(self, filters: Params = None) -> AsyncGenerator[dict[str, Any], None]:
        """Events from now on, however long the silences. It ends if the engine shuts down."""
        params = {"filters": dict(filters)} if filters else None
        target = _target(await self._negotiate(), "/events", params)
        async with self._caller.stream(Call("GET", target)) as (answer, batches):
            self._accepted(answer)
            async for lines in batches:
                for line in lines:
                    yield self._decoded(line)

    async def _negotiate(self) -> str:
        async with self._greeting:
            if not self.api_version:
                answer = await self._read("/_ping")
                if not self._adopt(answer):
                    self._accepted(answer)
                    raise Unreachable(f"what answers at {self.endpoint} is not Docker")
        return self.api_version

    def _adopt(self, answer: Answer) -> str:
        offered = answer.header(b"api-version")
        if match := re.fullmatch(r"([0-9]{1,4})\.([0-9]{1,4})", offered):
            if (int(match[1]), int(match[2])) < _OLDEST_API:
                raise Unreachable(
                    f"Docker at {self.endpoint} speaks API {offered}, and roost needs "
                    "1.40 (Docker 19.03) or later"
                )
            self.api_version = offered
        return self.api_version

    async def _read(self, target: str, headers: Headers = ()) -> Answer:
        return await self._exchange(Call("GET", target, headers))

    async def _write(
        self, method: str, path: str, params: Params, payload: bytes, headers: Headers = ()
    ) -> Any:
        call = Call(method, _target(await self._negotiate(), path, params), headers, payload)
        return self._decoded(self._accepted(await self._exchange(call)))

    async def _exchange(self, call: Call) -> Answer:
        try:
            return await self._caller.exchange(call)
        except Unreachable:
            self.outages += 1
            raise

    def _accepted(self, answer: Answer) -> bytes:
        if answer.status == 400:  # As from an upgraded engine that has dropped the version in use.
            self._adopt(answer)
        if answer.status >= 300:
            error = refusal(self.endpoint, answer)
            self.outages += error.is_leaderless
            raise error
        return answer.body

    def _decoded(self, body: bytes) -> Any:
        try:
            return msgspec.json.decode(body) if body.strip() else None
        except UNREADABLE:
            raise Unreachable(f"the answer from {self.endpoint} is not JSON") from None

    def _set_clock(self, head: Answer, asked_at: float) -> None:
        self._clock.observe(head.header(b"date"), asked_at, time.monotonic())


def _target(version: str, path: str, params: Params) -> str:
    query = urlencode(
        {
            name: value if isinstance(value, str) else msgspec.json.encode(value)
            for name, value in (params or {}).items()
            if value is not None
        }
    )
    return f"/v{version}{quote(path, safe='/:@')}{'?' if query else ''}{query}"
