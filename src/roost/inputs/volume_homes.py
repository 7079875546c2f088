"""Finds the nodes that have each Swarm service's local volumes, and holds the service to them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from roost.formats.node_labels import COPIES_PREFIX, DATA_PREFIX, SPARE, YES, data_label
from roost.model import NodeInfo, WorkloadInfo, keys
from roost.model.volumes import held_to_data, suits_but_for_data

_SERVICE_NAME = keys.LABEL + "com.docker.swarm.service.name"


def with_homes(
    nodes: Collection[NodeInfo], workloads: Sequence[WorkloadInfo]
) -> list[WorkloadInfo]:
    """A service's own labels on nodes count first, then where it is known to have run.

    A volume that is new to the service is looked for where other services have it, or had it.
    """
    if not any(workload.volumes for workload in workloads):
        return list(workloads)
    labelled, spare = _data_labels(nodes, YES), _data_labels(nodes, SPARE)
    known = [_by_labels(workload, nodes, labelled, spare) for workload in workloads]
    others: dict[str, set[str]] = defaultdict(set)
    for label, names in labelled.items():
        others[_volume_in(label)] |= names
    for workload in known:
        if volumes := workload.volumes:
            for name in volumes.names:
                others[_volume_in(data_label("", name))] |= volumes.homes or set()
    return held_to_data(list(nodes), [_by_others(each, nodes, others) for each in known])


def _data_labels(nodes: Collection[NodeInfo], state: str) -> dict[str, set[str]]:
    """The names of the nodes that have each."""
    prefix, found = keys.NODE_LABEL + DATA_PREFIX, defaultdict(set)
    for node in nodes:
        for key, value in node.attributes.items():
            if key.startswith(prefix) and str(value).lower() == state:
                found[key.removeprefix(keys.NODE_LABEL)].add(node.name)
    return dict(found)


def _by_labels(
    workload: WorkloadInfo,
    nodes: Collection[NodeInfo],
    labelled: Mapping[str, set[str]],
    spare: Mapping[str, set[str]],
) -> WorkloadInfo:
    if (volumes := workload.volumes) is None:
        return workload
    service = str(workload.attributes[_SERVICE_NAME])
    labels = [data_label(service, name) for name in volumes.names]
    if not (own := [labelled[label] for label in labels if label in labelled]):
        return workload
    homes = frozenset(set.intersection(*own))
    spares = frozenset(node for label in labels for node in spare.get(label, ()))
    key = keys.NODE_LABEL + COPIES_PREFIX + service
    noted = (str(node.attributes.get(key)) for node in nodes if node.name in homes)
    copies = max((int(text) for text in noted if text.isdecimal()), default=0)
    known = replace(volumes, homes=homes, spares=spares, copies=copies, is_held=True)
    return replace(workload, volumes=known)


def _by_others(
    workload: WorkloadInfo, nodes: Collection[NodeInfo], others: Mapping[str, set[str]]
) -> WorkloadInfo:
    volumes = workload.volumes
    if volumes is None or volumes.homes is not None:
        return workload
    # A template names other volumes for each service.
    plain = (name for name in volumes.names if "{{" not in name)
    if not (found := [others[name] for name in plain if others.get(name)]):
        return workload
    # Whoever sends a new service to other nodes wants it to have a volume of its own.
    allowed = {node.name for node in nodes if suits_but_for_data(node, workload)}
    if not (within := [each & allowed for each in found if each & allowed]):
        return workload
    homes = frozenset(set.intersection(*within))
    return replace(workload, volumes=replace(volumes, homes=homes, serves=workload.replicas))


def _volume_in(label: str) -> str:
    return label.removeprefix(DATA_PREFIX).partition(".")[2]
