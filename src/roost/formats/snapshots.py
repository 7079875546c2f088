"""What roost's three kinds of snapshot have in common: a `schema` that names kind and version."""

import re
from collections.abc import Iterable, Set
from typing import TypeVar

import msgspec
from msgspec import Struct

from roost.formats.credentials import tested_values
from roost.formats.documents import UNREADABLE_JSON, Document
from roost.model import InputError, RuleReason, WorkloadInfo

SWARM = "roost.snapshot/"
FLEET = "roost.fleet/"
KUBERNETES = "roost.kubernetes/"

_Stored = TypeVar("_Stored")
# How roost and kubectl start their JSON, which can be too large to scan for nothing.
_TELLING_START = re.compile(rb'\s*(?:\[|\{\s*"(?:apiVersion"|kind"|schema"\s*:\s*"([\w./]*)"))')


class _Header(Struct):
    schema: str = ""


def schema_of(document: Document) -> str:
    """Empty if the document has none."""
    if document.raw is None:
        schema = document.data.get("schema") if isinstance(document.data, dict) else None
        return schema if isinstance(schema, str) else ""
    if start := _TELLING_START.match(document.raw):
        return (start[1] or b"").decode()
    try:
        return msgspec.json.decode(document.raw, type=_Header).schema
    except UNREADABLE_JSON:
        return ""


def decode_snapshot(document: Document, schema: str, kind: type[_Stored]) -> _Stored:
    if (found := schema_of(document)) != schema:
        raise InputError(
            document.origin("", ["schema"]),
            f"This snapshot is `{found}`, and this version of roost reads `{schema}`.",
        )
    try:
        return msgspec.json.decode(document.json, type=kind, strict=False)
    except UNREADABLE_JSON as error:
        raise InputError(document.origin(), f"This snapshot is damaged: {error}.") from None


def rules_that_test(withheld: Set[str], workloads: Iterable[WorkloadInfo]) -> list[RuleReason]:
    """Warns of each rule that tests a label which a snapshot left out."""
    warnings = []
    for rule in (rule for workload in workloads for rule in workload.rules) if withheld else ():
        for key in sorted(withheld & tested_values([rule]).keys()):
            label = key.partition("labels.")[2]
            why = (
                f"the snapshot left out the label `{label}`, so this rule may be misjudged."
                f" Take it again with `--keep-label {label}`"
            )
            warnings.append(RuleReason(rule.origin, why))
    return warnings
