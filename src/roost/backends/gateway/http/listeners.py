"""Where the gateway listens. Whoever gets in is root on every engine."""

import asyncio
import os
import socket
import ssl
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from roost.backends.gateway.http.server import Handler, serve
from roost.clients.docker import Endpoint
from roost.clients.docker.endpoint import Tls
from roost.clients.http.streams import SocketStream, Stream
from roost.clients.http.tls import TlsStream
from roost.runtime import CannotListen, time_limit

MOST_CONNECTIONS = 4096
MOST_HANDSHAKES = 256
SECONDS_TO_SHAKE_HANDS = 10
_BACKLOG = 1024


class Listener:
    """Checks its settings at once, and raises `CannotListen`."""

    def __init__(self, url: str, tls: Tls | None) -> None:
        self.url = url
        if not url.startswith(("unix://", "tcp://")):
            forms = "unix://PATH or tcp://HOST:PORT, as in unix:///tmp/roost.sock"
            raise CannotListen(f"can't listen on {url}: --listen takes {forms}")
        self._address = Endpoint(url).address
        self._context = _server_context(url, tls) if self._address.scheme == "tcp" else None
        self._clients: set[asyncio.Task[None]] = set()
        self._strangers: dict[Stream, None] = {}

    @asynccontextmanager
    async def serving(self, handle: Handler) -> AsyncIterator[None]:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if self._context:
                _notice_if_gone(writer.get_extra_info("socket"))
            stream = SocketStream(reader, writer)
            if len(self._clients) >= MOST_CONNECTIONS:
                stream.close()
                return
            task = asyncio.create_task(self._attend(stream, handle))
            self._clients.add(task)
            task.add_done_callback(self._clients.discard)

        address = self._address
        try:
            if self._context:
                server = await asyncio.start_server(
                    accept, address.host, address.port or 2376, backlog=_BACKLOG
                )
            else:
                private = _private_socket(address.path)
                server = await asyncio.start_unix_server(accept, sock=private, backlog=_BACKLOG)
        except OSError as error:
            raise CannotListen(f"can't listen on {self.url}: {error.strerror or error}") from None
        try:
            yield
        finally:
            server.close()
            if not self._context:
                with suppress(OSError):
                    os.unlink(address.path)
            for task in self._clients:
                task.cancel()
            await asyncio.gather(*self._clients, return_exceptions=True)

    async def _attend(self, stream: Stream, handle: Handler) -> None:
        if self._context:
            try:
                stream = await self._shake_hands(stream, self._context)
            except OSError:
                return
        await serve(stream, handle)

    async def _shake_hands(self, stream: Stream, context: ssl.SSLContext) -> Stream:
        # The oldest goes, so that peers with no certificate can't use up the connections.
        if len(self._strangers) >= MOST_HANDSHAKES:
            oldest = next(iter(self._strangers))
            del self._strangers[oldest]
            oldest.close()
        self._strangers[stream] = None
        try:
            async with time_limit(SECONDS_TO_SHAKE_HANDS):
                return await TlsStream.start(stream, context)
        finally:
            self._strangers.pop(stream, None)


def _notice_if_gone(client: socket.socket) -> None:
    """A client that vanished would otherwise keep its silent streams for ever."""
    client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if hasattr(socket, "TCP_KEEPIDLE"):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)


def _server_context(url: str, tls: Tls | None) -> ssl.SSLContext:
    if tls is None or not (tls.authority and tls.certificate and tls.key):
        raise CannotListen(
            f"{url} needs --tlscacert, --tlscert and --tlskey: a client of the gateway is root on "
            "every engine, so over TCP it must show a certificate"
        )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_2, ssl.CERT_REQUIRED
    files = tls.authority
    try:
        context.load_verify_locations(tls.authority)
        files = f"{tls.certificate} with {tls.key}"
        context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise CannotListen(f"{files} can't be used: {error.strerror}") from None
    return context


def _private_socket(path: str) -> socket.socket:
    """Nobody can connect before it listens, and by then it is its owner's alone."""
    _remove_if_stale(path)
    os.makedirs(os.path.dirname(path) or ".", mode=0o700, exist_ok=True)
    private = socket.socket(socket.AF_UNIX)
    try:
        private.bind(path)
        os.chmod(path, 0o600)
    except OSError:
        private.close()
        raise
    return private


def _remove_if_stale(path: str) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise OSError("something that is not a socket is there")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(path)
        except ConnectionRefusedError:
            os.unlink(path)
        else:
            raise OSError("another program is listening there")
