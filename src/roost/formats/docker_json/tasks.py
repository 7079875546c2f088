"""Where a service's tasks are, and what they hold there.

A task has two lifetimes. It books resources and ports until it is seen to have stopped, but it
counts as a replica only until it is told to stop.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import TypeAlias

from msgspec.structs import replace

from roost.formats.docker_json.schema import Resources, Service, Task, reservations_of
from roost.formats.docker_json.services import host_port, requests_for
from roost.formats.storage import plugin_rule
from roost.model import Mode, NodeInfo, Not, On, OneOf, Origin, Volumes, WorkloadInfo, keys

# A pending task of a global service names its node already, but holds nothing there.
_HOLDING = frozenset({"assigned", "accepted", "preparing", "ready", "starting", "running"})
_DISMISSED = frozenset({"shutdown", "failed", "rejected", "remove", "orphaned"})

_PortSet: TypeAlias = frozenset[tuple[str, int]]
_Footprint: TypeAlias = tuple[Resources, _PortSet]
_Placed: TypeAlias = defaultdict[_Footprint, Counter[str]]


def holds_resources(task: Task) -> bool:
    return task.status.state in _HOLDING and bool(task.node_id)


def is_wanted(task: Task) -> bool:
    return task.desired_state not in _DISMISSED


def is_running(task: Task) -> bool:
    """A dead node's task still says `running`, but is no longer wanted."""
    return task.status.state == "running" and is_wanted(task)


def is_untried(task: Task) -> bool:
    """Whether Swarm has yet to look for a node for it."""
    return is_wanted(task) and not task.node_id and not task.status.err


def reported_at(task: Task) -> float:
    """When it came to its state."""
    return epoch_seconds(task.status.timestamp)


def epoch_seconds(timestamp: str) -> float:
    """Never, if it is not known."""
    try:
        return datetime.fromisoformat(timestamp).timestamp()
    except ValueError:
        return math.inf


def with_tasks(
    workload: WorkloadInfo, service: Service, tasks: Sequence[Task], nodes: Mapping[str, NodeInfo]
) -> list[WorkloadInfo]:
    """The service as it runs: its current revision, earlier ones, then what is stopping.

    `nodes` are by ID, and tasks elsewhere are left out.
    """
    ports = frozenset((port.protocol, port.number) for port in workload.ports)
    current = (reservations_of(service.spec.task_template), ports)
    endpoint = service.spec.endpoint_spec
    # The engine picks these host ports itself, so they never stand in a newcomer's way.
    unfixed = frozenset(
        (port.protocol, port.target_port)
        for port in (endpoint and endpoint.ports) or ()
        if port.publish_mode == "host" and not port.published_port
    )
    active: _Placed = defaultdict(Counter)
    stopping: _Placed = defaultdict(Counter)
    # The first slot's name is there before any task is, so that rules on names can see it coming.
    containers = [service.spec.name, f"{service.spec.name}.1"]
    for task in tasks:
        node = nodes.get(task.node_id)
        if node is None or task.status.state not in _HOLDING:
            continue
        if not is_wanted(task):
            if node.state.is_live:
                stopping[_footprint(task, ports, unfixed)][node.name] += 1
            continue
        # What is lost with its node comes back as the current revision.
        active[_footprint(task, ports, unfixed) if node.state.is_live else current][node.name] += 1
        slot = f"{service.spec.name}.{task.slot or task.node_id}"
        containers += (slot, f"{slot}.{task.id}")
        if task.status.container_status and task.status.container_status.container_id:
            containers.append(task.status.container_status.container_id)

    workload = replace(
        workload,
        attributes={**workload.attributes, keys.CONTAINERS: tuple(dict.fromkeys(containers))},
        rules=(*workload.rules, *_network_rules(tasks, workload.origin)),
        running=dict(active.pop(current, {})),
    )
    if workload.volumes:
        workload = replace(workload, volumes=_as_used(workload.volumes, workload, tasks, nodes))
    if workload.is_job:
        workload = _less_completed(workload, service, tasks, nodes)
    return [*_revisions(workload, active), *_holders(workload.name, stopping, workload.origin)]


def without_service(
    name: str, tasks: Sequence[Task], nodes: Mapping[str, NodeInfo], origin: Origin
) -> list[WorkloadInfo]:
    """What the tasks of an unknown service hold."""
    placed: _Placed = defaultdict(Counter)
    for task in tasks:
        node = nodes.get(task.node_id)
        if node and node.state.is_live and holds_resources(task):
            placed[_footprint(task, frozenset(), frozenset())][node.name] += 1
    return list(_holders(name, placed, origin))


