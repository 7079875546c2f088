"""A Swarm saved as one file, with only what placement reads."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from roost.formats.docker_json import fleets
from roost.formats.docker_json.cluster import read_swarm
from roost.formats.docker_json.redaction import Redactor, tested_values
from roost.formats.docker_json.schema import Service, SwarmNode, Task
from roost.formats.docker_json.tasks import holds_resources, is_wanted
from roost.formats.documents import Document
from roost.model import InputError, Reason, Workload

_FAMILY = "roost.snapshot/"
SCHEMA = f"{_FAMILY}1"


class _Swarm(Struct):
    nodes: list[msgspec.Raw]
    services: list[msgspec.Raw]
    tasks: list[msgspec.Raw]


class Snapshot(Struct, kw_only=True):
    """A stored format. The objects have the shape that Docker's API gives them."""

    schema: str
    taken: str = ""
    withheld: list[str] = []
    """The labels that were left out, by the keys that rules would test."""
    swarm: _Swarm

    def objects(self) -> Iterator[tuple[msgspec.Raw, tuple[str | int, ...]]]:
        """Each one with its path in the file."""
        for kind, listed in msgspec.structs.asdict(self.swarm).items():
            yield from ((raw, ("swarm", kind, index)) for index, raw in enumerate(listed))

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"


class _Header(Struct):
    schema: str = ""


def take_snapshot(
    nodes: Sequence[SwarmNode],
    services: Sequence[Service],
    tasks: Sequence[Task],
    taken: str,
    keep_labels: Collection[str] = (),
) -> Snapshot:
    redactor = Redactor(read_swarm(nodes, services, tasks).workloads, keep_labels)
    # A job's completed tasks say how much of it is left to do.
    counted = (
        t for t in tasks if holds_resources(t) or is_wanted(t) or t.status.state == "complete"
    )
    swarm = _Swarm(
        _encoded(map(redactor.node, nodes)),
        _encoded(map(redactor.service, services)),
        _encoded(map(redactor.task, counted)),
    )
    return Snapshot(schema=SCHEMA, taken=taken, withheld=sorted(redactor.withheld), swarm=swarm)


def is_snapshot(document: Document) -> bool:
    return _schema_of(document).startswith(_FAMILY)


def is_fleet(document: Document) -> bool:
    """Whether it is the snapshot of a gateway."""
    return _schema_of(document).startswith(fleets.FAMILY)


def fleet_in(document: Document) -> fleets.FleetSnapshot:
    return fleets.decode_fleet(document.raw or b"", document.origin())


def read_snapshot(document: Document) -> Snapshot:
    if (schema := _schema_of(document)) != SCHEMA:
        raise InputError(
            document.origin("", ["schema"]),
            f"This snapshot is `{schema}`, and this version of roost reads `{SCHEMA}`.",
        )
    try:
        return msgspec.json.decode(document.raw or b"", type=Snapshot)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(document.origin(), f"This snapshot is damaged: {error}.") from None


def withheld_labels(documents: Sequence[Document], workloads: Iterable[Workload]) -> list[Reason]:
    """Warns of each rule that tests a label which a snapshot left out."""
    withheld = {key for d in documents if is_snapshot(d) for key in read_snapshot(d).withheld}
    withheld |= {key for d in documents if is_fleet(d) for key in fleet_in(d).withheld}
    return rules_that_test(withheld, workloads)


def rules_that_test(withheld: set[str], workloads: Iterable[Workload]) -> list[Reason]:
    warnings = []
    for rule in (rule for workload in workloads for rule in workload.rules) if withheld else ():
        for key in sorted(withheld.intersection(tested_values([rule]))):
            label = key.partition("labels.")[2]
            why = (
                f"the snapshot left out the label `{label}`, so this rule may be misjudged."
                f" Take it again with `--keep-label {label}`"
            )
            warnings.append(Reason(rule.origin, why))
    return warnings


def _schema_of(document: Document) -> str:
    try:
        return msgspec.json.decode(document.raw or b"{}", type=_Header).schema
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return ""


def _encoded(objects: Iterable[Struct]) -> list[msgspec.Raw]:
    plain = (_without_nulls(msgspec.to_builtins(each)) for each in objects)
    return [msgspec.Raw(msgspec.json.encode(each)) for each in plain]


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list | tuple) else value
