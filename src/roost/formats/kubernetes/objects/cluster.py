"""Nodes, and the objects that admission consults."""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from roost.formats.kubernetes.objects.affinity import TolerationSpec
from roost.formats.kubernetes.objects.common import Object, Part, Quantities, Requirement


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
    declared_features: tuple[str, ...] = ()


class NodeObject(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class PriorityClass(Object, frozen=True):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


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


class ScopeTest(Part, frozen=True):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Part, frozen=True):
    match_expressions: tuple[ScopeTest, ...] = ()


class QuotaSpec(Part, frozen=True):
    hard: Quantities = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class ResourceQuota(Object, frozen=True):
    spec: QuotaSpec = QuotaSpec()


class DeviceClassSpec(Part, frozen=True):
    selectors: tuple[Part, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    spec: DeviceClassSpec = DeviceClassSpec()


class DevicePool(Part, frozen=True):
    name: str = ""
    generation: int = 0


class SliceSpec(Part, frozen=True):
    driver: str = ""
    node_name: str = ""
    pool: DevicePool = DevicePool()
    devices: tuple[Part, ...] = ()


class ResourceSlice(Object, frozen=True):
    spec: SliceSpec = SliceSpec()


class _ClaimSpec(Part, frozen=True):
    requirements: tuple[Requirement, ...] = ()
    taints: tuple[TaintSpec, ...] = ()


class _ClaimTemplate(Object, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()


class _PoolSpec(Part, frozen=True):
    template: _ClaimTemplate = _ClaimTemplate()
    limits: Quantities = {}


class NodePoolObject(Object, frozen=True):
    spec: _PoolSpec = _PoolSpec()
