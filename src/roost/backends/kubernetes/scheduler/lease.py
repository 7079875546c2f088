"""Leader election by a Lease, and writes that only its holder may make."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from secrets import token_hex
from typing import Any

import msgspec

from roost.clients.http.errors import Unreachable
from roost.clients.kube import KubeClient, KubeError, collection_path, object_path
from roost.clients.kube.client import JSON
from roost.runtime import log, time_limit
from roost.runtime.timing import Deadline


class Deposed(Exception):
    """Another scheduler may be the leader by now."""


class Lease:
    """Expiry is judged by this machine's clock since the last change seen, never by its times."""

    def __init__(self, client: KubeClient, namespace: str, name: str, seconds: int) -> None:
        self.identity = f"{socket.gethostname()}-{os.getpid()}-{token_hex(3)}"
        self._client, self._namespace, self._name, self._seconds = client, namespace, name, seconds
        self._path = object_path("Lease", namespace, name)
        self._pause = seconds / 7.5
        self._seen: tuple[str, float] = ("", 0)
        self._term = Deadline(0)

    async def write(self, method: str, path: str, body: object, media: str = JSON) -> bytes:
        return await self._client.send(method, path, body, media, guard=self.check)

    def check(self) -> None:
        if self._term.has_passed:
            raise Deposed("the lease was not renewed in time")

    async def acquire(self, report: Callable[[str | None], None]) -> None:
        """`report` hears after each try what, if anything, went wrong."""
        while True:
            try:
                if await self._claim():
                    return
                report(None)
            except (KubeError, Unreachable, TimeoutError) as error:
                # Before any contact it is likelier a wrong address or a missing right.
                is_servers_fault = isinstance(error, KubeError) and error.status >= 500
                if not self._seen[1] and not is_servers_fault:
                    raise _as_known(error) from None
                report(str(_as_known(error)))
            await asyncio.sleep(self._pause)

    async def keep(self) -> None:
        """Ends only by raising `Deposed`."""
        while True:
            await asyncio.sleep(self._pause)
            self.check()
            try:
                if not await self._claim():
                    self._term = Deadline(0)
                    raise Deposed("another scheduler holds the lease")
            except (KubeError, Unreachable, TimeoutError) as error:
                log("lease-not-renewed", why=_as_known(error))

    @asynccontextmanager
    async def released_at_the_end(self) -> AsyncIterator[None]:
        """So that a standby need not wait for it to expire."""
        try:
            yield
        finally:
            with suppress(Deposed, KubeError, Unreachable, TimeoutError):
                self.check()
                self._term = Deadline(0)
                async with time_limit(self._pause * 2):
                    lease = await self._read()
                    if lease and lease["spec"].get("holderIdentity") == self.identity:
                        lease["spec"]["holderIdentity"] = ""
                        await self._client.send("PUT", self._path, lease)

    async def _claim(self) -> bool:
        # A third of the term is left for writes that are on their way.
        term = Deadline(self._seconds * 2 / 3)
        async with time_limit(self._seconds / 3):
            lease = await self._read()
            if lease is not None and self._is_anothers(lease):
                return False
            try:
                await self._put(lease)
            except KubeError as error:
                if error.status != 409:
                    raise
                return False
        self._term, self._seen = term, ("", time.monotonic())
        return True

    def _is_anothers(self, lease: dict[str, Any]) -> bool:
        spec, version = lease["spec"], lease["metadata"]["resourceVersion"]
        if version != self._seen[0]:
            self._seen = version, time.monotonic()
        term = spec.get("leaseDurationSeconds", self._seconds)
        is_taken = spec.get("holderIdentity") not in (None, "", self.identity)
        return is_taken and time.monotonic() < self._seen[1] + term

    async def _put(self, lease: dict[str, Any] | None) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = lease["spec"] if lease else {}
        if spec.get("holderIdentity") != self.identity:
            changes = spec.get("leaseTransitions", -1) + 1
            spec |= {"holderIdentity": self.identity, "acquireTime": now}
            spec["leaseTransitions"] = changes
        spec |= {"renewTime": now, "leaseDurationSeconds": self._seconds}
        if lease is None:
            body = {"metadata": {"name": self._name}, "spec": spec}
            await self._client.send("POST", collection_path("Lease", self._namespace), body)
        else:
            await self._client.send("PUT", self._path, lease)

    async def _read(self) -> dict[str, Any] | None:
        try:
            return {"spec": {}, **msgspec.json.decode(await self._client.get(self._path))}
        except KubeError as error:
            if error.status != 404:
                raise
            return None
        except (msgspec.DecodeError, TypeError):
            raise Unreachable(f"{self._client.access.server} is not Kubernetes") from None


def _as_known(error: Exception) -> Exception:
    is_late = isinstance(error, TimeoutError)
    return Unreachable("the API server did not answer in time") if is_late else error
