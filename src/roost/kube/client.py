"""Requests to an API server."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self
from urllib.parse import urlencode, urlsplit

import h11
import msgspec

from roost import __version__
from roost.kube.access import Access
from roost.runtime import time_limit
from roost.wire.errors import Unreachable, why_broken
from roost.wire.http import HttpConnection
from roost.wire.pool import Pool

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

_MOST_TRIES = 10
_LONGEST_PAUSE = 30
_LONGEST_MESSAGE = 1000
_LARGEST_ANSWER = 1 << 30


class KubeError(Exception):
    """The API server answered, and refused."""

    def __init__(self, status: int, message: str, details: object = None) -> None:
        super().__init__(status, message)
        self.status, self.message, self.details = status, message, details

    def __str__(self) -> str:
        return self.message

    @classmethod
    def of(cls, status: int, body: bytes | msgspec.Raw) -> Self:
        """`body` is a Status, or whatever a proxy on the way had to say."""
        try:
            found = msgspec.json.decode(body)
            said, details = str(found["message"]), found.get("details")
            status = status or int(found["code"])
        except (ValueError, LookupError, TypeError, RecursionError, msgspec.DecodeError):
            said, details = bytes(body).decode(errors="replace"), None
        message = " ".join(said.split())[:_LONGEST_MESSAGE]
        return cls(status, message or f"the API server answered with status {status}", details)


class KubeClient:
    """Tasks may share it. Raises `KubeError` or `Unreachable`. `timeout` is the longest silence."""

    def __init__(self, access: Access, timeout: float = 70) -> None:
        self.access = access
        self._timeout = timeout
        self._renewals = 0
        url = urlsplit(access.server)
        self._prefix = url.path.rstrip("/")
        self._headers = [
            ("Host", url.netloc),
            ("User-Agent", f"roost/{__version__}"),
            ("Accept", JSON),
        ]
        self._pool = Pool(access.connect, min(timeout, 30), most_at_once=None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pool.close()

    async def get(self, path: str, params: Mapping[str, str] | None = None) -> bytes:
        """Asks once more if a connection breaks, as a kept one may just when it is used."""
        try:
            return await self.send("GET", _with_query(path, params))
        except Unreachable as error:
            if not isinstance(error.__cause__, ConnectionError):
                raise
        return await self.send("GET", _with_query(path, params))

    async def send(
        self,
        method: str,
        path: str,
        body: object = None,
        media: str = JSON,
        *,
        guard: Callable[[], None] | None = None,
        patient: bool = True,
    ) -> bytes:
        """`guard` is called just before each try leaves, and may raise to stop it.

        A 429 is waited out, unless the caller is not `patient`: an eviction gets one from a budget.
        """
        payload = b"" if body is None else msgspec.json.encode(body)
        may_renew, is_fresh, tries = True, False, 0
        while True:
            with self._as_unreachable():
                # Asked for first, since a login may take longer than a connection is given.
                renewals, who = self._renewals, await self.access.headers()
                async with self._pool.borrow(fresh=is_fresh) as connection:
                    head = await self._ask(connection, who, method, path, payload, media, guard)
                    answer = await self._body(connection)
                    status, tries = head.status_code, tries + 1
                    if status == 401:
                        self._pool.discard(connection)  # It may be tied to an old certificate.
                if status == 401 and tries < _MOST_TRIES:
                    is_fresh = True
                    is_outdated = who != await self.access.headers() or renewals != self._renewals
                    if is_outdated or connection.is_reused:
                        continue  # Another request may have renewed the credentials already.
            if status < 300:
                return answer
            if status == 401 and may_renew and self.access.renew():
                may_renew, self._renewals = False, self._renewals + 1
            elif status == 429 and patient and tries < _MOST_TRIES:
                await asyncio.sleep(_pause_after(head))
            else:
                raise KubeError.of(status, answer)

    async def lines(
        self, path: str, params: Mapping[str, str], patience: float
    ) -> AsyncGenerator[list[bytes], None]:
        """The lines of a streamed answer as they come, after an empty list once it has begun."""
        with self._as_unreachable():
            who = await self.access.headers()
            connection = await self._pool.dial()
            try:
                head = await self._ask(connection, who, "GET", _with_query(path, params))
                if head.status_code != 200:
                    refusal = KubeError.of(head.status_code, await self._body(connection))
                    if head.status_code == 401:
                        self.access.renew()
                    elif head.status_code == 429:
                        await asyncio.sleep(_pause_after(head))
                    raise refusal
                yield []
                pending = b""
                while data := await connection.receive_data(patience):
                    *lines, pending = (pending + data).split(b"\n")
                    if len(pending) > _LARGEST_ANSWER >> 4:
                        raise OSError("a line of its answer has no end")
                    if lines:
                        yield lines
            finally:
                self._pool.discard(connection)

    async def _ask(
        self,
        connection: HttpConnection,
        who: list[tuple[str, str]],
        method: str,
        path: str,
        payload: bytes = b"",
        media: str = JSON,
        guard: Callable[[], None] | None = None,
    ) -> h11.Response:
        headers = [*self._headers, *who]
        if method != "GET":
            headers += [("Content-Type", media), ("Content-Length", str(len(payload)))]
        request = h11.Request(method=method, target=self._prefix + path, headers=headers)
        if guard is not None:
            guard()
        async with time_limit(self._timeout):
            await connection.send(request, h11.Data(payload), h11.EndOfMessage())
            while not isinstance(response := await connection.receive(), h11.Response):
                pass
        return response

    async def _body(self, connection: HttpConnection) -> bytes:
        return await connection.receive_body(self._timeout, _LARGEST_ANSWER)

    @contextmanager
    def _as_unreachable(self) -> Iterator[None]:
        try:
            yield
        except (OSError, h11.RemoteProtocolError) as error:
            why = why_broken(error)
            raise Unreachable(f"can't reach Kubernetes at {self.access.server}: {why}") from error


def _with_query(path: str, params: Mapping[str, str] | None) -> str:
    return f"{path}?{urlencode(params)}" if params else path


def _pause_after(head: h11.Response) -> float:
    asked = dict(head.headers).get(b"retry-after", b"")
    return min(int(asked), _LONGEST_PAUSE) if asked.isdigit() and len(asked) < 10 else 1
