"""What objects of every kind share: metadata, selectors and amounts."""

from typing import TypeAlias

from msgspec import Struct, field

Quantity: TypeAlias = str | int | float
Quantities: TypeAlias = dict[str, Quantity]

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
    drain: str = field(default="", name="roost/drain")
    selected_node: str = field(default="", name="volume.kubernetes.io/selected-node")
    bind_completed: str = field(default="", name="pv.kubernetes.io/bind-completed")
    storage_class: str | None = field(default=None, name="volume.beta.kubernetes.io/storage-class")
    is_default_class: str = field(default="", name="storageclass.kubernetes.io/is-default-class")
    kube_batch_group: str = field(default="", name="scheduling.k8s.io/group-name")
    volcano_group: str = field(default="", name="scheduling.volcano.sh/group-name")
    mirror: str = field(default="", name="kubernetes.io/config.mirror")
    safe_to_evict: str = field(default="", name=_SAFE_TO_EVICT)
    safe_to_evict_local_volumes: str = field(default="", name=f"{_SAFE_TO_EVICT}-local-volumes")
    do_not_disrupt: str = field(default="", name="karpenter.sh/do-not-disrupt")
    no_scale_down: str = field(
        default="", name="cluster-autoscaler.kubernetes.io/scale-down-disabled"
    )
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


class Resources(Part, frozen=True):
    requests: Quantities = {}
    limits: Quantities = {}


class Named(Part, frozen=True):
    name: str = ""
    namespace: str = ""


class StatusCondition(Part, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
