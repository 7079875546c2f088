"""The pods of a dump, gathered into groups that are alike and have one owner."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from roost.formats.kubernetes.controllers import TEMPLATE_HASH_LABEL, Owner
from roost.formats.kubernetes.decoding import DecodedObject
from roost.formats.kubernetes.objects import NodeSelector, PodObject, PodSpec
from roost.formats.kubernetes.places import Place

_encode = msgspec.json.Encoder().encode


class PodGroup(Struct):
    pod: PodObject
    """The first of them, without what ties it to its node."""
    place: Place
    terminating: bool
    running: dict[str, int] = {}
    pending: int = 0
    unready: int = 0
    """Of those that have a node."""
    pins: set[str] = set()
    """The nodes that a DaemonSet's pending pods are meant for."""
    newest: str = ""

    @property
    def size(self) -> int:
        return sum(self.running.values()) + self.pending


class LivePods:
    """Keeps one pod of each group and those that are Pending, and of the rest only the names."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str, str, bytes], PodGroup] = {}
        self.groups_by_pod: dict[tuple[str, str], PodGroup] = {}
        """By namespace and name, as is `pending`."""
        self.pending: dict[tuple[str, str], tuple[PodObject, Place]] = {}

    def add(self, pod: PodObject, namespace: str, place: Place) -> None:
        metadata, spec, status = pod.metadata, pod.spec, pod.status
        node, terminating = spec.node_name, metadata.deletion_timestamp is not None
        # Dumps may overlap, as `get pods` and `get all` do.
        if (
            status.is_finished
            or (terminating and not node)
            or (namespace, metadata.name) in self.groups_by_pod
        ):
            return
        if not node or status.phase == "Pending":
            self.pending[namespace, metadata.name] = pod, place
        kind, name, pin = "Pod", metadata.name, ""
        controller = metadata.controller
        if controller is not None and controller.kind != "Node":
            kind, name = controller.kind, controller.name
            if kind == "DaemonSet":
                spec, pin = without_pin(spec)
        likeness = likeness_of(pod, spec, kind)
        group = self._groups.get((namespace, kind, name, likeness))
        if group is None:
            # A static pod belongs to its node, and can run nowhere else.
            if controller is None or controller.kind != "Node":
                pod = replace(pod, spec=replace(spec, node_name=""))
            group = self._groups[namespace, kind, name, likeness] = PodGroup(
                pod, place, terminating
            )
        if metadata.name:
            self.groups_by_pod[namespace, metadata.name] = group
        if node:
            group.running[node] = group.running.get(node, 0) + 1
            if status.conditions:
                group.unready += status.is_unready
        else:
            group.pending += 1
            if pin:
                group.pins.add(pin)
        group.newest = max(group.newest, metadata.creation_timestamp or "")

    def by_owner(self, controllers: Mapping[Owner, DecodedObject]) -> dict[Owner, list[PodGroup]]:
        """The groups under their outermost owners, each owner's newest first."""
        owners: dict[Owner, list[PodGroup]] = {}
        for (namespace, kind, name, _), group in self._groups.items():
            owner = outermost(Owner(namespace, kind, name), group.pod, controllers)
            owners.setdefault(owner, []).append(group)
        for groups in owners.values():
            groups.sort(key=lambda group: group.newest, reverse=True)
        return owners


def likeness_of(pod: PodObject, spec: PodSpec, owner_kind: str) -> bytes:
    """Equal for the pods of one owner that placement can't tell apart. `spec` replaces its own."""
    metadata, status = pod.metadata, pod.status
    volumes = [volume for volume in spec.volumes if volume.bears_on_placement]
    one_of_a_kind = owner_kind == "StatefulSet" or any(volume.ephemeral for volume in volumes)
    return _encode(
        (
            metadata.labels,
            metadata.annotations.on_eviction,
            metadata.deletion_timestamp is not None,
            replace(spec, node_name="", volumes=tuple(volumes)),
            status.container_statuses,
            status.init_container_statuses,
            (status.resources, status.allocated_resources) if spec.resources else None,
            metadata.annotations.kube_batch_group or metadata.annotations.volcano_group,
            status.resize_is_infeasible,
            status.nominated_node_name,
            metadata.name if one_of_a_kind else "",
        )
    )


def outermost(owner: Owner, pod: PodObject, controllers: Mapping[Owner, DecodedObject]) -> Owner:
    if owner.kind not in ("ReplicaSet", "Job"):
        return owner
    if owner in controllers:
        above = controllers[owner].item.metadata.controller
        return Owner(owner.namespace, above.kind, above.name) if above else owner
    # A Deployment names each ReplicaSet after itself and the template's hash.
    suffix = "-" + pod.metadata.labels.get(TEMPLATE_HASH_LABEL, "")
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return Owner(owner.namespace, "Deployment", owner.name.removesuffix(suffix))
    return owner


def without_pin(spec: PodSpec) -> tuple[PodSpec, str]:
    """A DaemonSet's controller ties each pod to a node with `matchFields`."""
    affinity = spec.affinity
    if affinity is None or affinity.node_affinity is None or not affinity.node_affinity.required:
        return spec, ""
    terms = affinity.node_affinity.required.node_selector_terms
    pins = [name for term in terms for field in term.match_fields for name in field.values]
    if not pins:
        return spec, ""
    rest = tuple([replace(term, match_fields=()) for term in terms])
    required = NodeSelector(rest) if all(term.match_expressions for term in rest) else None
    node_affinity = replace(affinity.node_affinity, required=required)
    return replace(spec, affinity=replace(affinity, node_affinity=node_affinity)), pins[0]
