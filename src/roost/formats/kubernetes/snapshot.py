"""A Kubernetes cluster saved as one file, with only what placement reads."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from roost.formats import snapshots
from roost.formats.documents import Document
from roost.formats.kubernetes.listed import Coverage, Listed
from roost.model import RuleReason, WorkloadInfo

SCHEMA = f"{snapshots.KUBERNETES}1"


class Header(Coverage, kw_only=True):
    """A stored format. `items` follows it, with objects in the shape that the API gives them."""

    schema: str
    taken: str = ""
    withheld: tuple[str, ...] = ()
    """The labels that were left out, by the keys that rules would test."""


class _Stored(Header, kw_only=True):
    items: Raw


def take_snapshot(
    listed: Listed, taken: str, keep_labels: Collection[str] = ()
) -> tuple[Header, Iterator[bytes]]:
    """The header, and the whole file in parts. Each object has a line."""
    from roost.formats.kubernetes.redaction import Redactor

    redactor = Redactor(chain.from_iterable(listed.objects.values()), keep_labels)
    lines = [
        msgspec.json.encode(replace(redactor.redacted(item), kind=kind))
        for kind, items in listed.objects.items()
        for item in items
    ]
    # The schema goes first, which is how the file is recognised without being decoded.
    fields = {
        "schema": SCHEMA,
        "taken": taken,
        "namespace": listed.namespace,
        "unlisted": listed.unlisted,
        "asked": listed.asked,
        "withheld": sorted(redactor.withheld),
    }
    start = msgspec.json.format(msgspec.json.encode(fields), indent=1).removesuffix(b"\n}")
    parts = (start, b',\n "items": [\n', b",\n".join(lines), b"\n]}\n")
    return msgspec.convert(fields, Header), iter(parts)


def header_of(document: Document) -> Header | None:
    """`None` if the document is not a snapshot."""
    if not snapshots.schema_of(document).startswith(snapshots.KUBERNETES):
        return None
    return snapshots.decode_snapshot(document, SCHEMA, _Stored)


def withheld_labels(
    headers: Iterable[Header], workloads: Iterable[WorkloadInfo]
) -> list[RuleReason]:
    """Warns of the manifests' rules. The cluster's own were provided for when it was saved."""
    withheld = {key for header in headers for key in header.withheld}
    return snapshots.rules_that_test(withheld, (each for each in workloads if each.given))
