"""Keeps the labels that say where a service's data is, and those that deny it a node for now."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from roost.backends.swarm.fences import survey
from roost.backends.swarm.fences.writes import NodeWrite
from roost.backends.swarm.view import View, counts_by_node, held_volumes, is_steered, replicas_of
from roost.formats.docker_json import Service
from roost.formats.node_labels import (
    COPIES_PREFIX,
    DATA_PREFIX,
    DENY_PREFIX,
    SPARE,
    YES,
    data_label,
    deny_label,
    is_data_constraint,
)
from roost.model import MovePolicy, NodeState, WorkloadInfo
from roost.model.wording import count_of


class Mark(NamedTuple):
    node: str
    label: str
    value: str | None
    why: str
    evicting: str = ""
    """The ID of a service whose tasks there are meant to stop."""


def node_writes(marks: Sequence[Mark]) -> list[NodeWrite]:
    by_node = defaultdict(list)
    for mark in marks:
        by_node[mark.node].append(mark)
    return [
        NodeWrite(
            node,
            {mark.label: mark.value for mark in each},
            "; ".join(dict.fromkeys(mark.why for mark in each)),
            tuple(mark.evicting for mark in each if mark.evicting),
        )
        for node, each in sorted(by_node.items())
    ]


def home_marks(
    view: View, workload: WorkloadInfo, name: str, incoming: Collection[str], *, is_deployed: bool
) -> Iterator[Mark]:
    """Labels the nodes that have the data of the service that Docker calls `name`, or soon will."""
    labelled, volumes = view.labelled(DATA_PREFIX), held_volumes(workload)
    service = view.services.get(workload.name)
    is_tested = service is not None and any(map(is_data_constraint, survey.constraints_of(service)))
    if volumes is None:
        # One that may leave its data would otherwise be called back to an old copy of it.
        if workload.local_data and workload.move is not MovePolicy.NEVER and not is_tested:
            for key, nodes in labelled.items():
                for node in nodes if key.startswith(f"{name}.") else ():
                    yield Mark(node, DATA_PREFIX + key, None, f"{name} may leave its data")
        return
    if workload.is_job and not is_deployed:
        return  # Only a deploy can make it heed the labels.
    labels = [data_label(name, volume) for volume in volumes.names]
    is_known = any(label.removeprefix(DATA_PREFIX) in labelled for label in labels)
    is_unsure = service is not None and service.is_updating and not view.running_on(service)
    homes = set() if is_unsure and not is_known and not is_deployed else set(volumes.homes or ())
    # Where Swarm is free to choose, what the plan has may not be where the task starts.
    if is_deployed or is_tested:
        homes |= {*incoming, *(workload.running if volumes.homes is None else ())}
    used = _used_at_rest(view, service) if service and is_known else set()
    has_shrunk = is_deployed or workload.replicas < volumes.copies or _was_larger(service)
    spares = view.node_ids.keys() - used if used and has_shrunk else set()
    is_astray = not homes.issuperset(view.running_on(service) if service else ())
    spares = set() if volumes.may_share or is_astray else homes & spares - {*incoming}
    for label in labels:
        for node in sorted(spares):
            yield Mark(node, label, SPARE, f"the replica of {name} that had this data is gone")
        for node in sorted(homes - spares - labelled.get(label.removeprefix(DATA_PREFIX), set())):
            yield Mark(node, label, YES, f"{name} has its data there")
    if used and not is_astray:
        yield from _count_marks(view, name, used)


def _used_at_rest(view: View, service: Service) -> set[str]:
    """Its nodes, while all its replicas run. One that restarts could take another's old data."""
    used = counts_by_node(view.tasks_of(service))
    is_whole = used.total() == replicas_of(service) == view.running_on(service).total()
    if not is_whole or service.is_updating or is_steered(service):
        return set()
    return set(map(view.node_name, used))


def _was_larger(service: Service | None) -> bool:
    before = service and service.previous_spec and service.previous_spec.mode.replicated
    return bool(service and before and (before.replicas or 0) > replicas_of(service))


def _count_marks(view: View, name: str, used: set[str]) -> Iterator[Mark]:
    """A removed node takes its labels along, and its replica would then pass for a new one."""
    label = COPIES_PREFIX + name
    for node_id, node in view.nodes.items():
        here = view.node_name(node_id)
        count = str(len(used)) if here in used and len(used) > 1 else None
        if (node.spec.labels or {}).get(label) != count:
            yield Mark(here, label, count, f"{name} uses its data on {count_of(len(used), 'node')}")


def deny_marks(
    view: View, claimed: Collection[str], strays: Mapping[str, set[str]], *, stays: bool
) -> Iterator[Mark]:
    """Takes off the labels that no deploy needs any more, and keeps second writers off a volume.

    Swarm starts a task on a node that returns while the old container there is still stopping. It
    does the same when a stray is called back. Only a process that `stays` may deny a node for that.
    """
    denied, occupied = view.labelled(DENY_PREFIX), occupied_homes(view)
    held = {view.services[k].spec.name for k in view.with_rules if held_volumes(view.workloads[k])}
    recalled = {view.services[key].spec.name for key in strays}
    for name, nodes in occupied.items() if stays else ():
        for node in sorted(nodes.difference(denied.get(name, ()))):
            is_down = view.model_nodes[view.node_ids[node]].state is NodeState.DOWN
            if is_down or name in recalled:
                why = f"an old container of {name} may still have its volume there"
                yield Mark(node, deny_label(name), YES, why)
    for name, nodes in denied.items():
        # No deploy denies a node to a service that its data holds.
        is_in_use = name in claimed and name not in held
        for node in () if is_in_use else sorted(nodes.difference(occupied.get(name, ()))):
            yield Mark(node, deny_label(name), None, f"{name} may start there again")


def occupied_homes(view: View) -> dict[str, set[str]]:
    """By Docker's name for a service, the nodes where only an old container may have its data."""
    held = {name: held_volumes(view.workloads[name]) for name in view.with_rules}
    single = [name for name, volumes in held.items() if volumes and not volumes.may_share]
    found = {}
    for key, nodes in survey.lingering(view, single).items():
        service = view.services[key]
        used = set(map(view.node_name, counts_by_node(view.tasks_of(service))))
        found[service.spec.name] = nodes & survey.labelled_homes(view, key) - used
    return found


def eviction_marks(view: View, strays: Mapping[str, set[str]]) -> Iterator[Mark]:
    """Any write to a node stops the tasks there that fail their constraints.

    A rollout would come to a stray only in its turn. A lone one's turn is at once, unless it is to
    serve from an empty volume until its replacement has started.
    """
    for key, nodes in strays.items():
        service = view.services[key]
        restarting = service.spec.task_template.restart_policy
        updating = service.spec.update_config
        starts_first = updating and updating.order == "start-first"
        is_next = replicas_of(service) < 2 and not (
            held_volumes(view.workloads[key]) and starts_first
        )
        if is_next or (restarting and restarting.condition == "none"):
            continue
        name = service.spec.name
        for node in sorted(nodes):
            is_active = view.nodes[view.node_ids[node]].spec.availability == "active"
            if is_active and not survey.is_open(view, key, node):
                yield Mark(node, deny_label(name), None, f"{name} must leave", service.id)
