"""The API's objects, cut down to the fields that placement reads.

Any other field is skipped while decoding, which is what makes a large dump cheap. The fields
that the API requires have empty defaults here, so that the readers can word the complaint.
"""

from roost.formats.kubernetes.objects.affinity import (
    Affinity,
    NodeAffinity,
    PodAffinity,
    PodAffinityTerm,
    SpreadConstraint,
    TolerationSpec,
)
from roost.formats.kubernetes.objects.cluster import (
    LimitRange,
    NodeObject,
    PriorityClass,
    RuntimeClass,
    TaintSpec,
)
from roost.formats.kubernetes.objects.common import (
    Condition,
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    Object,
    OwnerReference,
    Quantities,
    Quantity,
    Requirement,
    Resources,
)
from roost.formats.kubernetes.objects.pods import (
    Budget,
    Container,
    ContainerPort,
    ContainerStatus,
    Controller,
    ControllerSpec,
    Pod,
    PodSpec,
    RollingUpdate,
    UpdateStrategy,
)
from roost.formats.kubernetes.objects.storage import Claim, CsiNode, Disks, StorageClass, Volume

__all__ = [
    "Affinity",
    "Budget",
    "Claim",
    "Condition",
    "Container",
    "ContainerPort",
    "ContainerStatus",
    "Controller",
    "ControllerSpec",
    "CsiNode",
    "Disks",
    "LabelSelector",
    "LimitRange",
    "NodeAffinity",
    "NodeObject",
    "NodeSelector",
    "NodeSelectorTerm",
    "Object",
    "OwnerReference",
    "Pod",
    "PodAffinity",
    "PodAffinityTerm",
    "PodSpec",
    "PriorityClass",
    "Quantities",
    "Quantity",
    "Requirement",
    "Resources",
    "RollingUpdate",
    "RuntimeClass",
    "SpreadConstraint",
    "StorageClass",
    "TaintSpec",
    "TolerationSpec",
    "UpdateStrategy",
    "Volume",
]
