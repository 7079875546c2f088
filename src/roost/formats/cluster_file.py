"""roost's own description of a cluster. `docs/reference/cluster-file.md` is its reference."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from roost.formats.architectures import go_arch, uname_arch
from roost.formats.cluster_fields import Field
from roost.formats.documents import Document
from roost.formats.taints import TAINT_LABEL, parse_taint
from roost.formats.units import parse_bytes, parse_cpus
from roost.model import (
    CPU,
    MEMORY,
    PODS,
    STORAGE,
    UNLIMITED,
    NodeInfo,
    NodeState,
    Origin,
    Taint,
    Value,
    keys,
)
from roost.model.workload import MAX_REPLICAS

VERSION = 1
MAX_NODES = 100_000
MAX_NODE_VALUES = 10_000_000  # Labels, resources, taints, images and `running`, over all nodes.

_TOP_KEYS = ("version", "nodes")
NODE_KEYS = (
    *("name", "count", "role", "arch", "os", "cpus", "memory", "resources", "zone", "region"),
    *("labels", "engine_labels", "taints", "state", "running", "ip", "images", "url"),
)
_COLLECTIONS = ("resources", "labels", "engine_labels", "taints", "running", "images")
_NOT_FOR_ENGINES = {
    "count": "each has a `url` of its own, so list them one by one",
    "running": "the gateway asks the engine what it runs",
}


class Running(Struct, frozen=True):
    """Replicas that a node is said to run. `workload` is spelled as the file spells it."""

    workload: str
    node: str
    replicas: int
    origin: Origin


class ClusterFile(Struct):
    nodes: list[NodeInfo] = []
    running: list[Running] = []
    urls: dict[str, str] = {}
    """The address of each node's engine, where the file gives one."""


def read_cluster_file(*documents: Document) -> ClusterFile:
    """Reads documents that were parsed as `Dialect.ROOST`."""
    entries = [entry for document in documents for entry in _entries(document)]
    _check_size(entries)
    cluster = ClusterFile()
    for entry in entries:
        _add_nodes(entry, cluster)
    return cluster


def read_engine_file(document: Document) -> Iterator[tuple[NodeInfo, str]]:
    """A gateway's engines and their URLs. Each node has only what the file states of it."""
    for entry in _entries(document):
        for key, why in _NOT_FOR_ENGINES.items():
            if key in entry.mapping("name: pi"):
                raise entry[key].error(f"A gateway's engine can't have `{key}`: {why}.")
        node = read_node_entry(entry)
        if not (url := entry["url"].text()):
            raise entry.error(f"`{node.name}` needs a `url`, such as `ssh://me@{node.name}`.")
        attributes = _stated_attributes(entry, _labels(entry["labels"]))
        stated = replace(node, attributes=attributes, capacity=_stated_capacity(entry))
        yield stated, url


def read_node_entry(entry: Field) -> NodeInfo:
    """One with no `count`."""
    _add_nodes(entry, cluster := ClusterFile())
    return cluster.nodes[0]


def platform_labels(system: str, arch: str) -> dict[str, str]:
    return {"kubernetes.io/os": system, "kubernetes.io/arch": go_arch(arch)}


def _entries(document: Document) -> list[Field]:
    top = Field(document, (), document.data)
    # A later version may have keys that this one doesn't know, so the version comes first.
    version = top["version"].whole_number(default=VERSION, least=1)
    if version > VERSION:
        raise top["version"].error(
            f"This cluster file is version {version}, and this roost reads up to version "
            f"{VERSION}. Upgrade roost."
        )
    top.allow_only(_TOP_KEYS)
    return top["nodes"].items("- name: pi")


def _check_size(entries: Iterable[Field]) -> None:
    """Comes before any `count` is written out."""
    nodes = values = 0
    for entry in entries:
        stated = entry.mapping("name: pi")
        count = entry["count"].whole_number(default=1) if "count" in stated else 1
        nodes += count
        values += count * sum(len(v) for v in stated.values() if isinstance(v, dict | list))
        if nodes > MAX_NODES:
            raise entry["count"].error(f"Cluster files can have at most {MAX_NODES:,} nodes.")
        if values > MAX_NODE_VALUES:
            raise entry["count"].error(
                f"With each `count` written out, the nodes have more than {MAX_NODE_VALUES:,} "
                "labels and other entries."
            )


def _add_nodes(entry: Field, cluster: ClusterFile) -> None:
    entry.allow_only(NODE_KEYS, "name: pi")
    for key, value in entry.mapping().items():
        if value is None and key in NODE_KEYS and key not in _COLLECTIONS:
            raise entry[key].error(f"`{key}` has no value. Give it one, or remove the key.")
    names = _names(entry)
    labels = _labels(entry["labels"])
    shared = _shared_attributes(entry, labels)
    capacity = dict.fromkeys((CPU, MEMORY, PODS, STORAGE), UNLIMITED) | _stated_capacity(entry)
    taints = _taints(entry, labels)
    state = NodeState(entry["state"].choice(tuple(state.value for state in NodeState)))
    running = [
        (workload, field.whole_number(default=1, most=MAX_REPLICAS), field.origin())
        for workload, field in entry["running"].entries("{api: 1}")
    ]
    url = entry["url"].text()
    for name in names:
        own = (keys.NODE_NAME, keys.NODE_ID, keys.NODE_HOSTNAME)
        attributes: dict[str, Value] = dict.fromkeys(own, name)
        attributes[keys.NODE_LABEL + "kubernetes.io/hostname"] = name
        attributes.update(shared)
        cluster.nodes.append(
            NodeInfo(name, attributes, capacity, taints, state, entry.origin(name))
        )
        cluster.running += [Running(what, name, count, where) for what, count, where in running]
        if url:
            cluster.urls[name] = url


