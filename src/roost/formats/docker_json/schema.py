"""The fields of Docker's objects that placement reads. Decoding skips all the others.

Go writes an empty list or map as `null` at times, so those may be `None`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct, field
from msgspec.structs import force_setattr

from roost.formats.credentials import masked
from roost.model import Origin


class Locator(Protocol):
    """Gives the origin of the value at a path inside the object that has an ID."""

    def __call__(self, identity: str, text: str, path: Sequence[str | int], /) -> Origin: ...


def unlocated(identity: str, text: str, path: Sequence[str | int]) -> Origin:
    """The locator for objects that came from no file."""
    return Origin(text)


class _Object(Struct, frozen=True, rename="pascal", gc=False):
    pass


class Version(_Object, frozen=True):
    index: int = 0


class Named(_Object, frozen=True):
    name: str = ""


class Platform(_Object, frozen=True):
    architecture: str = ""
    os: str = field(default="", name="OS")


class CountedResource(_Object, frozen=True):
    kind: str = ""
    value: int = 0


class NamedResource(_Object, frozen=True):
    kind: str = ""


class GenericResource(_Object, frozen=True):
    discrete_resource_spec: CountedResource | None = None
    named_resource_spec: NamedResource | None = None


class Resources(_Object, frozen=True):
    nano_cpus: int = field(default=0, name="NanoCPUs")
    memory_bytes: int = 0
    generic_resources: tuple[GenericResource, ...] | None = None


NO_RESOURCES = Resources()


class PluginDescription(_Object, frozen=True):
    type: str = ""
    name: str = ""


class EngineDescription(_Object, frozen=True):
    labels: dict[str, str] | None = None
    plugins: tuple[PluginDescription, ...] | None = None


class NodeDescription(_Object, frozen=True):
    hostname: str = ""
    platform: Platform = Platform()
    resources: Resources = NO_RESOURCES
    engine: EngineDescription = EngineDescription()


class NodeSpec(_Object, frozen=True):
    labels: dict[str, str] | None = None
    role: str = "worker"
    availability: str = "active"


class NodeStatus(_Object, frozen=True):
    state: str = "unknown"
    addr: str = ""


class ManagerStatus(_Object, frozen=True):
    leader: bool = False
    reachability: str = "reachable"


class SwarmNode(_Object, frozen=True):
    id: str = field(name="ID")
    version: Version = Version()
    spec: NodeSpec = NodeSpec()
    description: NodeDescription = NodeDescription()
    status: NodeStatus = NodeStatus()
    manager_status: ManagerStatus | None = None


class Driver(_Object, frozen=True):
    name: str = ""
    options: dict[str, str] | None = None


class VolumeOptions(_Object, frozen=True):
    driver_config: Driver | None = None


class MountSpec(_Object, frozen=True):
    type: str = "bind"
    source: str = ""
    target: str = ""
    read_only: bool = False
    volume_options: VolumeOptions | None = None

    @property
    def driver(self) -> Driver:
        return (self.volume_options and self.volume_options.driver_config) or Driver()


class ContainerSpec(_Object, frozen=True):
    labels: dict[str, str] | None = None
    env: tuple[str, ...] | None = None
    mounts: tuple[MountSpec, ...] | None = None
    healthcheck: dict[str, object] | None = None
    stop_grace_period: int | None = None
    """In nanoseconds."""


class Requirements(_Object, frozen=True):
    reservations: Resources | None = None


class SpreadOver(_Object, frozen=True):
    spread_descriptor: str = ""


class Preference(_Object, frozen=True):
    spread: SpreadOver | None = None


class Placement(_Object, frozen=True):
    constraints: tuple[str, ...] | None = None
    preferences: tuple[Preference, ...] | None = None
    max_replicas: int = 0
    platforms: tuple[Platform, ...] | None = None


class RestartPolicy(_Object, frozen=True):
    condition: str = "any"


class TaskTemplate(_Object, frozen=True):
    container_spec: ContainerSpec | None = None
    resources: Requirements | None = None
    placement: Placement | None = None
    log_driver: Named | None = None
    restart_policy: RestartPolicy | None = None
    force_update: int = 0


class Replicated(_Object, frozen=True):
    replicas: int | None = None


class ReplicatedJob(_Object, frozen=True):
    max_concurrent: int | None = None
    total_completions: int | None = None


class EveryNode(_Object, frozen=True):
    pass


class ServiceMode(_Object, frozen=True):
    replicated: Replicated | None = None
    replicated_job: ReplicatedJob | None = None
    global_service: EveryNode | None = field(default=None, name="Global")
    global_job: EveryNode | None = None


class PortConfig(_Object, frozen=True):
    protocol: str = "tcp"
    target_port: int = 0
    published_port: int = 0
    publish_mode: str = "ingress"


class Ports(_Object, frozen=True):
    ports: tuple[PortConfig, ...] | None = None


class UpdateConfig(_Object, frozen=True):
    order: str = ""
    parallelism: int = 1
    delay: int = 0


class ServiceSpec(_Object, frozen=True):
    name: str = ""
    labels: dict[str, str] | None = None
    task_template: TaskTemplate = TaskTemplate()
    mode: ServiceMode = ServiceMode()
    update_config: UpdateConfig | None = None
    rollback_config: UpdateConfig | None = None
    endpoint_spec: Ports | None = None


class JobStatus(_Object, frozen=True):
    job_iteration: Version = Version()


class UpdateStatus(_Object, frozen=True):
    state: str = ""
    message: str = ""
    is_spent: bool = False
    """Not Docker's: it is paused, but has no task left to replace."""


