"""How to reach one API server, and as whom."""

import os
import re
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from roost.kube.credentials import Credentials, Secrets
from roost.kube.proxies import port_of, tunnel
from roost.kube.settings import Cluster, User
from roost.wire.streams import Stream
from roost.wire.tcp import dial
from roost.wire.tls import TlsStream

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\s\w+/=]+-----END CERTIFICATE-----")


class Access:
    """`name` and `namespace` are the context's. `server` is a URL, which holds no login."""

    def __init__(self, name: str, namespace: str, cluster: Cluster, user: User) -> None:
        self.name, self.namespace, self.server = name, namespace, cluster.server
        self._cluster, self._user = cluster, user
        self._url = urlsplit(cluster.server)
        self._credentials = Credentials(cluster, user)
        self._tls: tuple[tuple[bytes, bytes], ssl.SSLContext] | None = None

    async def connect(self) -> Stream:
        """Raises `OSError`."""
        host, port, proxy = self._url.hostname or "", port_of(self._url), self._cluster.proxy
        is_plain = self._url.scheme == "http"
        context = None if is_plain else self._context(await self._credentials.current())
        stream = await (tunnel(proxy, host, port) if proxy else dial(host, port))
        if context is None:
            return stream
        return await TlsStream.start(stream, context, self._cluster.server_name or host)

    async def headers(self) -> list[tuple[str, str]]:
        """Those that say who asks."""
        token = (await self._credentials.current()).token
        bearer = [("Authorization", f"Bearer {token}")] if token else []
        return [*bearer, *self._user.impersonation]

    def renew(self) -> bool:
        """After a 401. False if asking again would send the same credentials."""
        return self._credentials.renew()

    def _context(self, secrets: Secrets) -> ssl.SSLContext:
        made_of = secrets.authority, secrets.identity
        if self._tls is None or self._tls[0] != made_of:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._trust(context, secrets.authority)
            if secrets.identity:
                self._identify(context, secrets.identity)
            self._tls = made_of, context
        return self._tls[1]

    def _trust(self, context: ssl.SSLContext, authority: bytes) -> None:
        if not self._cluster.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif self._cluster.authority is None:
            context.load_default_certs()
        else:
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # kubectl needs no root either.
            certificates = b"\n".join(_CERTIFICATE.findall(authority)).decode()
            try:
                context.load_verify_locations(cadata=certificates)
            except (ssl.SSLError, ValueError):
                raise OSError(f"{self._cluster.authority.label} holds no certificate") from None

    def _identify(self, context: ssl.SSLContext, identity: bytes) -> None:
        try:
            with _as_file(identity) as path:
                context.load_cert_chain(path, password="")
        except ssl.SSLError:
            source = self._user.certificate.label if self._user.certificate else "the plugin"
            raise OSError(
                f"the client certificate from {source} is damaged, or its key is encrypted or "
                "belongs to another"
            ) from None


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """`ssl` takes a key only from a file. On Linux that file is in memory."""
    if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        with open(os.memfd_create("identity"), "wb", buffering=0) as stream:
            stream.write(content)
            yield f"/proc/self/fd/{stream.fileno()}"
        return
    with tempfile.TemporaryDirectory() as folder:
        with open(path := os.path.join(folder, "identity"), "wb") as file:
            file.write(content)
        yield path
