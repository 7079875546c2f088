"""Pods, and the controllers and budgets that govern them."""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from msgspec import field

from roost.formats.kubernetes.objects.affinity import Affinity, SpreadConstraint, TolerationSpec
from roost.formats.kubernetes.objects.common import (
    LabelSelector,
    Named,
    Object,
    Part,
    Quantities,
    Resources,
    StatusCondition,
)
from roost.formats.kubernetes.objects.storage import Claim, PodVolume


class ContainerPort(Part, frozen=True):
    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = field(default="", name="hostIP")


class RestartRule(Part, frozen=True):
    action: str = ""


class Container(Part, frozen=True):
    name: str = ""
    resources: Resources = Resources()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()


class PodSpec(Part, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: Quantities = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    tolerations: tuple[TolerationSpec, ...] = ()
    host_network: bool = False
    host_users: bool = True
    active_deadline_seconds: int | None = None
    volumes: tuple[PodVolume, ...] = ()
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    runtime_class_name: str = ""
    scheduler_name: str = ""
    scheduling_gates: tuple[Named, ...] = ()
    resource_claims: tuple[Named, ...] = ()
    workload_ref: Part | None = None
    scheduling_group: Part | None = None


class ContainerStatus(Part, frozen=True):
    name: str = ""
    resources: Resources | None = None
    allocated_resources: Quantities = {}


class PodStatus(Part, frozen=True):
    phase: str = ""
    nominated_node_name: str = ""
    conditions: tuple[StatusCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None
    allocated_resources: Quantities = {}

    @property
    def is_finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def is_unready(self) -> bool:
        """Not where it doesn't say, as in a file that was written by hand."""
        return any(each.type == "Ready" and each.status != "True" for each in self.conditions)

    @property
    def resize_is_infeasible(self) -> bool:
        for condition in self.conditions:
            if condition.type == "PodResizePending":
                return condition.reason == "Infeasible"
        return False


class PodObject(Object, frozen=True):
    """Also a pod template."""

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class Ordinals(Part, frozen=True):
    start: int = 0


class RollingUpdate(Part, frozen=True):
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None
    partition: int | None = None


class UpdateStrategy(Part, frozen=True):
    type: str | None = None
    rolling_update: RollingUpdate | None = None
    canary: RollingUpdate | None = None
    """Of an Argo Rollout, as is the next."""
    blue_green: Part | None = None


class ControllerSpec(Part, frozen=True):
    """The fields of every kind that makes pods from a template."""

    template: PodObject | None = None
    replicas: int | None = None
    volume_claim_templates: tuple[Claim, ...] = ()
    ordinals: Ordinals = Ordinals()
    parallelism: int | None = None
    completions: int | None = None
    suspend: bool = False
    manual_selector: bool = False
    strategy: UpdateStrategy | None = None
    update_strategy: UpdateStrategy | None = None
    job_template: "Controller | None" = None
    schedule: str = ""
    time_zone: str = ""
    active_deadline_seconds: int | None = None
    scheduling: Part | None = None


class ControllerStatus(Part, frozen=True):
    succeeded: int = 0
    conditions: tuple[StatusCondition, ...] = ()
    update_revision: str = ""


class Controller(Object, frozen=True):
    spec: ControllerSpec = ControllerSpec()
    status: ControllerStatus = ControllerStatus()


class BudgetSpec(Part, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class BudgetStatus(Part, frozen=True):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0


class PodDisruptionBudget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class ScaleTarget(Part, frozen=True):
    kind: str = "Deployment"
    name: str = ""


class AutoscalerSpec(Part, frozen=True):
    scale_target_ref: ScaleTarget = ScaleTarget()
    min_replicas: int = 1
    max_replicas: int | None = None
    min_replica_count: int = 0
    max_replica_count: int = 100


class Autoscaler(Object, frozen=True):
    """A HorizontalPodAutoscaler, or KEDA's ScaledObject, whose fields end in `Count`."""

    spec: AutoscalerSpec = AutoscalerSpec()
