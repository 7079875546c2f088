"""What fences stand in a Swarm now, and what may still run behind them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from weakref import WeakKeyDictionary

from roost.backends.swarm.erased_tasks import seconds_to_stop
from roost.backends.swarm.fences.allocate import entangled
from roost.backends.swarm.fences.constraints import Fence
from roost.backends.swarm.hazards import unmet_constraint
from roost.backends.swarm.view import View, held_volumes, is_damaged
from roost.formats.docker_json import Service, Task
from roost.formats.docker_json.overlays import FENCE_LABEL, STEERING_LABEL, overlay_in, squeezed
from roost.formats.docker_json.services import has_written_rules
from roost.formats.docker_json.tasks import holds_resources, is_wanted, reported_at
from roost.formats.node_labels import (
    ALLOW_PREFIX,
    DATA_PREFIX,
    allow_constraint,
    data_label,
    is_allow_constraint,
)
from roost.model import keys

_REJECTED_BY_MANAGER = "no longer meets constraints"

_managed: WeakKeyDictionary[View, frozenset[str]] = WeakKeyDictionary()


def managed(view: View) -> frozenset[str]:
    """The services that have rules, or that another's hard rule selects. No job is among them."""
    if view not in _managed:
        names = entangled(view.problem, carriers_in(view))
        _managed[view] = frozenset(name for name in names if not view.services[name].is_job)
    return _managed[view]


def is_open(view: View, workload: str, node: str, *, but_for_steering: bool = False) -> bool:
    """Whether the constraints that the service has now admit the node."""
    if workload not in view.services or node not in view.node_ids:
        return False
    service, attributes = view.services[workload], view.model_nodes[view.node_ids[node]].attributes
    is_exempt = but_for_steering and not is_damaged(service)
    steering = overlay_in(service.spec.labels, STEERING_LABEL) if is_exempt else None
    return unmet_constraint(service, attributes, steering.constraints if steering else ()) is None


def carriers_in(view: View) -> set[str]:
    """The services that have rules or data to hold, or whose users wrote the allow constraint."""
    return {
        name
        for name, service in view.services.items()
        if has_written_rules(service.spec)
        or held_volumes(view.workloads[name])
        or (
            has_allow_constraint(constraints_of(service), service.spec.name)
            and has_allow_constraint(own_constraints(service), service.spec.name)
        )
    }


def constraints_of(service: Service) -> tuple[str, ...]:
    placement = service.spec.task_template.placement
    return (placement and placement.constraints) or ()


def own_constraints(service: Service) -> tuple[str, ...]:
    """Those that are not its fence's."""
    fence = None if is_damaged(service) else overlay_in(service.spec.labels, FENCE_LABEL)
    added = set(map(squeezed, fence.constraints if fence else ()))
    return tuple(text for text in constraints_of(service) if squeezed(text) not in added)


def present_fence(service: Service) -> Fence | None:
    kept = overlay_in(service.spec.labels, FENCE_LABEL)
    if kept is None:
        return None
    fields = {key: after for key, (_, after) in kept.fields.items() if key != "UpdateConfig"}
    return Fence(kept.constraints, fields)


def has_allow_constraint(constraints: Sequence[str], service_name: str) -> bool:
    return bool(constraints) and squeezed(allow_constraint(service_name)) in map(
        squeezed, constraints
    )


def lists_followed(service: Service) -> list[str]:
    """The service names in its allow constraints."""
    return [
        text.partition("==")[0].strip().removeprefix(keys.NODE_LABEL + ALLOW_PREFIX)
        for text in constraints_of(service)
        if is_allow_constraint(text)
    ]


def labelled_homes(view: View, workload: str) -> set[str]:
    """The nodes that are labelled as having its data. None, until roost has noted where it is."""
    volumes, name = held_volumes(view.workloads[workload]), view.services[workload].spec.name
    if volumes is None:
        return set()
    labelled = view.labelled(DATA_PREFIX)
    is_noted = any(data_label(name, v).removeprefix(DATA_PREFIX) in labelled for v in volumes.names)
    return set(volumes.homes or ()) if is_noted else set()


def lingering(view: View, names: Collection[str]) -> dict[str, set[str]]:
    """For each service, the nodes that may run a container of it which is no longer a replica."""
    found = defaultdict(set)
    for name in view.services.keys() & names:
        service = view.services[name]
        for task in view.tasks_of(service):
            if task.node_id in view.nodes and _may_linger(view, service, task):
                found[name].add(view.node_name(task.node_id))
    return found


def _may_linger(view: View, service: Service, task: Task) -> bool:
    if holds_resources(task):
        return not is_wanted(task) or not view.model_nodes[task.node_id].state.is_live
    is_in_touch = view.nodes[task.node_id].status.state == "ready"
    if task.status.state == "orphaned":
        return not is_in_touch
    if task.status.state != "rejected":
        return False
    # A manager marks a task rejected at once, while its container still runs.
    if not is_in_touch and _REJECTED_BY_MANAGER in task.status.err:
        return True
    return view.now < reported_at(task) + seconds_to_stop(service)
