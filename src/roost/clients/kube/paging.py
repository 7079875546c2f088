"""Lists a kind page by page."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import msgspec
from msgspec import Raw, Struct, field

from roost.clients.http.errors import UNREADABLE, Unreachable
from roost.clients.kube.client import KubeClient, KubeError, collection_path

_Item = TypeVar("_Item")

PAGE_SIZE = 2000
_GONE = 410


class Position(Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = field(default="", name="continue")


class _Page(Struct):
    metadata: Position
    items: list[Raw] | None = None


_decode_page = msgspec.json.Decoder(_Page).decode


class Listing(Struct, Generic[_Item]):
    items: list[_Item]
    version: str


async def list_all(
    client: KubeClient,
    kind: str,
    decode: Callable[[Raw], _Item],
    params: Mapping[str, str] | None = None,
) -> Listing[_Item]:
    """Every object of the kind at one moment. Only a page of their JSON is held at a time.

    If that moment is compacted away before the last page, the list starts again. The second time
    it is asked for whole, since the pages evidently take too long.
    """
    items: list[_Item] = []
    query = first = {**(params or {}), "limit": str(PAGE_SIZE)}
    has_expired = False
    while True:
        try:
            page = _decode_page(await client.get(collection_path(kind), query))
            items += map(decode, page.items or ())
        except KubeError as error:
            if error.status != _GONE or "continue" not in query:
                raise
            items, query, has_expired = [], dict(params or {}) if has_expired else first, True
            continue
        except UNREADABLE as error:
            raise garbled(client, kind, error) from None
        if not page.metadata.next_page:
            return Listing(items, page.metadata.resource_version)
        query = {**first, "continue": page.metadata.next_page}


def garbled(client: KubeClient, kind: str, error: Exception) -> Unreachable:
    return Unreachable(f"what {client.access.server} sent for {kind} can't be read: {error}")