class Placed(_Object, frozen=True):
    placement: Placement | None = None


class PreviousSpec(_Object, frozen=True):
    labels: dict[str, str] | None = None
    task_template: Placed = Placed()
    mode: ServiceMode = ServiceMode()


class Service(_Object, frozen=True):
    id: str = field(name="ID")
    version: Version = Version()
    updated_at: str = ""
    spec: ServiceSpec = ServiceSpec()
    job_status: JobStatus | None = None
    previous_spec: PreviousSpec | None = None
    update_status: UpdateStatus | None = None

    @property
    def is_job(self) -> bool:
        return bool(self.spec.mode.replicated_job or self.spec.mode.global_job)

    def of_latest_run(self, tasks: Iterable["Task"]) -> list["Task"]:
        """Swarm keeps the tasks of a job's earlier runs. For any other service, these are all."""
        run = self.job_status and self.job_status.job_iteration
        return [task for task in tasks if run in (None, task.job_iteration)]

    @property
    def is_updating(self) -> bool:
        """Whether an update or a rollback is under way, or paused with tasks left to replace."""
        is_over = self.update_state in ("", "completed", "rollback_completed")
        return not is_over and not (self.update_status and self.update_status.is_spent)

    @property
    def previous_labels(self) -> Mapping[str, str]:
        return (self.previous_spec.labels if self.previous_spec else None) or {}

    @property
    def update_state(self) -> str:
        return self.update_status.state if self.update_status else ""

    @property
    def has_paused_update(self) -> bool:
        """Whether any write would resume a rollout that Swarm has stopped."""
        return self.is_updating and "paused" in self.update_state


class TaskSpec(_Object, frozen=True):
    resources: Requirements | None = None
    force_update: int = 0


class ContainerStatus(_Object, frozen=True):
    container_id: str = field(default="", name="ContainerID")


class TaskStatus(_Object, frozen=True):
    state: str = "new"
    timestamp: str = ""
    err: str = ""
    container_status: ContainerStatus | None = None
    port_status: Ports | None = None

    def __post_init__(self) -> None:
        if self.err:  # An engine quotes a variable or an option that it can't use.
            force_setattr(self, "err", masked(self.err))


class Network(_Object, frozen=True):
    driver_state: Named = Named()


class Attachment(_Object, frozen=True):
    network: Network = Network()


class Task(_Object, frozen=True):
    id: str = field(name="ID")
    version: Version = Version()
    service_id: str = field(default="", name="ServiceID")
    node_id: str = field(default="", name="NodeID")
    slot: int = 0
    desired_state: str = "running"
    spec: TaskSpec = TaskSpec()
    status: TaskStatus = TaskStatus()
    networks_attachments: tuple[Attachment, ...] | None = None
    job_iteration: Version | None = None


def reservations_of(spec: TaskSpec | TaskTemplate) -> Resources:
    return (spec.resources and spec.resources.reservations) or NO_RESOURCES
