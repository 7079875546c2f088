"""Why a pod may not be evicted in order to move it."""

from collections.abc import Mapping

from msgspec.structs import replace

from roost.formats.kubernetes.objects import Controller, Object, PodDisruptionBudget, PodObject
from roost.formats.kubernetes.places import UNWRITTEN, Place
from roost.formats.kubernetes.selectors import read_label_selector
from roost.formats.kubernetes.updates import read_portion
from roost.model import (
    ALWAYS,
    NEVER,
    Budget,
    InputError,
    MovePolicy,
    Predicate,
    Stay,
    WorkloadInfo,
    keys,
)

_AUTOSCALER = "cluster-autoscaler.kubernetes.io"
_NO = ("", "false")


def why_stays(
    pod: PodObject, owner_kind: str, local_volumes: Mapping[str, str]
) -> tuple[Stay | None, str]:
    """`local_volumes` describes, by name, those whose data is on the node."""
    marks, controller = pod.metadata.annotations, pod.metadata.controller
    if marks.mirror or (controller is not None and controller.kind == "Node"):
        return Stay.WITH_NODE, "it is a static pod"
    if owner_kind == "DaemonSet":
        return Stay.WITH_NODE, "it runs on every node"
    if owner_kind == "Pod":
        return Stay.UNOWNED, "it has no controller to replace it"
    if marks.safe_to_evict == "false":
        return Stay.MARKED, f"it is marked `{_AUTOSCALER}/safe-to-evict: false`"
    # Karpenter also takes a duration here, which is read as a plain refusal.
    if marks.do_not_disrupt not in _NO:
        return Stay.MARKED, "it is marked `karpenter.sh/do-not-disrupt`"
    if marks.do_not_evict not in _NO:
        return Stay.MARKED, "it is marked `karpenter.sh/do-not-evict`"
    if local_volumes and marks.safe_to_evict != "true":
        spare = {name.strip() for name in marks.safe_to_evict_local_volumes.split(",")}
        for name, what in sorted(local_volumes.items(), key=lambda each: each[1] != "emptyDir"):
            if name not in spare:
                stay = Stay.SCRATCH_DATA if what == "emptyDir" else Stay.LOCAL_DATA
                return stay, f"it has local data in the {what} `{name}`"
    if marks.move == "never":
        return Stay.PINNED, "it is marked `roost/move: never`"
    return (Stay.JOB, "a job is never moved") if owner_kind in ("Job", "CronJob") else (None, "")


def staying(workload: WorkloadInfo, stay: Stay, why: str) -> WorkloadInfo:
    return replace(workload, move=MovePolicy.NEVER, stay=stay, why_stays=why)


def keeping_one_ready(workload: WorkloadInfo, *, may_overlap: bool) -> WorkloadInfo:
    """For an owner's only ready pod. `may_overlap` if a second may be started beside it."""
    if workload.why_stays:
        return workload
    if may_overlap and not workload.single_node_volumes:
        return replace(workload, move=MovePolicy.START_FIRST)
    why = "it is the only ready pod, and another can't start before it stops"
    return staying(workload, Stay.ONLY_READY, why)


def may_overlap(kind: str, controller: Object | None) -> bool:
    strategy = controller.spec.strategy if isinstance(controller, Controller) else None
    return kind == "Deployment" and not (strategy and strategy.type == "Recreate")


def read_budget(budget: PodDisruptionBudget, place: Place = UNWRITTEN) -> Budget:
    """One whose selector can't be read is taken to cover its whole namespace."""
    picks: Predicate = NEVER
    try:
        if (selector := budget.spec.selector) is not None:
            picks, _ = read_label_selector(selector, keys.LABEL, UNWRITTEN, strict=False)
    except InputError:
        picks = ALWAYS
    metadata, spec = budget.metadata, budget.spec
    written = {"minAvailable": spec.min_available, "maxUnavailable": spec.max_unavailable}
    needs, spares = (
        None if value is None else read_portion(value, field, place.at("spec"), rounds_up=True)
        for field, value in written.items()
    )
    field = "minAvailable" if spares is None else "maxUnavailable"
    text = f"PodDisruptionBudget {metadata.name}"
    text += "" if written[field] is None else f" with {field} {written[field]}"
    allowed, origin = budget.status.disruptions_allowed, place.origin(text, "spec", field)
    short = max(budget.status.desired_healthy - budget.status.current_healthy, 0)
    name, namespace = metadata.name, metadata.namespace
    return Budget(name, namespace, picks, allowed, needs, spares, origin, shortfall=short)
