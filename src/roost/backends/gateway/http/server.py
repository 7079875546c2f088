"""Serves one client's connection, within limits."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import h11

from roost.backends.gateway.errors import ApiError
from roost.backends.gateway.http.messages import HttpRequest, HungUp, Reply, json_reply
from roost.backends.gateway.ledger import LedgerTrouble
from roost.clients.docker import DockerError, Unreachable
from roost.clients.http.connection import HttpConnection
from roost.clients.http.streams import Stream
from roost.runtime import log, time_limit

Handler = Callable[[HttpRequest], Awaitable[Reply | None]]

LARGEST_HEAD = 256 << 10  # A build's head has the credentials of every registry.
IDLE_SECONDS = 120
SECONDS_TO_DRAIN = 2


async def serve(stream: Stream, handle: Handler, idle_seconds: float = IDLE_SECONDS) -> None:
    """`idle_seconds` is the longest wait for the whole head of the next request."""
    connection = HttpConnection(stream, h11.SERVER, LARGEST_HEAD)
    try:
        while True:
            async with time_limit(idle_seconds):
                head = await connection.receive()
            if not isinstance(head, h11.Request):
                return
            # h11 checks only a head that it is still waiting for the rest of.
            if len(head.target) + sum(len(k) + len(v) for k, v in head.headers) > LARGEST_HEAD:
                raise h11.RemoteProtocolError("too long", error_status_hint=431)
            await _answer(HttpRequest(connection, head), handle)
            if not connection.start_next_exchange():
                return
    except h11.RemoteProtocolError as error:
        # h11's own message quotes the request, which may hold credentials.
        too_long = error.error_status_hint == 431
        with suppress(OSError, h11.LocalProtocolError):
            body = b"the request's head is too long\n" if too_long else b"this is not HTTP\n"
            headers = [("Content-Length", str(len(body))), ("Connection", "close")]
            refusal = h11.Response(status_code=431 if too_long else 400, headers=headers)
            await connection.send(refusal, h11.Data(body), h11.EndOfMessage())
    except (OSError, HungUp):
        pass
    finally:
        connection.close()


async def _answer(request: HttpRequest, handle: Handler) -> None:
    try:
        reply = await handle(request)
    except HungUp:
        raise
    except Exception as error:
        failure = _as_api_error(request, error)
        if request.is_answered:
            raise HungUp from None  # A cut stream tells the client that it didn't get all.
        reply = json_reply({"message": failure.message}, failure.status)
    if reply is not None:
        await request.reply(reply)
    if not request.is_read:
        # A client that is still sending reads no answer, and would see only a broken pipe.
        async with time_limit(SECONDS_TO_DRAIN):
            async for _ in request.chunks():
                pass


def _as_api_error(request: HttpRequest, error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, DockerError):
        return ApiError(error.status, error.message)
    if isinstance(error, Unreachable):
        return ApiError(503, str(error))
    if isinstance(error, LedgerTrouble):
        return ApiError(503, f"the gateway's ledger is out of reach: {error}")
    # Neither the query nor the error's text is logged, since either may quote a secret.
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    place = f"{trace.tb_frame.f_code.co_name}:{trace.tb_lineno}" if trace else ""
    log("error", request=f"{request.method} {request.path}", why=f"{type(error).__name__} {place}")
    return ApiError(500, f"a fault in roost's gateway: {type(error).__name__}: {error}")
