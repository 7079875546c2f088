"""What a pod may need from a scheduler that roost doesn't do."""

from collections.abc import Iterator
from typing import NamedTuple

from roost.formats.documents import Path
from roost.formats.kubernetes.objects import PodObject

GROUP_LABEL, GROUP_SIZE_LABEL = "roost/group", "roost/group-size"
_ONLY_OWN_GROUPS = (
    f"roost knows only groups made with the labels {GROUP_LABEL} and {GROUP_SIZE_LABEL}"
)
_FOREIGN_GROUPS = {
    "scheduling.x-k8s.io/pod-group": "Coscheduling",
    "pod-group.scheduling.sigs.k8s.io": "Coscheduling",
    "pod-group.scheduling.sigs.k8s.io/name": "Coscheduling",
    "kueue.x-k8s.io/pod-group-name": "Kueue",
}
# kube-scheduler keeps two pods that name the same one of these disks off one node.
_EXCLUSIVE_DISKS = {
    "gce_persistent_disk": "gcePersistentDisk",
    "aws_elastic_block_store": "awsElasticBlockStore",
    "rbd": "rbd",
    "iscsi": "iscsi",
}


class Gap(NamedTuple):
    text: str
    why: str
    assumed: str
    """What a plan takes for granted in its place."""
    path: Path
    """From the pod's spec."""


def unsupported(pod: PodObject) -> str | None:
    """Why roost's scheduler must leave the pod alone, as a sentence with no full stop."""
    for gap in gaps(pod):
        return f"the pod has {gap.text}, and {gap.why}"
    return None


def gaps(pod: PodObject) -> Iterator[Gap]:
    spec = pod.spec
    if spec.resource_claims:
        why, assumed = "roost doesn't allocate devices", "any node is taken to have them"
        yield Gap("resourceClaims", why, assumed, ("resourceClaims",))
    if spec.workload_ref is not None or spec.scheduling_group is not None:
        key = "schedulingGroup" if spec.workload_ref is None else "workloadRef"
        yield Gap(key, _ONLY_OWN_GROUPS, "each pod is placed by itself", (key,))
    labels, marks = pod.metadata.labels, pod.metadata.annotations
    is_volcanos = marks.kube_batch_group or marks.volcano_group
    if (is_volcanos or not _FOREIGN_GROUPS.keys().isdisjoint(labels)) and GROUP_LABEL not in labels:
        owners = [*(name for label, name in _FOREIGN_GROUPS.items() if label in labels), "Volcano"]
        yield Gap(
            f"a pod group of {owners[0]}", _ONLY_OWN_GROUPS, "each pod is placed by itself", ()
        )
    for index, volume in enumerate(spec.volumes):
        for attribute, key in _EXCLUSIVE_DISKS.items():
            if getattr(volume, attribute) is not None:
                why = "roost doesn't check who else uses a disk that is not behind a claim"
                path = ("volumes", index, key)
                yield Gap(f"the {key} volume {volume.name}", why, "it is taken to be free", path)