def _names(entry: Field) -> list[str]:
    name = entry["name"].text()
    if not name:
        raise entry.error("This node needs a `name`.")
    count = entry["count"].whole_number(default=1)
    for key in ("url", "ip"):
        if count > 1 and entry[key].text():
            raise entry[key].error(f"{count} nodes can't share one `{key}`. List them one by one.")
    if entry["count"].value is None:
        return [name]
    return [f"{name}-{number}" for number in range(1, count + 1)]


def _labels(field: Field) -> dict[str, str]:
    """A mapping, or a list of `KEY=VALUE` as Compose allows."""
    if not isinstance(field.value, list):
        return {key: value.text() for key, value in field.entries("{disk: ssd}")}
    pairs = (item.text().partition("=") for item in field.items("[disk=ssd]"))
    return {key.strip(): value.strip() for key, _, value in pairs}


def _shared_attributes(entry: Field, labels: Mapping[str, str]) -> dict[str, Value]:
    attributes: dict[str, Value] = {
        keys.NODE_ROLE: "worker",
        keys.NODE_OS: "linux",
        keys.NODE_ARCH: "x86_64",
        **_stated_attributes(entry, labels),
    }
    system, arch = str(attributes[keys.NODE_OS]), str(attributes[keys.NODE_ARCH])
    for key, value in platform_labels(system, arch).items():
        attributes.setdefault(keys.NODE_LABEL + key, value)
    if attributes.get(keys.NODE_ROLE) == "manager":
        attributes.setdefault(keys.NODE_LABEL + "node-role.kubernetes.io/control-plane", "")
    return attributes


def _stated_attributes(entry: Field, labels: Mapping[str, str]) -> dict[str, Value]:
    attributes: dict[str, Value] = {}
    if entry["role"].text():
        attributes[keys.NODE_ROLE] = entry["role"].choice(("worker", "manager"))
    if system := entry["os"].text().lower():
        attributes[keys.NODE_OS] = system
    if arch := entry["arch"].text().lower():
        attributes[keys.NODE_ARCH] = uname_arch(arch)
    implied = {}
    for key in ("zone", "region"):
        if place := entry[key].text():
            implied[key] = implied[f"topology.kubernetes.io/{key}"] = place
    for key, value in {**implied, **labels}.items():
        attributes[keys.NODE_LABEL + key] = value
    for key, value in _labels(entry["engine_labels"]).items():
        attributes[keys.ENGINE_LABEL + key] = value
    if address := entry["ip"].text():
        import ipaddress

        try:
            attributes[keys.NODE_IP] = str(ipaddress.ip_address(address))
        except ValueError:
            raise entry["ip"].error(f"`{address}` is not an IP address.") from None
    if images := entry["images"].items("[redis:7]"):
        attributes[keys.NODE_IMAGES] = tuple(
            name for image in images for name in _image_names(image.text())
        )
    return attributes


def _image_names(image: str) -> tuple[str, str]:
    repository, colon, tag = image.rpartition(":")
    return (image, repository) if colon and "/" not in tag else (f"{image}:latest", image)


def _stated_capacity(entry: Field) -> dict[str, int]:
    capacity = {}
    if entry["cpus"].value is not None:
        capacity[CPU] = parse_cpus(entry["cpus"].value, entry["cpus"].origin())
    if entry["memory"].value is not None:
        capacity[MEMORY] = _size(entry["memory"])
    for name, field in entry["resources"].entries("{gpu: 2}"):
        if name in (CPU, "cpus", MEMORY):
            key = "memory" if name == MEMORY else "cpus"
            raise field.error(f"Write `{key}` beside the node's `name`, not under `resources`.")
        if field.value is None:
            raise field.error(f"`{name}` needs an amount.")
        is_size = name == STORAGE or name.startswith("hugepages-")
        capacity[name] = _size(field) if is_size else field.whole_number(default=0)
    return capacity


def _size(field: Field) -> int:
    size = parse_bytes(field.value, field.origin())
    text = field.text()
    if 0 < size < 2**20 and text[-1].isdigit():
        meant = text + ("g" if size < 256 else "m")
        raise field.error(f"`{text}` with no unit is {text} bytes. Did you mean `{meant}`?")
    return size


def _taints(entry: Field, labels: Mapping[str, str]) -> tuple[Taint, ...]:
    written = [(_taint_text(item), item) for item in entry["taints"].items("[gpu:NoSchedule]")]
    written += [
        (f"{key.removeprefix(TAINT_LABEL)}={value}", entry["labels"])
        for key, value in labels.items()
        if key.startswith(TAINT_LABEL)
    ]
    return tuple(parse_taint(text, field.origin(text)) for text, field in written)


def _taint_text(item: Field) -> str:
    """One line, or a mapping as in a Node's manifest."""
    if not isinstance(item.value, dict):
        return item.text()
    item.allow_only(("key", "value", "effect"))
    return f"{item['key'].text()}={item['value'].text()}:{item['effect'].text('NoSchedule')}"
