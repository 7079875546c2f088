"""One reading of a Swarm: Docker's own objects, and the same as a problem for the engine."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from roost.backends.swarm.erased_tasks import read_erased
from roost.clients.docker import DockerClient
from roost.clients.docker.swarm_lists import RawSwarm, SwarmLists, decode_swarm, fetch_swarm
from roost.formats.docker_json import Service, SwarmNode, Task, read_service, read_swarm
from roost.formats.docker_json.overlays import (
    FENCE_LABEL,
    STEERING_LABEL,
    UnreadableOverlay,
    overlay_in,
)
from roost.formats.docker_json.services import has_written_rules, stack_and_name
from roost.formats.docker_json.tasks import holds_resources, is_running, is_wanted, reported_at
from roost.formats.node_labels import YES
from roost.formats.rules import workload_key
from roost.inputs.names import WorkloadNames
from roost.inputs.volume_homes import with_homes
from roost.model import NOWHERE, NodeInfo, Problem, RuleReason, Volumes, WorkloadInfo, keys

_FAILURES_OF_A_CRASH_LOOP = 3
_SECONDS_OF_A_CRASH_LOOP = 120

_Read = tuple[WorkloadInfo, list[RuleReason]]


class View:
    """Workloads go by `STACK/SERVICE`, or by the service's name where it is in no stack."""

    def __init__(
        self, lists: SwarmLists, now: float, read: Callable[[Service], _Read] = read_service
    ) -> None:
        self.now = now
        """By the manager's clock, in seconds since the epoch."""
        self.nodes: Mapping[str, SwarmNode] = {node.id: node for node in lists.nodes}
        self.services: Mapping[str, Service] = {workload_name(s): s for s in lists.services}
        """By workload name."""
        self.tasks: Sequence[Task] = lists.tasks
        reading = read_swarm(lists.nodes, lists.services, lists.tasks, read=read)
        workloads = with_homes(reading.nodes, reading.workloads)
        self.problem = Problem(tuple(reading.nodes), tuple(workloads), tuple(reading.warnings))
        self.node_ids = {node.name: str(node.attributes[keys.NODE_ID]) for node in reading.nodes}
        """By node name."""
        self.model_nodes: Mapping[str, NodeInfo] = {
            self.node_ids[node.name]: node for node in reading.nodes
        }
        """By ID."""
        self._labelled: dict[str, Mapping[str, set[str]]] = {}

    @cached_property
    def workloads(self) -> Mapping[str, WorkloadInfo]:
        """Each service's current revision, by name."""
        return {w.name: w for w in reversed(self.problem.workloads) if not w.terminating}

    @cached_property
    def with_rules(self) -> frozenset[str]:
        """The services that have rules, a fence or data that roost holds. Jobs among them, too."""
        return frozenset(
            name
            for name, service in self.services.items()
            if has_written_rules(service.spec)
            or FENCE_LABEL in (service.spec.labels or ())
            or held_volumes(self.workloads[name])
        )

    def labelled(self, prefix: str) -> Mapping[str, set[str]]:
        """The names of the nodes that have each label of this kind, by the rest of its name."""
        if prefix not in self._labelled:
            self._labelled[prefix] = {
                label.removeprefix(prefix): set(nodes)
                for label, nodes in self._nodes_by_label.items()
                if label.startswith(prefix)
            }
        return self._labelled[prefix]

    def running_on(self, service: Service) -> Counter[str]:
        """By node name, the tasks that have started and passed their health check."""
        running = (task.node_id for task in self.tasks_of(service) if is_running(task))
        nodes = (self.model_nodes.get(node_id) for node_id in running)
        return Counter(node.name for node in nodes if node and node.state.is_live)

    @property
    def has_unheard_nodes(self) -> bool:
        """For some seconds after an election, Swarm has heard from no node and places nothing.

        A join that failed leaves a node that is unknown for good, and has never given its name.
        """
        nodes = self.nodes.values()
        return any(node.status.state == "unknown" and node.description.hostname for node in nodes)

    def finished(self, service: Service) -> int:
        """The replicas that have done their work, such as a migration, and are not to run again.

        One with a port or a health check is a server, which a stop with exit code 0 leaves dead.
        """
        container, endpoint = service.spec.task_template.container_spec, service.spec.endpoint_spec
        is_server = (endpoint and endpoint.ports) or (container and container.healthcheck)
        if is_server or service.is_job:  # A job wants only what it has yet to finish.
            return 0
        tasks = sorted(self.tasks_of(service), key=lambda task: task.version.index)
        last = {task.slot or task.node_id: task for task in tasks}
        going = {task.slot or task.node_id for task in tasks if is_wanted(task)}
        ended = (task for slot, task in last.items() if slot not in going)
        return sum(t.status.state == "complete" and t.desired_state == "shutdown" for t in ended)

    def restarting(self, service: Service) -> int:
        """The replicas that run just now, but have kept failing since the service's last write."""
        tasks = self.tasks_of(service)
        failures = Counter(
            task.slot or task.node_id
            for task in tasks
            if task.status.state == "failed" and task.version.index > service.version.index
            if self.now - reported_at(task) < _SECONDS_OF_A_CRASH_LOOP
        )
        running = (task.slot or task.node_id for task in tasks if is_running(task))
        return sum(failures[slot] >= _FAILURES_OF_A_CRASH_LOOP for slot in running)

    def resolve(self, word: str, where: str) -> str:
        """The workload that a user means by Docker's name or ID for it, or by roost's name."""
        for name, service in self.services.items():
            if word in (service.spec.name, service.id):
                return name
        return WorkloadNames(self.workloads.values()).resolve(word, NOWHERE, where)

    def tasks_of(self, service: Service) -> Sequence[Task]:
        return self._tasks_by_service.get(service.id, ())

    def tasks_on(self, node_id: str) -> Sequence[Task]:
        return self._tasks_by_node.get(node_id, ())

    def node_name(self, node_id: str) -> str:
        node = self.model_nodes.get(node_id)
        return node.name if node else node_id

    @cached_property
    def _nodes_by_label(self) -> Mapping[str, list[str]]:
        grouped = defaultdict(list)
        for node_id, node in self.nodes.items():
            name = self.node_name(node_id)
            for label, value in (node.spec.labels or {}).items():
                if value == YES or value.lower() == YES:  # Swarm ignores a value's case.
                    grouped[label].append(name)
        return grouped

    @cached_property
    def _tasks_by_service(self) -> Mapping[str, list[Task]]:
        grouped = defaultdict(list)
        for task in self.tasks:
            grouped[task.service_id].append(task)
        return grouped

    @cached_property
    def _tasks_by_node(self) -> Mapping[str, list[Task]]:
        grouped = defaultdict(list)
        for task in self.tasks:
            grouped[task.node_id].append(task)
        return grouped


