"""Finds the nodes that have each Swarm service's local volumes, and holds the service to them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from roost.formats.node_labels import COPIES_PREFIX, DATA_PREFIX, SPARE, YES, data_label
from roost.model import Node, On, Workload, holds, keys
from roost.model.volumes import held_to_data, is_data_rule

_SERVICE_NAME = keys.LABEL + "com.docker.swarm.service.name"


def with_homes(nodes: Collection[Node], workloads: Sequence[Workload]) -> list[Workload]:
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


def _data_labels(nodes: Collection[Node], state: str) -> dict[str, set[str]]:
    """The names of the nodes that have each."""
    prefix, found = keys.NODE_LABEL + DATA_PREFIX, defaultdict(set)
    for node in nodes:
        for key, value in node.attributes.items():
            if key.startswith(prefix) and str(value).lower() == state:
                found[key.removeprefix(keys.NODE_LABEL)].add(node.name)
    return dict(found)


def _by_labels(
    workload: Workload,
    nodes: Collection[Node],
    labelled: Mapping[str, set[str]],
    spare: Mapping[str, set[str]],
) -> Workload:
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
    workload: Workload, nodes: Collection[Node], others: Mapping[str, set[str]]
) -> Workload:
    volumes = workload.volumes
    if volumes is None or volumes.homes is not None:
        return workload
    # A template names other volumes for each service.
    plain = (name for name in volumes.names if "{{" not in name)
    if not (found := [others[name] for name in plain if others.get(name)]):
        return workload
    required = [
        rule.predicate
        for rule in workload.rules
        if isinstance(rule, On) and rule.weight is None and not is_data_rule(rule)
    ]
    # Whoever sends a new service to other nodes wants it to have a volume of its own.
    allowed = {n.name for n in nodes if all(holds(each, n.attributes) for each in required)}
    if not (within := [each & allowed for each in found if each & allowed]):
        return workload
    homes = frozenset(set.intersection(*within))
    return replace(workload, volumes=replace(volumes, homes=homes, serves=workload.replicas))


def _volume_in(label: str) -> str:
    return label.removeprefix(DATA_PREFIX).partition(".")[2]
