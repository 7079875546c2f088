"""Joins a client's connection to an engine's, for attach, exec and build sessions."""

import asyncio
from contextlib import suppress

import h11

from roost.backends.gateway.http.messages import HttpRequest
from roost.clients.http.connection import HttpConnection
from roost.clients.http.streams import Stream

# To close with input unread resets a TCP connection, and the client may lose the last output.
_SECONDS_TO_LINGER = 1


async def splice(
    request: HttpRequest, head: h11.Response | h11.InformationalResponse, engine: HttpConnection
) -> None:
    """Until the engine has no more to say. The end of the client's input is passed on."""
    request.is_answered = True
    (client, early_input), (upstream, early_output) = (
        request.connection.take_over(),
        engine.take_over(),
    )
    lines = [b"HTTP/1.1 %d %b" % (head.status_code, head.reason)]
    lines += [b"%b: %b" % header for header in head.headers.raw_items()]
    inward = asyncio.create_task(_pump_and_drain(early_input, client, upstream))
    try:
        await _pump(b"\r\n".join(lines) + b"\r\n\r\n" + early_output, upstream, client)
        await asyncio.wait([inward], timeout=_SECONDS_TO_LINGER)
    finally:
        inward.cancel()
        client.close()
        upstream.close()


async def _pump_and_drain(first: bytes, source: Stream, sink: Stream) -> None:
    """A client that is stuck in sending what nobody wants might never read its output."""
    await _pump(first, source, sink)
    with suppress(OSError):
        while await source.read():
            pass


async def _pump(first: bytes, source: Stream, sink: Stream) -> None:
    with suppress(OSError):
        if first:
            await sink.write(first)
        while data := await source.read():
            await sink.write(data)
    with suppress(OSError):
        await sink.write_eof()
