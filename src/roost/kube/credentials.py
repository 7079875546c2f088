"""A user's token and certificate as they are now, from files that rotate or from a plugin."""

import asyncio
import math
import time
from dataclasses import dataclass, field

from roost.kube.plugins import run_plugin
from roost.kube.settings import Cluster, Plugin, User, fits_a_header, read_file

_SECONDS_BETWEEN_READS = 60
# Requests that queued behind a plugin that failed share its failure.
_SECONDS_BETWEEN_FAILURES = 1


@dataclass(frozen=True, repr=False)
class Secrets:
    token: str = ""
    identity: bytes = b""
    """A certificate and its key, in PEM."""
    authority: bytes = b""
    expires: float = field(default=math.inf, compare=False)


class Credentials:
    def __init__(self, cluster: Cluster, user: User) -> None:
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
