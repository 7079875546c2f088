"""A plain engine as a node: what it says of itself, and what a cluster file says of it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from roost.formats.cluster_file import platform_labels, read_engine_file
from roost.formats.docker_json.containers import GPU, SLOTS
from roost.formats.documents import parse_documents
from roost.formats.sources import Source, read_text
from roost.formats.taints import TAINT_LABEL, taint_of_label
from roost.formats.yaml_tree import Dialect
from roost.model import (
    CPU,
    MEMORY,
    NANO,
    NOWHERE,
    PODS,
    STORAGE,
    UNLIMITED,
    InputError,
    NodeInfo,
    NodeState,
    Origin,
    Taint,
    Value,
    keys,
)

_CLASSIC_KEYS = {
    "storagedriver": "Driver",
    "kernelversion": "KernelVersion",
    "operatingsystem": "OperatingSystem",
    "ostype": "OSType",
}


class Declaration(Struct, frozen=True, kw_only=True):
    """Has only what the file states, which goes before the engine's own word."""

    name: str
    url: str
    origin: Origin = NOWHERE
    attributes: Mapping[str, Value] = {}
    capacity: Mapping[str, int] = {}
    taints: tuple[Taint, ...] = ()
    state: NodeState = NodeState.READY


def read_declarations(path: str) -> list[Declaration]:
    documents = parse_documents(Source(path, read_text(path)), Dialect.ROOST)
    declarations = [
        Declaration(
            name=node.name,
            url=url,
            origin=node.origin,
            attributes=node.attributes,
            capacity=node.capacity,
            taints=node.taints,
            state=node.state,
        )
        for document in documents
        for node, url in read_engine_file(document)
    ]
    if not declarations:
        problem = "This file lists no engine. Put each under `nodes:`, with a `name` and a `url`."
        raise InputError(Origin("", path, 1), problem)
    return declarations


def read_engine(
    declaration: Declaration,
    info: Mapping[str, Any],
    images: Sequence[Mapping[str, Any]],
    trouble: str | None,
) -> NodeInfo:
    """`info` and `images` are the answers to /info and /images/json.

    An engine that takes nothing new is paused, never down or drained: nothing moves its
    containers, so they may still run and must still count.
    """
    attributes = {**_attributes(declaration.name, info), **declaration.attributes}
    stated = declaration.attributes.get(keys.NODE_IMAGES, ())
    if names := tuple(dict.fromkeys([*stated, *_image_names(images)])):
        attributes[keys.NODE_IMAGES] = names
    system, arch = (attributes.get(key) for key in (keys.NODE_OS, keys.NODE_ARCH))
    if isinstance(system, str) and isinstance(arch, str):
        for label, value in platform_labels(system, arch).items():
            attributes.setdefault(keys.NODE_LABEL + label, value)
    is_open = trouble is None and declaration.state is NodeState.READY
    return NodeInfo(
        declaration.name,
        attributes,
        {**_capacity(info, attributes), **declaration.capacity},
        tuple(dict.fromkeys([*declaration.taints, *_taints(attributes)])),
        NodeState.READY if is_open else NodeState.PAUSE,
        declaration.origin.saying(declaration.name),
    )


def _attributes(name: str, info: Mapping[str, Any]) -> dict[str, Value]:
    swarm, plugins = info.get("Swarm") or {}, info.get("Plugins") or {}
    pairs = (label.partition("=") for label in info.get("Labels") or ())
    labels = {key: value for key, _, value in pairs}
    labels |= {key: info[field] for key, field in _CLASSIC_KEYS.items() if info.get(field)}
    known = {
        keys.NODE_NAME: name,
        keys.NODE_ID: swarm.get("NodeID") or info.get("ID") or name,
        keys.NODE_HOSTNAME: info.get("Name") or name,
        keys.NODE_ROLE: "manager" if swarm.get("ControlAvailable") else "worker",
        keys.NODE_IP: swarm.get("NodeAddr"),
        keys.NODE_OS: info.get("OSType"),
        keys.NODE_ARCH: info.get("Architecture"),
        keys.NODE_PLUGINS: tuple(f"{kind}/{p}" for kind in plugins for p in plugins[kind] or ()),
    }
    return {
        **{key: value for key, value in known.items() if value},
        **{keys.ENGINE_LABEL + key: value for key, value in labels.items()},
    }


def _image_names(images: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for image in images:
        digest = image["Id"].rpartition(":")[2]
        yield from (image["Id"], digest, digest[:12])
        for tag in image.get("RepoTags") or ():
            if tag != "<none>:<none>":
                yield from (tag, tag.rpartition(":")[0])


def _capacity(info: Mapping[str, Any], attributes: Mapping[str, Value]) -> dict[str, int]:
    capacity = dict.fromkeys((PODS, STORAGE, SLOTS), UNLIMITED)
    capacity[CPU] = (info.get("NCPU") or 0) * NANO or UNLIMITED
    capacity[MEMORY] = info.get("MemTotal") or UNLIMITED
    if "nvidia" in (info.get("Runtimes") or ()):  # An engine doesn't say how many it has.
        capacity[GPU] = UNLIMITED
    generic: Counter[str] = Counter()
    for resource in info.get("GenericResources") or ():
        if counted := resource.get("DiscreteResourceSpec"):
            generic[counted["Kind"]] += counted.get("Value", 0)
        elif named := resource.get("NamedResourceSpec"):
            generic[named["Kind"]] += 1
    slots = str(attributes.get(keys.ENGINE_LABEL + SLOTS, attributes.get(keys.NODE_LABEL + SLOTS)))
    if slots.isascii() and slots.isdigit() and len(slots) < 10:
        capacity[SLOTS] = int(slots)
    return {**capacity, **generic}


def _taints(attributes: Mapping[str, Value]) -> Iterator[Taint]:
    for key, value in attributes.items():
        if key.startswith(keys.ENGINE_LABEL + TAINT_LABEL):
            label = key.removeprefix(keys.ENGINE_LABEL)
            yield taint_of_label(label, str(value), Origin(f"{label}={value}"))[0]
