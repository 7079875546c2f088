"""Opens a TCP connection that notices when its peer has vanished."""

import asyncio
import socket

from roost.wire.streams import SocketStream

# A stream of events is silent for hours, so only probes can tell.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 3}


async def dial(host: str, port: int | None) -> SocketStream:
    """Raises `OSError`. It has no time limit of its own."""
    try:
        reader, writer = await asyncio.open_connection(host, port)
    except UnicodeError:
        raise OSError(f"{host} is not a host name") from None
    connected = writer.get_extra_info("socket")
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return SocketStream(reader, writer)
