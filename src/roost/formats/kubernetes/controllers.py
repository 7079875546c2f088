"""What each kind of controller makes of its template: how many pods, with which labels."""

import zlib
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from roost.formats.kubernetes.decoding import DecodedObject
from roost.formats.kubernetes.objects import Controller, ControllerSpec, PodObject
from roost.formats.kubernetes.places import Place
from roost.model import keys
from roost.model.workload import MAX_REPLICAS

POD_NAME_LABEL = "statefulset.kubernetes.io/pod-name"
POD_INDEX_LABEL = "apps.kubernetes.io/pod-index"
# Each pod of a StatefulSet or an indexed Job has its own value for these.
ORDINAL_LABELS = (POD_NAME_LABEL, POD_INDEX_LABEL, "batch.kubernetes.io/job-completion-index")
TEMPLATE_HASH_LABEL = "pod-template-hash"
REVISION_LEFT_LABEL = "roost/revision-left"  # In place of that hash, on a pod that is being moved.
REVISION_LABEL = "controller-revision-hash"
_JOB_LABELS = ("job-name", "controller-uid")
GENERATED_KEYS = frozenset(
    keys.LABEL + label
    for label in (
        *(TEMPLATE_HASH_LABEL, REVISION_LABEL, "pod-template-generation"),
        *(*ORDINAL_LABELS, *_JOB_LABELS, *(f"batch.kubernetes.io/{key}" for key in _JOB_LABELS)),
    )
) | {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}
REPLICATED_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "ReplicationController")


class Owner(NamedTuple):
    """The object that people name when they mean some pods. A bare pod is its own."""

    namespace: str
    kind: str
    name: str


class PodTemplate(Struct, frozen=True, gc=False):
    pod: PodObject
    place: Place
    replicas: int | None
    """`None` where the object doesn't say."""
    labels: dict[str, str]
    """Those that the controller adds."""


def read_template(entry: DecodedObject, owner: Owner) -> PodTemplate:
    item, place = entry.item, entry.place
    if isinstance(item, PodObject):
        return PodTemplate(item, place, 1, {})
    assert isinstance(item, Controller)
    if entry.template_place is not None:
        assert item.spec.template is not None
        count = _checked(item.spec.replicas, "replicas", place.at("spec"))
        return PodTemplate(item.spec.template, entry.template_place, count, {})
    spec, place, suspended = item.spec, place.at("spec"), item.spec.suspend
    if owner.kind == "CronJob":
        if spec.job_template is None:
            raise place.error(f"CronJob {owner.name} has no spec.jobTemplate")
        spec, place = spec.job_template.spec, place.at("jobTemplate", "spec")
    if spec.template is None:
        raise place.error(
            f"{owner.kind} {owner.name} has no pod template; "
            "if this is a patch, give roost the output of `kustomize build`"
        )
    count = None
    if owner.kind in REPLICATED_KINDS:
        count = _checked(spec.replicas, "replicas", place)
    elif owner.kind != "DaemonSet":
        count = _pods_at_once(spec, item, place)
        if suspended or spec.suspend or _has_ended(item):
            count = 0
    return PodTemplate(spec.template, place.at("template"), count, _added_labels(item, spec, owner))


def with_injections(template: PodTemplate, applied: PodObject, pod: PodObject) -> PodTemplate:
    """With the sidecars that a webhook gave a pod of the `applied` template."""
    spec = template.pod.spec
    known = {c.name for s in (spec, applied.spec) for c in (*s.containers, *s.init_containers)}
    spec = replace(
        spec,
        containers=(*spec.containers, *(c for c in pod.spec.containers if c.name not in known)),
        init_containers=(
            *spec.init_containers,
            *(c for c in pod.spec.init_containers if c.name not in known),
        ),
    )
    return replace(template, pod=replace(template.pod, spec=spec))


def _checked(count: int | None, field: str, place: Place) -> int | None:
    if count is not None and not 0 <= count <= MAX_REPLICAS:
        raise place.error(f"{field} must be from 0 to {MAX_REPLICAS:,}, not {count}", field)
    return count


def _pods_at_once(spec: ControllerSpec, job: Controller, place: Place) -> int:
    parallelism = _checked(spec.parallelism, "parallelism", place)
    most = 1 if parallelism is None else parallelism
    if spec.completions is None:
        return most
    if spec.completions < 0:
        raise place.error("completions must be 0 or more", "completions")
    return min(most, max(spec.completions - job.status.succeeded, 0))


def _has_ended(job: Controller) -> bool:
    return any(
        condition.type in ("Complete", "Failed") and condition.status == "True"
        for condition in job.status.conditions
    )


def _added_labels(item: Controller, spec: ControllerSpec, owner: Owner) -> dict[str, str]:
    # Selectors only compare these values, so one that no other owner has does as well as the
    # real hash or UID.
    token = f"{zlib.crc32('/'.join(owner).encode()):08x}"
    if owner.kind == "Deployment":
        return {TEMPLATE_HASH_LABEL: token}
    if owner.kind == "StatefulSet":
        return {REVISION_LABEL: item.status.update_revision or f"{owner.name}-{token}"}
    if owner.kind == "DaemonSet":
        return {REVISION_LABEL: token, "pod-template-generation": "1"}
    if owner.kind in ("Job", "CronJob") and not spec.manual_selector:
        name = owner.name if owner.kind == "Job" else f"{owner.name}-{token}"
        uid = item.metadata.uid or token
        labels = dict(zip(_JOB_LABELS, (name, uid), strict=True))
        return labels | {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}
    return {}
