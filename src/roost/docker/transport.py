"""Opens a stream to an endpoint."""

import asyncio
import socket

from roost.docker.endpoint import Endpoint
from roost.docker.ssh import SshStream
from roost.docker.streams import SocketStream, Stream
from roost.docker.tls import TlsStream, client_context

# A stream of events is silent for hours, so only probes can tell that the peer has vanished.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 3}


async def connect(endpoint: Endpoint) -> Stream:
    """Raises `OSError`. It has no time limit of its own."""
    address = endpoint.address
    if address.scheme == "unix":
        return SocketStream(*await asyncio.open_unix_connection(address.path))
    if address.scheme == "ssh":
        return await SshStream.start(address)
    # Read for each connection, so that a long-lived process picks up renewed certificates.
    context = client_context(endpoint.tls) if endpoint.tls else None
    try:
        reader, writer = await asyncio.open_connection(address.host, address.port)
    except UnicodeError:
        raise OSError(f"{address.host} is not a host name") from None
    connected = writer.get_extra_info("socket")
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    stream = SocketStream(reader, writer)
    return await TlsStream.start(stream, context, address.host) if context else stream
