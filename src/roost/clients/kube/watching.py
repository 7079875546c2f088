"""Lists a kind, and then follows its changes for as long as it is wanted."""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from typing import Protocol, TypeVar

import msgspec
from msgspec import Raw, Struct

from roost.clients.http.errors import UNREADABLE, Unreachable
from roost.clients.kube.client import KubeClient, KubeError, collection_path
from roost.clients.kube.paging import Position, garbled, list_all
from roost.runtime import Backoff, log

_Item = TypeVar("_Item")
_Taken = TypeVar("_Taken", contravariant=True)

_SHORTEST_WATCH = 1


class _Versioned(Struct):
    metadata: Position


class _Status(Struct):
    code: int = 500
    message: str = "the watch failed"


class _Event(Struct):
    type: str
    object: Raw


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_version = msgspec.json.Decoder(_Versioned).decode


class Sink(Protocol[_Taken]):
    def replace(self, items: Sequence[_Taken]) -> None:
        """These are all that exist now."""

    def put(self, item: _Taken) -> None: ...

    def delete(self, item: _Taken) -> None: ...

    def interrupted(self) -> None:
        """Changes may be going unseen, until the next `replace`."""


async def follow(
    client: KubeClient,
    kind: str,
    decode: Callable[[Raw], _Item],
    sink: Sink[_Item],
    params: Mapping[str, str] | None = None,
) -> None:
    """Never returns. It raises only if the very first list is refused or can't be made.

    A watch that the server ends is resumed. After any failure the kind is listed again, since a
    resumed watch doesn't say when it has caught up.
    """
    backoff, is_first = Backoff(0.1, 5), True
    while True:
        try:
            listing = await list_all(client, kind, decode, params)
            version, is_first = listing.version, False
            sink.replace(listing.items)
            del listing
            while True:
                version = await _watch(client, kind, decode, sink, params, version, backoff)
        except (KubeError, Unreachable) as error:
            if is_first:
                raise
            sink.interrupted()
            log("watch-broken", kind=kind, why=error)
        await backoff.wait()


async def _watch(
    client: KubeClient,
    kind: str,
    decode: Callable[[Raw], _Item],
    sink: Sink[_Item],
    params: Mapping[str, str] | None,
    version: str,
    backoff: Backoff,
) -> str:
    """Returns the version to resume from."""
    seconds, started = random.randint(300, 600), time.monotonic()
    query = {
        **(params or {}),
        "watch": "true",
        "allowWatchBookmarks": "true",
        "resourceVersion": version,
        "timeoutSeconds": str(seconds),
    }
    async with aclosing(client.lines(collection_path(kind), query, seconds + 30)) as batches:
        async for lines in batches:
            for line in lines:
                try:
                    event = _decode_event(line)
                    if event.type == "ERROR":
                        status = msgspec.json.decode(event.object, type=_Status)
                        raise KubeError(status.code, status.message)
                    version = _decode_version(event.object).metadata.resource_version
                    if event.type != "BOOKMARK":
                        (sink.delete if event.type == "DELETED" else sink.put)(decode(event.object))
                except UNREADABLE as error:
                    raise garbled(client, kind, error) from None
                backoff.reset()
    if time.monotonic() - started < _SHORTEST_WATCH:
        await backoff.wait()  # Or a proxy that ends each watch at once would be asked without end.
    else:
        backoff.reset()
    return version