def _as_used(
    volumes: Volumes, workload: WorkloadInfo, tasks: Sequence[Task], nodes: Mapping[str, NodeInfo]
) -> Volumes:
    """Its data is where each replica last ran. The labels on nodes, if any, know better."""

    def standing(task: Task) -> tuple[bool, bool, int]:
        started = task.status.container_status and task.status.container_status.container_id
        return is_running(task), bool(started) and task.status.state != "ready", task.version.index

    # Where a fence's nodes have all left, what is left of its history may be a stray's.
    counts = is_running if volumes.homes is not None else _has_had_a_place
    last = {t.slot: t for t in sorted(tasks, key=standing) if t.node_id in nodes and counts(t)}
    homes = frozenset(nodes[task.node_id].name for task in last.values())
    placed = (t for t in tasks if t.node_id in nodes and is_wanted(t) and holds_resources(t))
    by_slot = tuple(nodes[task.node_id].name for task in sorted(placed, key=lambda t: t.slot))
    return replace(volumes, homes=homes or volumes.homes, by_slot=by_slot, serves=workload.replicas)


def _has_had_a_place(task: Task) -> bool:
    return task.desired_state != "remove" and task.status.state not in ("pending", "rejected")


def _footprint(task: Task, usual_ports: _PortSet, unfixed: _PortSet) -> _Footprint:
    """A task reports its ports only once it runs; until then it has its service's."""
    reported = task.status.port_status and task.status.port_status.ports
    if not reported:
        return reservations_of(task.spec), usual_ports
    return reservations_of(task.spec), frozenset(
        (port.protocol, port.published_port)
        for port in reported
        if port.publish_mode == "host"
        and port.published_port > 0
        and (
            (port.protocol, port.published_port) in usual_ports
            or (port.protocol, port.target_port) not in unfixed
        )
    )


def _holding(workload: WorkloadInfo, footprint: _Footprint, running: Counter[str]) -> WorkloadInfo:
    reservations, ports = footprint
    return replace(
        workload,
        replicas=running.total(),
        running=dict(running),
        requests=requests_for(reservations, workload.origin),
        ports=tuple(host_port(*port, workload.origin) for port in sorted(ports)),
    )


def _holders(name: str, placed: _Placed, origin: Origin) -> Iterator[WorkloadInfo]:
    for footprint, running in placed.items():
        bare = WorkloadInfo(name=name, terminating=True, given=False, origin=origin)
        holder = _holding(bare, footprint, running)
        if holder.requests or holder.ports:
            yield holder


def _revisions(current: WorkloadInfo, earlier: _Placed) -> list[WorkloadInfo]:
    """Shares out the service's replicas, so that between them the revisions want what it does."""
    revisions = []
    template = current
    for footprint, running in earlier.items():
        revision = _holding(template, footprint, running)
        if current.mode is Mode.GLOBAL:
            origin = current.origin.saying("one task on each node")
            there = OneOf(keys.NODE_NAME, frozenset(running))
            only_there = On(there, origin=origin, why="doesn't run this earlier revision")
            elsewhere = On(Not(there), origin=origin, why="still runs an earlier revision")
            revision = replace(revision, rules=(*revision.rules, only_there))
            current = replace(current, rules=(*current.rules, elsewhere))
        else:
            spare = max(current.replicas - sum(current.running.values()), 0)
            revision = replace(revision, replicas=min(revision.replicas, spare))
            current = replace(current, replicas=current.replicas - revision.replicas)
        revisions.append(revision)
    return [current, *revisions]


def _less_completed(
    job: WorkloadInfo, service: Service, tasks: Sequence[Task], nodes: Mapping[str, NodeInfo]
) -> WorkloadInfo:
    """A job wants only what its latest run has yet to finish."""
    done = [task for task in service.of_latest_run(tasks) if task.status.state == "complete"]
    if counts := service.spec.mode.replicated_job:
        total = job.replicas if counts.total_completions is None else counts.total_completions
        return replace(job, replicas=min(job.replicas, max(total - len(done), 0)))
    finished = frozenset(nodes[task.node_id].name for task in done if task.node_id in nodes)
    if not finished:
        return job
    once = On(
        Not(OneOf(keys.NODE_NAME, finished)),
        origin=job.origin.saying("mode: global-job"),
        why="has finished this job",
    )
    return replace(job, rules=(*job.rules, once))


def _network_rules(tasks: Sequence[Task], origin: Origin) -> list[On]:
    """A service names its networks only by ID, so their drivers come from its newest task."""
    attached = [task for task in tasks if task.networks_attachments and is_wanted(task)]
    if not attached:
        return []
    newest = max(attached, key=lambda task: task.version.index)
    drivers = {each.network.driver_state.name for each in newest.networks_attachments or ()}
    return [
        plugin_rule("Network", driver, origin.saying("")) for driver in sorted(drivers) if driver
    ]
