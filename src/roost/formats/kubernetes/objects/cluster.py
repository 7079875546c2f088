"""Nodes, and the objects that admission consults."""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from roost.formats.kubernetes.objects.affinity import TolerationSpec
from roost.formats.kubernetes.objects.common import Object, Part, Quantities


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
