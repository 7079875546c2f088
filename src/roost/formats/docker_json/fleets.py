"""Reads a gateway's engines and containers, as it tells them or as a snapshot stores them."""

from collections.abc import Collection, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from roost.formats import snapshots
from roost.formats.docker_json.containers import (
    SLOTS,
    ContainerFacts,
    is_one_off,
    project_and_service,
    read_container,
)
from roost.formats.docker_json.fleet_snapshot import FleetEngine, FleetSnapshot
from roost.formats.docker_json.redaction import Redactor
from roost.formats.documents import UNREADABLE_JSON
from roost.formats.reading import Reading
from roost.model import (
    NOWHERE,
    UNLIMITED,
    InputError,
    NodeInfo,
    Origin,
    Request,
    RuleReason,
    Taint,
    WorkloadInfo,
    keys,
)
from roost.model.volumes import tie_to

SCHEMA = f"{snapshots.FLEET}1"


class _Header(Struct):
    schema: str = ""


def engine_of(node: NodeInfo, volumes: tuple[str, ...] | None, *, is_down: bool) -> FleetEngine:
    return FleetEngine(
        name=node.name,
        attributes=dict(node.attributes),
        capacity=dict(node.capacity),
        taints=tuple((taint.key, taint.value, taint.effect) for taint in node.taints),
        state=node.state,
        is_down=is_down,
        volumes=volumes,
    )


def decode_fleet(raw: bytes | msgspec.Raw, origin: Origin = NOWHERE) -> FleetSnapshot:
    try:
        if (schema := msgspec.json.decode(raw, type=_Header).schema) != SCHEMA:
            problem = f"This is `{schema}`, and this version of roost reads `{SCHEMA}`."
            raise InputError(origin, problem)
        fleet = msgspec.json.decode(raw, type=FleetSnapshot, strict=False)
    except UNREADABLE_JSON as error:
        raise InputError(origin, f"This account of a gateway is damaged: {error}.") from None
    amounts = [amount for engine in fleet.engines for amount in engine.capacity.values()]
    for each in fleet.containers:
        amounts += each.facts.memory, each.facts.nano_cpus, each.facts.gpus
    if not all(0 <= amount <= UNLIMITED for amount in amounts):
        raise InputError(origin, "This account of a gateway is damaged: an amount is out of range.")
    return fleet


def redacted(fleet: FleetSnapshot, taken: str, keep_labels: Collection[str] = ()) -> FleetSnapshot:
    redactor = Redactor(read_fleet(fleet).workloads, keep_labels)
    engines = [replace(e, attributes=redactor.attributes(e.attributes)) for e in fleet.engines]
    containers = [replace(each, facts=redactor.container(each.facts)) for each in fleet.containers]
    withheld = sorted(redactor.withheld)
    return replace(fleet, taken=taken, withheld=withheld, engines=engines, containers=containers)


def read_fleet(
    fleet: FleetSnapshot, project: str | None = None, origin: Origin = NOWHERE
) -> Reading:
    """A service of `project` goes by its short name, as it does in that project's files."""
    reading = Reading(nodes=[_node(engine, origin) for engine in fleet.engines], fleets=[fleet])
    volumes = {engine.name: set(engine.volumes or ()) for engine in fleet.engines}
    if fleet.containers and not fleet.tells_of_data:
        reading.notes.append(
            "This account of the gateway doesn't say where data is, so a container may be planned "
            "away from it. Upgrade the gateway, and take any snapshot again."
        )
    for engine in fleet.engines:
        if engine.is_down:
            why = "the engine is down: it takes nothing new, and its containers still count"
            reading.warnings.append(RuleReason(origin.saying(engine.name), why))
    # Files know containers only by name, so a tie must hold when a service replaces its namesake.
    names = {each.facts.id: each.facts.name for each in fleet.containers}
    warnings: dict[tuple[str, str], RuleReason] = {}
    for container in fleet.containers:
        facts = container.facts.resolved(names)
        found = read_container(facts)
        name = _shown_name(facts, found.workload, project)
        workload = replace(found.workload, name=name, running={container.engine: 1})
        named = volumes.get(container.engine, set()).intersection(facts.volumes)
        has_data = named or container.has_bind or container.has_anonymous_volume
        if has_data and not (found.may_leave_data or facts.is_task):
            mount = Origin(f"volume {min(named)}" if named else "a bind or an anonymous volume")
            workload = replace(workload, rules=(*workload.rules, tie_to([container.engine], mount)))
        reading.workloads.append(workload)
        warnings |= {(each.origin.text, each.why): each for each in found.warnings}
    reading.warnings += warnings.values()
    return reading


def share_slots(
    nodes: dict[str, NodeInfo], workloads: Sequence[WorkloadInfo]
) -> list[WorkloadInfo]:
    """Other readers know nothing of `containerslots`: gives their nodes and workloads some."""
    for name, node in nodes.items():
        nodes[name] = replace(node, capacity={SLOTS: UNLIMITED, **node.capacity})
    slot = Request(SLOTS, 1, Origin(SLOTS))
    return [
        each if slot in each.requests else replace(each, requests=(*each.requests, slot))
        for each in workloads
    ]


def _node(engine: FleetEngine, origin: Origin) -> NodeInfo:
    attributes = {**engine.attributes, keys.NODE_NAME: engine.name}
    taints = tuple(Taint(*parts) for parts in engine.taints)
    origin = origin.saying(engine.name)
    return NodeInfo(engine.name, attributes, engine.capacity, taints, engine.state, origin)


def _shown_name(facts: ContainerFacts, workload: WorkloadInfo, project: str | None) -> str:
    own_project, service = project_and_service(facts)
    if is_one_off(facts) or not own_project:
        # With a slash, as Docker has it, so that it isn't taken for a service of the files.
        return f"{'' if project is None else '/'}{facts.name if is_one_off(facts) else service}"
    return service if own_project == project and not facts.is_task else workload.name
