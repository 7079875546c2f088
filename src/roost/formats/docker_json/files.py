"""Recognises Docker's objects in files, in any mix and order."""

import re
from collections.abc import Collection, Sequence
from typing import TypeAlias, TypeVar

import msgspec

from roost.formats.docker_json.cluster import read_swarm
from roost.formats.docker_json.fleets import read_fleet
from roost.formats.docker_json.schema import Service, SwarmNode, Task
from roost.formats.docker_json.snapshot import fleet_in, is_fleet, is_snapshot, read_snapshot
from roost.formats.documents import UNREADABLE_JSON, Document, Path
from roost.formats.reading import Reading, ReadOptions
from roost.model import InputError, Origin

_NODES = "`docker node inspect $(docker node ls -q)`"
_SERVICES = "`docker service inspect $(docker service ls -q)`"
_TASKS = "`docker inspect $(docker service ps -q $(docker service ls -q))`"
_ALL_THREE = f"{_NODES}, {_SERVICES} and {_TASKS}"
# A key that gives away output which lacks what placement reads, its command, and the one to run.
_SUMMARIES = (
    ("Availability", "docker node ls", _NODES),
    ("CurrentState", "docker service ps", _TASKS),
    ("Replicas", "docker service ls", _SERVICES),
    ("NCPU", "docker info", _NODES),
)
_PATH_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")

_Kind = TypeVar("_Kind", SwarmNode, Service, Task)
_Place: TypeAlias = tuple[Document, Path]


def is_docker_json(document: Document) -> bool:
    """Whether Docker or `roost snapshot` printed this, even if `read_docker` can't use it."""
    if is_snapshot(document) or is_fleet(document):
        return True
    if document.raw is None:  # Spares encoding a large document that is something else.
        data = document.data
        first = data[0] if isinstance(data, list) and data else data
        return data == [] or (isinstance(first, dict) and _has_identity(first))
    try:
        items = _items(document)
    except InputError:
        return False
    return not items or _has_identity(_fields(items[0][0]))


def read_docker(documents: Sequence[Document], options: ReadOptions) -> Reading:
    """Where an object is given twice, its later version counts."""
    nodes: dict[str, SwarmNode] = {}
    services: dict[str, Service] = {}
    tasks: dict[str, Task] = {}
    places: dict[str, _Place] = {}

    def keep(found: dict[str, _Kind], kind: type[_Kind], raw: msgspec.Raw, place: _Place) -> None:
        item = _decode(raw, kind, *place)
        if item.id not in found or found[item.id].version.index <= item.version.index:
            found[item.id] = item
            places[item.id] = place

    def locate(identity: str, text: str, path: Sequence[str | int]) -> Origin:
        document, prefix = places[identity]
        return document.origin(text, (*prefix, *path))

    fleets = [document for document in documents if is_fleet(document)]
    for document in (each for each in documents if each not in fleets):
        for raw, prefix in _items(document):
            fields, place = _fields(raw), (document, prefix)
            if "DesiredState" in fields and "CurrentState" not in fields:
                keep(tasks, Task, raw, place)
                continue
            spec = _fields(fields["Spec"]) if "Spec" in fields else {}
            if "TaskTemplate" in spec:
                keep(services, Service, raw, place)
            elif "Availability" in spec or (spec and "Description" in fields):
                keep(nodes, SwarmNode, raw, place)
            else:
                raise InputError(document.origin("", prefix), _what_to_run(fields))

    reading = read_swarm(
        list(nodes.values()), list(services.values()), list(tasks.values()), options.stack, locate
    )
    if services and not tasks and not any(map(is_snapshot, documents)):
        reading.notes.append(
            f"No tasks were given, so the Swarm's services count as not running. {_TASKS} has them."
        )
    for document in fleets:
        part = read_fleet(fleet_in(document), options.stack, document.origin())
        reading.nodes += part.nodes
        reading.workloads += part.workloads
        reading.warnings += part.warnings
        reading.notes += part.notes
        reading.fleets += part.fleets
    return reading


def _has_identity(fields: Collection[str]) -> bool:
    return "ID" in fields or "Id" in fields


def _items(document: Document) -> list[tuple[msgspec.Raw, Path]]:
    """Each object, still encoded, with its path in the document."""
    if is_snapshot(document):
        return list(read_snapshot(document).objects())
    try:
        raw = document.json
        if not re.match(rb"\s*\[", raw):
            return [(msgspec.Raw(raw), ())]
        items = msgspec.json.decode(raw, type=list[msgspec.Raw])
    except UNREADABLE_JSON as error:
        raise InputError(document.origin(), f"This is not Docker's JSON: {error}.") from None
    return [(item, (index,)) for index, item in enumerate(items)]


def _fields(raw: msgspec.Raw) -> dict[str, msgspec.Raw]:
    try:
        return msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
    except UNREADABLE_JSON:
        return {}


def _decode(raw: msgspec.Raw, kind: type[_Kind], document: Document, prefix: Path) -> _Kind:
    try:
        return msgspec.json.decode(raw, type=kind, strict=False)
    except UNREADABLE_JSON as error:
        problem, _, where = str(error).partition(" - at `$")
        path: list[str | int] = [name or int(index) for name, index in _PATH_STEP.findall(where)]
        noun = {SwarmNode: "node", Service: "service", Task: "task"}[kind]
        subject = f"`{where.strip('.`')}` of this {noun}" if where else f"This {noun}"
        raise InputError(
            document.origin("", (*prefix, *path)),
            f"{subject} is not as Docker writes it. {problem}.",
        ) from None


def _what_to_run(fields: Collection[str]) -> str:
    for key, command, instead in _SUMMARIES:
        if key in fields:
            return (
                f"This is from `{command}`, which leaves out what placement needs."
                f" Save the output of {instead} instead."
            )
    return f"This is not a Swarm's node, service or task. Those come from {_ALL_THREE}."
