"""Passes clients' requests to one engine. Bodies are streamed, in the client's API version."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import TypeAlias
from urllib.parse import quote, urlencode

import h11
import msgspec

from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.http.hijack import splice
from roost.backends.gateway.http.messages import END, JSON, RECORD_SEPARATOR, HttpRequest, Reply
from roost.clients.docker import Endpoint
from roost.clients.docker.transport import connect
from roost.clients.http.caller import split_lines
from roost.clients.http.connection import HttpConnection
from roost.clients.http.errors import why_broken
from roost.clients.http.pool import Pool
from roost.clients.http.streams import CHUNK

Query: TypeAlias = Mapping[str, str] | Sequence[tuple[str, str]]

_SECONDS_TO_CONNECT = 10
_LARGEST_WHOLE_ANSWER = 256 << 20
_FRAMING = frozenset({b"content-length", b"transfer-encoding"})
_OF_ONE_HOP = _FRAMING | {b"connection", b"keep-alive", b"upgrade", b"te", b"expect", b"host"}


class EngineAnswer:
    """An engine's answer, of which only the head has been read."""

    def __init__(
        self,
        link: "Link",
        connection: HttpConnection,
        head: h11.Response | h11.InformationalResponse,
    ) -> None:
        self.connection, self.head, self.status = connection, head, head.status_code
        self.headers = [(k, v) for k, v in head.headers.raw_items() if k.lower() not in _OF_ONE_HOP]
        self._link = link

    async def chunks(self) -> AsyncIterator[bytes]:
        while True:
            with self._link.as_unavailable():
                data = await self.connection.receive_data()
            if not data:
                return
            yield data

    async def lines(self) -> AsyncIterator[bytes]:
        """For events and progress, which are one JSON object a line."""

        async def ended() -> AsyncIterator[bytes]:
            async for data in self.chunks():
                yield data
            yield b"\n"

        async for lines in split_lines(ended()):
            for line in lines:
                yield line.removeprefix(RECORD_SEPARATOR)

    async def whole(self) -> Reply:
        body = bytearray()
        async for data in self.chunks():
            body += data
            if len(body) > _LARGEST_WHOLE_ANSWER:
                raise ApiError(502, "an engine's answer is too long")
        return Reply(self.status, bytes(body), self.headers)


