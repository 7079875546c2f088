"""The API's objects, cut down to the fields that placement reads.

Any other field is skipped while decoding, which is what makes a large dump cheap. The fields
that the API requires have empty defaults here, so that the readers can word the complaint.
"""

from typing import TypeAlias

from msgspec import Struct, field

Quantity: TypeAlias = str | int | float
Quantities: TypeAlias = dict[str, Quantity]

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


class Part(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """Decoded JSON holds no cycles, so the garbage collector need not track it."""


class OwnerReference(Part, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool = False


class Annotations(Part, frozen=True):
    move: str = field(default="", name="roost/move")
    move_to: str = field(default="", name="roost/move-to")
    selected_node: str = field(default="", name="volume.kubernetes.io/selected-node")
    bind_completed: str = field(default="", name="pv.kubernetes.io/bind-completed")
    storage_class: str | None = field(default=None, name="volume.beta.kubernetes.io/storage-class")
    is_default_class: str = field(default="", name="storageclass.kubernetes.io/is-default-class")
    mirror: str = field(default="", name="kubernetes.io/config.mirror")
    safe_to_evict: str = field(default="", name=_SAFE_TO_EVICT)
    safe_to_evict_local_volumes: str = field(default="", name=f"{_SAFE_TO_EVICT}-local-volumes")
    do_not_disrupt: str = field(default="", name="karpenter.sh/do-not-disrupt")
    do_not_evict: str = field(default="", name="karpenter.sh/do-not-evict")

    @property
    def on_eviction(self) -> tuple[object, ...]:
        safe = self.safe_to_evict, self.safe_to_evict_local_volumes
        return self.move, bool(self.mirror), self.do_not_disrupt, self.do_not_evict, *safe


class Metadata(Part, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: Annotations = Annotations()
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Object(Part, frozen=True):
    """Also all that is read of a Namespace."""

    api_version: str = ""
    kind: str = ""
    metadata: Metadata = Metadata()


class Requirement(Part, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Part, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class NodeSelectorTerm(Part, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Part, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class PreferredNodeTerm(Part, frozen=True):
    weight: int = 0
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Part, frozen=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name=_PREFERRED)


class PodAffinityTerm(Part, frozen=True):
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    topology_key: str = ""
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPodTerm(Part, frozen=True):
    weight: int = 0
    pod_affinity_term: PodAffinityTerm = PodAffinityTerm()


class PodAffinity(Part, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPodTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(Part, frozen=True):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Part, frozen=True):
    max_skew: int = 0
    topology_key: str = ""
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class TolerationSpec(Part, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class Resources(Part, frozen=True):
    requests: Quantities = {}
    limits: Quantities = {}


class ContainerPort(Part, frozen=True):
    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = field(default="", name="hostIP")


class Container(Part, frozen=True):
    name: str = ""
    resources: Resources = Resources()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""


class ClaimSpec(Part, frozen=True):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    resources: Resources = Resources()
    selector: LabelSelector | None = None


class Phase(Part, frozen=True):
    phase: str = ""


class Claim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: Phase = Phase()


class ClaimSource(Part, frozen=True):
    claim_name: str = ""


class EphemeralSource(Part, frozen=True):
    volume_claim_template: Claim = Claim()


class EmptyDir(Part, frozen=True):
    medium: str = ""


class Disks(Part, frozen=True):
    """The sources that pods and persistent volumes have in common. Only their presence is read."""

    host_path: Part | None = None
    aws_elastic_block_store: Part | None = None
    gce_persistent_disk: Part | None = None
    azure_disk: Part | None = None
    azure_file: Part | None = None
    cinder: Part | None = None
    vsphere_volume: Part | None = None
    portworx_volume: Part | None = None
    rbd: Part | None = None
    iscsi: Part | None = None


class PodVolume(Disks, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    empty_dir: EmptyDir | None = None

    @property
    def bears_on_placement(self) -> bool:
        return self != PodVolume(name=self.name)


class Named(Part, frozen=True):
    name: str = ""
    namespace: str = ""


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


class Condition(Part, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class ContainerStatus(Part, frozen=True):
    name: str = ""
    resources: Resources | None = None
    allocated_resources: Quantities = {}


class PodStatus(Part, frozen=True):
    phase: str = ""
    nominated_node_name: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()

    @property
    def is_finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def resize_is_infeasible(self) -> bool:
        for condition in self.conditions:
            if condition.type == "PodResizePending":
                return condition.reason == "Infeasible"
        return False


class Pod(Object, frozen=True):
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


class ControllerSpec(Part, frozen=True):
    """The fields of every kind that makes pods from a template."""

    template: Pod | None = None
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


class ControllerStatus(Part, frozen=True):
    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()
    update_revision: str = ""


class Controller(Object, frozen=True):
    spec: ControllerSpec = ControllerSpec()
    status: ControllerStatus = ControllerStatus()


class TaintSpec(Part, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Part, frozen=True):
    unschedulable: bool = False
    taints: tuple[TaintSpec, ...] = ()


class NodeStatus(Part, frozen=True):
    allocatable: Quantities | None = None
    capacity: Quantities = {}


class NodeObject(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class VolumeAffinity(Part, frozen=True):
    required: NodeSelector | None = None


class CsiSource(Part, frozen=True):
    driver: str = ""


class VolumeSpec(Disks, frozen=True):
    csi: CsiSource | None = None
    local: Part | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    storage_class_name: str = ""
    capacity: Quantities = {}
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    claim_ref: Named | None = None


class Volume(Object, frozen=True):
    spec: VolumeSpec = VolumeSpec()
    status: Phase = Phase()


class VolumeCount(Part, frozen=True):
    count: int | None = None


class CsiDriver(Part, frozen=True):
    name: str = ""
    allocatable: VolumeCount | None = None


class CsiNodeSpec(Part, frozen=True):
    drivers: tuple[CsiDriver, ...] | None = None


class CsiNode(Object, frozen=True):
    """A CSINode, which has the name of its node."""

    spec: CsiNodeSpec = CsiNodeSpec()


class TopologyTerm(Part, frozen=True):
    match_label_expressions: tuple[Requirement, ...] = ()


class StorageClass(Object, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class PriorityClass(Object, frozen=True):
    value: int = 0
    global_default: bool = False


class Overhead(Part, frozen=True):
    pod_fixed: Quantities = {}


class RuntimeScheduling(Part, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[TolerationSpec, ...] = ()


class RuntimeClass(Object, frozen=True):
    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()


class Limit(Part, frozen=True):
    type: str = ""
    max: Quantities = {}
    min: Quantities = {}
    default: Quantities = {}
    default_request: Quantities = {}


class LimitRangeSpec(Part, frozen=True):
    limits: tuple[Limit, ...] = ()


class LimitRange(Object, frozen=True):
    spec: LimitRangeSpec = LimitRangeSpec()


class BudgetSpec(Part, frozen=True):
    selector: LabelSelector | None = None


class BudgetStatus(Part, frozen=True):
    disruptions_allowed: int = 0


class Budget(Object, frozen=True):
    """A PodDisruptionBudget."""

    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()
