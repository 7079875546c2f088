"""Opens a stream to an endpoint."""

import asyncio
import ssl

from roost.docker.endpoint import Endpoint, Tls
from roost.docker.ssh import SshStream
from roost.wire.streams import SocketStream, Stream
from roost.wire.tcp import dial
from roost.wire.tls import TlsStream


async def connect(endpoint: Endpoint) -> Stream:
    """Raises `OSError`. It has no time limit of its own."""
    address = endpoint.address
    if address.scheme == "unix":
        return SocketStream(*await asyncio.open_unix_connection(address.path))
    if address.scheme == "ssh":
        return await SshStream.start(address)
    # Read for each connection, so that a long-lived process picks up renewed certificates.
    context = _client_context(endpoint.tls) if endpoint.tls else None
    stream = await dial(address.host, address.port)
    return await TlsStream.start(stream, context, address.host) if context else stream


def _client_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    files = tls.authority
    try:
        if not tls.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif tls.authority:
            context.load_verify_locations(tls.authority)
        else:
            context.load_default_certs()
        if tls.certificate:
            files = f"{tls.certificate} with {tls.key or 'no key'}"
            context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise OSError(f"{files} can't be used: {error.strerror}") from None
    return context
