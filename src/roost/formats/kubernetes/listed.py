"""All that could be listed of a live cluster, cut down to what placement reads."""

from collections.abc import Iterable, Iterator

from msgspec import Raw, Struct
from msgspec.structs import replace

from roost.formats.kubernetes.decoding import DecodedObject, decode_object
from roost.formats.kubernetes.objects import Controller, Object, PodObject, StatusCondition
from roost.formats.kubernetes.places import UNWRITTEN
from roost.model import Origin, RuleReason
from roost.model.findings import NOT_CHECKED

REQUIRED_KINDS = ("Node", "Pod")
_STORAGE_KINDS = ("PersistentVolumeClaim", "PersistentVolume", "StorageClass")
_CONDITIONS_READ = ("PodResizePending", "Complete", "Failed")
_COUNTED = "each is taken to want only the pods that it has"
_NO_DEVICES = "only the devices that nodes report as allocatable count"
_WITHOUT = {
    "Deployment": _COUNTED,
    "StatefulSet": _COUNTED,
    "ReplicationController": _COUNTED,
    "Job": _COUNTED,
    "DaemonSet": "each is taken to want only the nodes that it is on",
    "ReplicaSet": "a pod's Deployment is guessed from its name",
    "CronJob": "they are known only by their running jobs",
    "Namespace": "namespaces are taken to have no labels",
    "PersistentVolumeClaim": "any node is taken to reach a pod's storage",
    "PersistentVolume": "any node is taken to reach a claim's volume",
    "StorageClass": "where new volumes can be made is unknown",
    "CSINode": "nodes' limits on attached volumes are unknown",
    "PriorityClass": "the priority of pods not yet made is unknown",
    "RuntimeClass": "the nodes and overhead that a class gives new pods are unknown",
    "LimitRange": "the default requests of pods not yet made are unknown",
    "ResourceQuota": "no quota is applied",
    "PodDisruptionBudget": "no disruption budget is looked at",
    "HorizontalPodAutoscaler": "no workload is taken to be autoscaled",
    "CSIDriver": "a node is not required to have a volume's driver",
    "DeviceClass": _NO_DEVICES,
    "ResourceSlice": _NO_DEVICES,
    "NodePool": "which nodes Karpenter may add, and how many, is guessed",
}
_IN_EVERY_SNAPSHOT = tuple(_WITHOUT)[: tuple(_WITHOUT).index("ResourceQuota")]


class Coverage(Struct, kw_only=True):
    """What a listing, or a snapshot of one, says about itself."""

    namespace: str = ""
    """The context's."""
    unlisted: list[str] = []
    """The kinds that the API server would not list."""

    asked: tuple[str, ...] = _IN_EVERY_SNAPSHOT
    """The kinds that it was asked for."""

    @property
    def kinds(self) -> set[str]:
        return set(self.asked).difference(self.unlisted)

    @property
    def has_all_storage(self) -> bool:
        return not any(kind in self.unlisted for kind in _STORAGE_KINDS)

    def warnings(self) -> list[RuleReason]:
        kinds_by_loss: dict[str, list[str]] = {}
        for kind in self.unlisted:
            loss = _WITHOUT.get(kind, "what they say is unknown")
            kinds_by_loss.setdefault(loss, []).append(kind)
        advice = "; allow `list` on them"
        return [
            RuleReason(
                Origin(", ".join(kinds)),
                f"the cluster would not list these, so {loss}{advice}",
                code=NOT_CHECKED,
                workload="",
            )
            for loss, kinds in kinds_by_loss.items()
        ]

    def gaps(self) -> list[RuleReason]:
        why = "the snapshot is from before roost read these; take a new one to have them checked"
        missing = Origin("quotas, disruption budgets and autoscalers")
        return [] if "ResourceQuota" in self.asked else [RuleReason(missing, why)]


class Listed(Coverage, kw_only=True):
    objects: dict[str, list[Object]]
    """By kind."""

    def entries(self) -> Iterator[DecodedObject]:
        for kind, items in self.objects.items():
            for item in items:
                yield DecodedObject(kind, item, UNWRITTEN, b"")


def decode_listed(raw: Raw, kind: str) -> Object:
    item = decode_object(raw, kind)
    item = replace(item, metadata=replace(item.metadata, resource_version=""))
    if isinstance(item, PodObject):
        volumes = tuple([each for each in item.spec.volumes if each.bears_on_placement])
        status = replace(item.status, conditions=_read_of(item.status.conditions))
        return replace(item, spec=replace(item.spec, volumes=volumes), status=status)
    if not isinstance(item, Controller):
        return item
    if kind in ("ReplicaSet", "Job") and item.metadata.controller:
        return Controller(metadata=item.metadata)  # It only links pods to their Deployment.
    return replace(item, status=replace(item.status, conditions=_read_of(item.status.conditions)))


def _read_of(conditions: Iterable[StatusCondition]) -> tuple[StatusCondition, ...]:
    """A message may quote anything, such as a command."""
    return tuple(
        [
            replace(each, message="")
            for each in conditions
            if each.type in _CONDITIONS_READ or (each.type == "Ready" and each.status != "True")
        ]
    )
