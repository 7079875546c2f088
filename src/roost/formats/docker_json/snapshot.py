"""A Swarm saved as one file, with only what placement reads."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import msgspec
from msgspec import Struct

from roost.formats import snapshots
from roost.formats.docker_json import fleets
from roost.formats.docker_json.cluster import read_swarm
from roost.formats.docker_json.fleet_snapshot import FleetSnapshot
from roost.formats.docker_json.redaction import Redactor
from roost.formats.docker_json.schema import Service, SwarmNode, Task
from roost.formats.docker_json.tasks import holds_resources, is_wanted
from roost.formats.documents import Document, without_nulls
from roost.model import RuleReason, WorkloadInfo

SCHEMA = f"{snapshots.SWARM}1"


class _Swarm(Struct):
    nodes: list[msgspec.Raw]
    services: list[msgspec.Raw]
    tasks: list[msgspec.Raw]


class SwarmSnapshot(Struct, kw_only=True):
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


def take_snapshot(
    nodes: Sequence[SwarmNode],
    services: Sequence[Service],
    tasks: Sequence[Task],
    taken: str,
    keep_labels: Collection[str] = (),
) -> SwarmSnapshot:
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
    return SwarmSnapshot(
        schema=SCHEMA, taken=taken, withheld=sorted(redactor.withheld), swarm=swarm
    )


def is_snapshot(document: Document) -> bool:
    return snapshots.schema_of(document).startswith(snapshots.SWARM)


def is_fleet(document: Document) -> bool:
    """Whether it is the snapshot of a gateway."""
    return snapshots.schema_of(document).startswith(snapshots.FLEET)


def fleet_in(document: Document) -> FleetSnapshot:
    return fleets.decode_fleet(document.json, document.origin())


def read_snapshot(document: Document) -> SwarmSnapshot:
    return snapshots.decode_snapshot(document, SCHEMA, SwarmSnapshot)


def withheld_labels(
    documents: Sequence[Document], workloads: Iterable[WorkloadInfo]
) -> list[RuleReason]:
    """Warns of each rule that tests a label which a snapshot left out."""
    withheld = {key for d in documents if is_snapshot(d) for key in read_snapshot(d).withheld}
    withheld |= {key for d in documents if is_fleet(d) for key in fleet_in(d).withheld}
    return snapshots.rules_that_test(withheld, workloads)


def _encoded(objects: Iterable[Struct]) -> list[msgspec.Raw]:
    plain = (without_nulls(msgspec.to_builtins(each)) for each in objects)
    return [msgspec.Raw(msgspec.json.encode(each)) for each in plain]
