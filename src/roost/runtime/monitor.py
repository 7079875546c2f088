"""Metrics in Prometheus's text format and a health check, served over HTTP."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from roost.model.wording import printable
from roost.runtime.timing import time_limit

_LONGEST_REQUEST = 8192
_MOST_CLIENTS = 32
_SECONDS_PER_CLIENT = 5


class CannotListen(ValueError):
    """The address is malformed, taken, or not this machine's."""


class Monitor:
    """Unhealthy until `set_health(None)` is first called."""

    def __init__(self) -> None:
        import prometheus_client  # It takes a tenth of a second, which most commands can spare.

        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._library, self._registry = prometheus_client, prometheus_client.CollectorRegistry()
        self._metrics: dict[str, Any] = {}
        self._problem: str | None = "starting"
        self._clients: dict[asyncio.StreamWriter, None] = {}

    def count(self, name: str, help: str, **labels: object) -> None:
        self._series(self._library.Counter, name, help, labels).inc()

    def gauge(self, name: str, help: str, value: float, **labels: object) -> None:
        self._series(self._library.Gauge, name, help, labels).set(value)

    def forget(self, name: str) -> None:
        """Drops every series of a metric, for labels whose subjects come and go."""
        if name in self._metrics:
            self._registry.unregister(self._metrics.pop(name))

    def _series(self, kind: type, name: str, help: str, labels: Mapping[str, object]) -> Any:
        if name not in self._metrics:
            self._metrics[name] = kind(name, help, sorted(labels), registry=self._registry)
        # The format allows controls, but people read it with curl too.
        values = {key: printable(str(value)) for key, value in labels.items()}
        return self._metrics[name].labels(**values) if labels else self._metrics[name]

    def set_health(self, problem: str | None) -> None:
        self._problem = problem

    def metrics(self) -> str:
        return self._library.generate_latest(self._registry).decode()

    @asynccontextmanager
    async def serve(self, address: str) -> AsyncIterator[int]:
        """Serves /metrics and /healthz, and yields the port. Raises `CannotListen`."""
        host, port = _parse_address(address)
        try:
            server = await asyncio.start_server(self._attend, host, port, limit=_LONGEST_REQUEST)
        except (OSError, UnicodeError) as error:
            raise CannotListen(f"can't listen on {address}: {error}") from None
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            server.close()
            for writer in self._clients:
                writer.transport.abort()

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._clients) >= _MOST_CLIENTS:
            # The oldest goes, so that idle connections can't make the health check fail.
            oldest = next(iter(self._clients))
            del self._clients[oldest]
            oldest.transport.abort()
        self._clients[writer] = None
        writer.transport.set_write_buffer_limits(high=0)
        try:
            async with time_limit(_SECONDS_PER_CLIENT):
                writer.write(self._response(await reader.readuntil(b"\r\n\r\n")))
                await writer.drain()
        except (OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError):
            pass  # Python 3.11 prints a traceback for a handler that ends as cancelled.
        finally:
            self._clients.pop(writer, None)
            writer.transport.abort()

    def _response(self, request: bytes) -> bytes:
        method, _, rest = request.partition(b" ")
        path = rest.partition(b" ")[0].partition(b"?")[0]
        kind = "text/plain"
        if method not in (b"GET", b"HEAD"):
            status, text = "405 Method Not Allowed", "Only GET and HEAD are served.\n"
        elif path == b"/metrics":
            status, text, kind = "200 OK", self.metrics(), "text/plain; version=0.0.4"
        elif path != b"/healthz":
            status, text = "404 Not Found", "Try /metrics or /healthz.\n"
        elif self._problem is None:
            status, text = "200 OK", "ok\n"
        else:
            status, text = "503 Service Unavailable", f"{printable(self._problem)}\n"
        body = text.encode()
        head = (
            f"HTTP/1.1 {status}\r\nContent-Type: {kind}; charset=utf-8\r\n"
            f"Content-Length: {len(body)}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n"
        )
        return head.encode() + (b"" if method == b"HEAD" else body)


def _parse_address(address: str) -> tuple[str | None, int]:
    """HOST:PORT, [IPV6]:PORT, or :PORT for every interface."""
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]*)):([0-9]{1,5})", address, re.ASCII)
    if match is None or int(match[3]) > 65535:
        raise CannotListen(f"{address!r} is not HOST:PORT, as in 127.0.0.1:9464 or :9464.")
    return match[1] or match[2] or None, int(match[3])
