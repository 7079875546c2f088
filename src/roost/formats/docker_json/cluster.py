"""A whole Swarm, from its three lists."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from roost.formats.docker_json.nodes import read_nodes
from roost.formats.docker_json.schema import Locator, Service, SwarmNode, Task, unlocated
from roost.formats.docker_json.services import read_service, stack_and_name
from roost.formats.docker_json.tasks import holds_resources, is_wanted, with_tasks, without_service
from roost.formats.reading import Reading
from roost.model import RuleReason, WorkloadInfo
from roost.model.wording import count_of


def read_swarm(
    nodes: Sequence[SwarmNode],
    services: Sequence[Service],
    tasks: Sequence[Task],
    stack: str | None = None,
    locate: Locator = unlocated,
    read: Callable[[Service], tuple[WorkloadInfo, list[RuleReason]]] | None = None,
) -> Reading:
    """Never raises: what can't be read becomes a warning, and stops only its own service.

    `read` stands in for `read_service`, so that a live loop can remember its results.
    """
    read = read or partial(read_service, stack=stack, locate=locate)
    nodes_by_id, warnings = read_nodes(nodes, locate)
    reading = Reading(nodes=list(nodes_by_id.values()), warnings=warnings)
    tasks_by_service = defaultdict(list)
    for task in tasks:
        tasks_by_service[task.service_id].append(task)

    named = sorted(((stack_and_name(each), each) for each in services), key=lambda pair: pair[0])
    short_names = {name for (own_stack, name), _ in named if stack and own_stack == stack}
    for (own_stack, name), service in named:
        workload, doubts = read(service)
        if not own_stack and name in short_names:
            workload = replace(workload, name=f"/{name}")
        own_tasks = tasks_by_service.pop(service.id, [])
        reading.workloads += with_tasks(workload, service, own_tasks, nodes_by_id)
        reading.warnings += doubts

    strays = []
    for service_id, own_tasks in sorted(tasks_by_service.items()):
        name = f"service {service_id}"
        origin = locate(own_tasks[0].id, name, ())
        reading.workloads += without_service(name, own_tasks, nodes_by_id, origin)
        # A task with no service only joins a plain container to a network.
        strays += [t for t in own_tasks if service_id and holds_resources(t) and is_wanted(t)]
    if strays:
        why = (
            f"the service of {count_of(len(strays), 'task')} is not given, so reservations and"
            " ports are booked but no rules are known. Add the output of"
            " `docker service inspect $(docker service ls -q)`"
        )
        reading.warnings.append(RuleReason(locate(strays[0].id, f"task {strays[0].id}", ()), why))

    lost = [
        t for t in tasks if t.node_id not in nodes_by_id and holds_resources(t) and is_wanted(t)
    ]
    if lost:
        why = (
            f"the node of {count_of(len(lost), 'task')} is not given, so such a task counts as"
            " not running. Add the output of `docker node inspect $(docker node ls -q)`"
        )
        reading.warnings.append(RuleReason(locate(lost[0].id, f"task {lost[0].id}", ()), why))
    return reading
