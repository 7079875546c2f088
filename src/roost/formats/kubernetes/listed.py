"""All that could be listed of a live cluster, cut down to what placement reads."""

from collections.abc import Iterable, Iterator

from msgspec import Raw, Struct
from msgspec.structs import replace

from roost.formats.kubernetes.decoding import DecodedObject, decode_object
from roost.formats.kubernetes.objects import Controller, Object, PodObject, StatusCondition
from roost.formats.kubernetes.places import UNWRITTEN
from roost.model import Origin, RuleReason

REQUIRED_KINDS = ("Node", "Pod")
_STORAGE_KINDS = ("PersistentVolumeClaim", "PersistentVolume", "StorageClass")
_CONDITIONS_READ = ("PodResizePending", "Complete", "Failed")
_COUNTED = "each is taken to want only the pods that it has"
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
}


class Coverage(Struct, kw_only=True):
    """What a listing, or a snapshot of one, says about itself."""

    namespace: str = ""
    """The context's."""
    unlisted: list[str] = []
    """The kinds that the API server would not list."""

    @property
    def has_all_storage(self) -> bool:
        return not any(kind in self.unlisted for kind in _STORAGE_KINDS)

    def warnings(self) -> list[RuleReason]:
        kinds_by_loss: dict[str, list[str]] = {}
        for kind in self.unlisted:
            loss = _WITHOUT.get(kind, "what they say is unknown")
            kinds_by_loss.setdefault(loss, []).append(kind)
        return [
            RuleReason(Origin(", ".join(kinds)), f"the cluster would not list these, so {loss}")
            for loss, kinds in kinds_by_loss.items()
        ]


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
    return tuple([replace(c, message="") for c in conditions if c.type in _CONDITIONS_READ])
