"""A Kubernetes cluster saved as one file, with only what placement reads."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from roost.formats.documents import Document
from roost.formats.kubernetes.listed import Coverage, Listed
from roost.model import InputError, Reason, Workload

_FAMILY = "roost.kubernetes/"
SCHEMA = f"{_FAMILY}1"
# kubectl's output starts so, and can be too large to scan for nothing.
_PLAIN_DUMP = re.compile(rb'\s*(\[|\{\s*"(apiVersion|kind)")')


class Header(Coverage, kw_only=True):
    """A stored format. `items` follows it, with objects in the shape that the API gives them."""

    schema: str
    taken: str = ""
    withheld: tuple[str, ...] = ()
    """The labels that were left out, by the keys that rules would test."""


class _Schema(Struct):
    schema: object = None
    items: Raw = Raw()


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
        "withheld": sorted(redactor.withheld),
    }
    start = msgspec.json.format(msgspec.json.encode(fields), indent=1).removesuffix(b"\n}")
    parts = (start, b',\n "items": [\n', b",\n".join(lines), b"\n]}\n")
    return msgspec.convert(fields, Header), iter(parts)


def header_of(document: Document) -> Header | None:
    """`None` if the document is not a snapshot."""
    if document.raw is None or _PLAIN_DUMP.match(document.raw):
        return None
    try:
        found = msgspec.json.decode(document.raw, type=_Schema)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None  # Reading it as a dump will say what is wrong.
    if not str(found.schema).startswith(_FAMILY):
        return None
    if found.schema != SCHEMA:
        raise InputError(
            document.origin("", ["schema"]),
            f"This snapshot is `{found.schema}`, and this version of roost reads `{SCHEMA}`.",
        )
    if not len(found.items):
        raise InputError(document.origin(), "This snapshot is damaged: it has no `items`.")
    try:
        return msgspec.json.decode(document.raw, type=Header)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(document.origin(), f"This snapshot is damaged: {error}.") from None


def withheld_labels(headers: Iterable[Header], workloads: Iterable[Workload]) -> list[Reason]:
    """Warns of the manifests' rules. The cluster's own were provided for when it was saved."""
    withheld = {key for header in headers for key in header.withheld}
    if not withheld:
        return []
    from roost.formats.docker_json.snapshot import rules_that_test

    return rules_that_test(withheld, (workload for workload in workloads if workload.given))