class Link:
    """Raises `ApiError` 503 when the engine can't be reached, or goes down meanwhile.

    There is no time limit, since Docker has none on a stop or a wait. `close` ends what hangs.
    By default the method, path and query are the request's own.
    """

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self._name, self._address = name, endpoint.address
        self._pool = Pool(lambda: connect(endpoint), _SECONDS_TO_CONNECT, most_at_once=None)

    def close(self) -> None:
        self._pool.close()

    async def ask(
        self,
        request: HttpRequest,
        *,
        method: str | None = None,
        path: str | None = None,
        query: Query | None = None,
        json: object = None,
    ) -> Reply:
        """The whole answer. Its only body is `json`, and it goes on if the client leaves."""
        async with self.open(request, method=method, path=path, query=query, json=json) as answer:
            return await answer.whole()

    async def relay(
        self,
        request: HttpRequest,
        *,
        path: str | None = None,
        query: Query | None = None,
        json: object = None,
        reword: Callable[[bytes], bytes] | None = None,
    ) -> int:
        """Answers the client with the engine's own answer, upgrades too. Returns its status.

        `reword` is given the body of a refusal.
        """
        wants_upgrade = bool(request.header("upgrade"))
        # Docker refuses a start whose body has no stated length, even `{}`.
        length = "" if request.header("transfer-encoding") else request.header("content-length")

        async def exchange(body: AsyncIterable[bytes] | None) -> int:
            async with self.open(
                request,
                path=path,
                query=query,
                json=json,
                body=body,
                length=length,
                upgrade=wants_upgrade,
            ) as answer:
                if reword and answer.status >= 400:
                    refusal = await answer.whole()
                    await request.reply(Reply(answer.status, reword(refusal.body), answer.headers))
                else:
                    await _pass_on(answer, request)
                return answer.status

        if json is None and request.has_body and not request.is_read:
            return await exchange(request.chunks())
        if wants_upgrade or request.path.endswith(("/attach", "/start")):
            # On these the client may go on writing, or close just its half.
            async for _ in request.chunks():
                pass
            return await exchange(None)
        return await request.while_attended(exchange(None))

    @asynccontextmanager
    async def open(
        self,
        request: HttpRequest | None,
        *,
        method: str | None = None,
        path: str | None = None,
        query: Query | None = None,
        json: object = None,
        body: AsyncIterable[bytes] | None = None,
        length: str = "",
        upgrade: bool = False,
    ) -> AsyncIterator[EngineAnswer]:
        """With no `request` it is the gateway's own call, in the engine's own API version."""
        payload = b"" if json is None else msgspec.json.encode(json)
        headers = self._headers(
            request, payload, str(len(payload)) if body is None else length, upgrade
        )
        method = method or (request.method if request else "GET")
        head = h11.Request(
            method=method, target=self._target(request, path, query), headers=headers
        )
        sending = None
        with self.as_unavailable():
            async with self._pool.borrow() as connection:
                try:
                    if body is None:
                        data = [h11.Data(payload)] if payload else []
                        await connection.send(head, *data, END)
                        answer = await self._answer(connection)
                    else:
                        await connection.send(head)
                        sending = asyncio.create_task(_upload(body, connection))
                        answer = await self._answer_to_upload(connection, sending)
                    yield answer
                finally:
                    if sending is not None:
                        sending.cancel()
                        await asyncio.gather(sending, return_exceptions=True)

    @contextmanager
    def as_unavailable(self) -> Iterator[None]:
        try:
            yield
        except (OSError, h11.RemoteProtocolError) as error:
            why = f"the engine {self._name} can't be reached: {why_broken(error)}"
            raise ApiError(503, why) from None

    async def _answer(self, connection: HttpConnection) -> EngineAnswer:
        while True:
            head = await connection.receive()
            if isinstance(head, h11.Response) or (
                isinstance(head, h11.InformationalResponse) and head.status_code == 101
            ):
                return EngineAnswer(self, connection, head)

    async def _answer_to_upload(
        self, connection: HttpConnection, sending: asyncio.Task[None]
    ) -> EngineAnswer:
        """An engine may answer before the body is all sent, as a build and any refusal do."""
        try:
            return await self._answer(connection)
        except (OSError, h11.RemoteProtocolError):
            if sending.done() and (failure := sending.exception()):
                raise failure from None
            raise

    def _headers(
        self, request: HttpRequest | None, payload: bytes, length: str, upgrade: bool
    ) -> list[tuple[bytes, bytes]]:
        host = self._address.host_and_port if self._address.scheme == "tcp" else "docker"
        dropped = _OF_ONE_HOP | {b"accept-encoding", *([b"content-type"] if payload else [])}
        headers = [(b"Host", host.encode())]
        headers += [each for each in request.headers if each[0] not in dropped] if request else []
        headers += JSON if payload else ()
        if length:
            headers.append((b"Content-Length", length.encode()))
        else:
            headers.append((b"Transfer-Encoding", b"chunked"))
        if upgrade and request:
            protocol = request.header("upgrade").encode("latin-1")
            headers += [(b"Connection", b"Upgrade"), (b"Upgrade", protocol)]
        return headers

    def _target(self, request: HttpRequest | None, path: str | None, query: Query | None) -> str:
        prefix = self._address.path if self._address.scheme == "tcp" else ""
        version, own_path, own_query = (
            (request.version, request.path, request.raw_query) if request else ("", "", "")
        )
        text = own_query if query is None else urlencode(query)
        return quote(prefix + version + (path or own_path), safe="/:@") + (text and f"?{text}")


async def _upload(body: AsyncIterable[bytes], connection: HttpConnection) -> None:
    try:
        async for data in body:
            await connection.send(h11.Data(data))
        await connection.send(END)
    except OSError:
        pass  # The engine has stopped reading, and its answer says why.
    except Exception:
        connection.close()  # Or the engine would wait for the rest.
        raise


async def _pass_on(answer: EngineAnswer, request: HttpRequest) -> None:
    framing = {key: value for key, value in answer.head.headers if key in _FRAMING}
    is_raw = answer.status == 200 and not framing and request.method == "POST"
    if answer.status == 101 or is_raw:
        await splice(request, answer.head, answer.connection)
        return
    length = [(b"Content-Length", framing[key]) for key in framing if key == b"content-length"]
    if answer.status in (204, 304) or (
        length and int(length[0][1]) in range(1, CHUNK) and request.method != "HEAD"
    ):
        await request.reply(await answer.whole())  # One write wakes the client once.
        return
    await request.start(answer.status, [*answer.headers, *length])
    async for data in answer.chunks():
        await request.send(data)
    await request.end()