class Observer:
    """Reads a Swarm again and again, and works out afresh only what has changed."""

    def __init__(self, client: DockerClient) -> None:
        self._client = client
        self._last: tuple[tuple[RawSwarm, Sequence[Task]], View] | None = None
        self._services: dict[str, tuple[int, _Read]] = {}

    async def look(self) -> View:
        """The same object as last time, with a new `now`, if nothing has changed."""
        raw, erased = await fetch_swarm(self._client), await read_erased(self._client)
        return self.view_of(raw, self._client.now(), erased)

    def view_of(self, raw: RawSwarm, now: float, erased: Sequence[Task] = ()) -> View:
        if self._last is None or self._last[0] != (raw, erased):
            self._last = None  # Two views of a large Swarm are much memory for a small board.
            lists = decode_swarm(raw)
            if erased:
                tasks = {task.id: task for task in (*erased, *lists.tasks)}
                lists = lists._replace(tasks=list(tasks.values()))
            self._last = (raw, erased), View(lists, now, self._read)
            for gone in self._services.keys() - {service.id for service in lists.services}:
                del self._services[gone]
        view = self._last[1]
        view.now = now
        return view

    def _read(self, service: Service) -> _Read:
        known = self._services.get(service.id)
        if known is None or known[0] != service.version.index:
            known = self._services[service.id] = service.version.index, read_service(service)
        return known[1]


def workload_name(service: Service) -> str:
    return workload_key(*stack_and_name(service))


def held_volumes(workload: WorkloadInfo) -> Volumes | None:
    return workload.volumes if workload.volumes and workload.volumes.is_held else None


def replicas_of(service: Service) -> int:
    """As Swarm has it now, which steering may have changed."""
    replicated = service.spec.mode.replicated
    return (replicated and replicated.replicas) or 0


def is_steered(service: Service) -> bool:
    return STEERING_LABEL in (service.spec.labels or ())


def is_damaged(service: Service) -> bool:
    """Whether roost can't tell what it once added to the service."""
    try:
        for label in (FENCE_LABEL, STEERING_LABEL):
            overlay_in(service.spec.labels, label)
    except UnreadableOverlay:
        return True
    return False


def has_unplaced_replica(tasks: Sequence[Task]) -> bool:
    """Swarm never again tries such a task after a write that leaves it up to date."""
    wanted = [task for task in tasks if is_wanted(task)]
    served = {task.slot for task in wanted if task.node_id}
    return any(task.slot not in served for task in wanted)


def counts_by_node(tasks: Sequence[Task]) -> Counter[str]:
    """The tasks that count as replicas, by node ID."""
    return Counter(task.node_id for task in tasks if is_wanted(task) and holds_resources(task))
