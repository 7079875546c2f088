"""How to reach one API server and as whom, with a token or certificate that may rotate."""

import asyncio
import base64
import math
import os
import re
import ssl
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from subprocess import DEVNULL, PIPE
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from roost.clients.http.errors import UNREADABLE
from roost.clients.http.streams import Stream, dial
from roost.clients.http.tls import TlsStream
from roost.clients.kube.proxies import port_of, tunnel
from roost.clients.kube.settings import Plugin, ServerSettings, User, fits_a_header, read_file
from roost.formats.credentials import looks_like_credential, masked
from roost.runtime import time_limit

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\s\w+/=]+-----END CERTIFICATE-----")
_TOKEN = re.compile(r'"token"\s*:\s*"([^"]+)"')
# Long enough to log in with a browser.
_MOST_SECONDS = 300
_SECONDS_BETWEEN_READS = 60
# Requests that queued behind a plugin that failed share its failure.
_SECONDS_BETWEEN_FAILURES = 1


class Issued(Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(Struct, rename="camel"):
    api_version: str
    status: Issued


async def run_plugin(plugin: Plugin, cluster: ServerSettings) -> Issued:
    """Raises an `OSError` that never quotes its output.

    On a terminal it may have to talk to the user. Elsewhere its standard error ends up in a log.
    """
    name = f"the credential plugin `{plugin.command}`"
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise OSError(f"{name} needs a terminal")
    environ = {**plugin.environ, "KUBERNETES_EXEC_INFO": _request(plugin, cluster, interactive)}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.arguments,
            stdin=None if interactive else DEVNULL,
            stdout=PIPE,
            stderr=None if os.isatty(2) else PIPE,
            env=environ,
        )
    except OSError as error:
        raise OSError(
            f"{name} can't be run: {error.strerror}. {plugin.install_hint}".strip()
        ) from None
    try:
        async with time_limit(_MOST_SECONDS):
            output, said = await process.communicate()
    except TimeoutError:
        raise OSError(f"{name} did not finish in {_MOST_SECONDS} seconds") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
    if said:
        secrets = [each for each in plugin.environ.items() if looks_like_credential(*each)]
        secrets += [("TOKEN", each) for each in _TOKEN.findall(output.decode(errors="replace"))]
        sys.stderr.write(masked(said.decode(errors="replace"), secrets))
    if process.returncode:
        raise OSError(f"{name} failed with exit code {process.returncode}")
    try:
        answer = msgspec.json.decode(output, type=_ExecCredential)
    except UNREADABLE:
        raise OSError(f"{name} did not print an ExecCredential") from None
    issued = answer.status
    if answer.api_version != plugin.api_version:
        raise OSError(f"{name} did not answer in {plugin.api_version}")
    if not issued.token and not (issued.client_certificate_data and issued.client_key_data):
        raise OSError(f"{name} gave neither a token nor a certificate with its key")
    return issued


def _request(plugin: Plugin, cluster: ServerSettings, interactive: bool) -> str:
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.wants_cluster:
        authority = cluster.authority.read() if cluster.authority else b""
        facts = {
            "server": cluster.server,
            "tls-server-name": cluster.server_name,
            "insecure-skip-tls-verify": not cluster.verify,
            "certificate-authority-data": base64.b64encode(authority).decode(),
            "proxy-url": cluster.proxy,
            "config": cluster.plugin_settings,
        }
        spec["cluster"] = {key: value for key, value in facts.items() if value}
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    return msgspec.json.encode(request, enc_hook=str).decode()


@dataclass(frozen=True, repr=False)
class Secrets:
    token: str = ""
    identity: bytes = b""
    """A certificate and its key, in PEM."""
    authority: bytes = b""
    expires: float = field(default=math.inf, compare=False)


class Credentials:
    def __init__(self, cluster: ServerSettings, user: User) -> None:
        self._cluster, self._user = cluster, user
        # kubectl runs a plugin only for a user who has nothing else.
        has_own = user.token or user.token_file or user.certificate
        self._plugin = None if has_own else user.plugin
        self._held: Secrets | None = None
        self._failure: tuple[float, str] = (-math.inf, "")
        self._turn: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None

    async def current(self) -> Secrets:
        """Raises `OSError`."""
        if self._held and time.time() < self._held.expires:
            return self._held
        if self._plugin is None:
            try:
                self._held = self._from_files()
            except OSError:
                if self._held is None:  # Otherwise a file is being replaced, and the old will do.
                    raise
            return self._held
        stale = self._held
        async with self._lock():
            if self._held is None or self._held is stale:
                self._held = await self._from_plugin(self._plugin)
            return self._held

    def renew(self) -> bool:
        """Whether `current` may now give something else."""
        old = self._held
        if self._plugin:
            self._held = None
            return True
        try:
            self._held = self._from_files()
        except OSError:
            return False
        return self._held != old

    def _lock(self) -> asyncio.Lock:
        """A command may use the same credentials in one event loop after another."""
        loop = asyncio.get_running_loop()
        if self._turn is None or self._turn[0] is not loop:
            self._turn = loop, asyncio.Lock()
        return self._turn[1]

    def _from_files(self) -> Secrets:
        user, token, identity = self._user, self._user.token, b""
        if user.token_file:
            token = read_file(user.token_file).decode(errors="replace").strip()
            if not fits_a_header(token):
                raise OSError(f"{user.token_file} does not hold a token on one line")
        if user.certificate and user.key:
            identity = user.certificate.read() + b"\n" + user.key.read()
        return Secrets(token, identity, self._authority(), time.time() + _SECONDS_BETWEEN_READS)

    async def _from_plugin(self, plugin: Plugin) -> Secrets:
        failed_at, why = self._failure
        if time.monotonic() - failed_at < _SECONDS_BETWEEN_FAILURES:
            raise OSError(why)
        try:
            issued = await run_plugin(plugin, self._cluster)
        except OSError as error:
            self._failure = time.monotonic(), str(error)
            raise
        token, expiry = (issued.token or "").strip(), issued.expiration_timestamp
        if token and not fits_a_header(token):
            raise OSError(f"the token from `{plugin.command}` is not one line of text")
        pair = issued.client_certificate_data, issued.client_key_data
        identity = "\n".join(filter(None, pair)).encode()
        return Secrets(
            token, identity, self._authority(), expiry.timestamp() if expiry else math.inf
        )

    def _authority(self) -> bytes:
        return self._cluster.authority.read() if self._cluster.authority else b""


class Access:
    """`name` and `namespace` are the context's. `server` is a URL, which holds no login."""

    def __init__(self, name: str, namespace: str, cluster: ServerSettings, user: User) -> None:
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
