"""The API's objects, cut down to the fields that placement reads.

Any other field is skipped while decoding, which is what makes a large dump cheap. The fields
that the API requires have empty defaults here, so that the readers can word the complaint.
"""

from roost.formats.kubernetes.objects.affinity import (
    Affinity as Affinity,
    NodeAffinity as NodeAffinity,
    PodAffinity as PodAffinity,
    PodAffinityTerm as PodAffinityTerm,
    SpreadConstraint as SpreadConstraint,
    TolerationSpec as TolerationSpec,
)
from roost.formats.kubernetes.objects.cluster import (
    DeviceClass as DeviceClass,
    LimitRange as LimitRange,
    NodeObject as NodeObject,
    NodePoolObject as NodePoolObject,
    PriorityClass as PriorityClass,
    ResourceQuota as ResourceQuota,
    ResourceSlice as ResourceSlice,
    RuntimeClass as RuntimeClass,
    ScopeTest as ScopeTest,
    TaintSpec as TaintSpec,
)
from roost.formats.kubernetes.objects.common import (
    LabelSelector as LabelSelector,
    NodeSelector as NodeSelector,
    NodeSelectorTerm as NodeSelectorTerm,
    Object as Object,
    OwnerReference as OwnerReference,
    Quantities as Quantities,
    Quantity as Quantity,
    Requirement as Requirement,
    Resources as Resources,
    StatusCondition as StatusCondition,
)
from roost.formats.kubernetes.objects.pods import (
    Autoscaler as Autoscaler,
    Container as Container,
    ContainerPort as ContainerPort,
    ContainerStatus as ContainerStatus,
    Controller as Controller,
    ControllerSpec as ControllerSpec,
    PodDisruptionBudget as PodDisruptionBudget,
    PodObject as PodObject,
    PodSpec as PodSpec,
    RollingUpdate as RollingUpdate,
    UpdateStrategy as UpdateStrategy,
)
from roost.formats.kubernetes.objects.storage import (
    Claim as Claim,
    CsiNode as CsiNode,
    Disks as Disks,
    DriverObject as DriverObject,
    StorageClass as StorageClass,
    Volume as Volume,
)
