"""Why a pod may not be evicted in order to move it."""

from collections.abc import Mapping

from roost.formats.kubernetes.objects import PodDisruptionBudget, PodObject
from roost.formats.kubernetes.places import UNWRITTEN
from roost.formats.kubernetes.selectors import read_label_selector
from roost.model import ALWAYS, NEVER, Budget, InputError, Predicate, keys

_AUTOSCALER = "cluster-autoscaler.kubernetes.io"
_NO = ("", "false")


def why_stays(pod: PodObject, owner_kind: str, local_volumes: Mapping[str, str]) -> str:
    """Or "" if it may go. `local_volumes` describes, by name, those whose data is on the node."""
    marks, controller = pod.metadata.annotations, pod.metadata.controller
    if marks.mirror or (controller is not None and controller.kind == "Node"):
        return "it is a static pod"
    if owner_kind == "DaemonSet":
        return "it runs on every node"
    if owner_kind in ("Job", "CronJob"):
        return "a job is never moved"
    if owner_kind == "Pod":
        return "it has no controller to replace it"
    if marks.move == "never":
        return "it is marked `roost/move: never`"
    if marks.safe_to_evict == "false":
        return f"it is marked `{_AUTOSCALER}/safe-to-evict: false`"
    # Karpenter also takes a duration here, which is read as a plain refusal.
    if marks.do_not_disrupt not in _NO:
        return "it is marked `karpenter.sh/do-not-disrupt`"
    if marks.do_not_evict not in _NO:
        return "it is marked `karpenter.sh/do-not-evict`"
    if local_volumes and marks.safe_to_evict != "true":
        spare = {name.strip() for name in marks.safe_to_evict_local_volumes.split(",")}
        for name, what in local_volumes.items():
            if name not in spare:
                return f"it has local data in the {what} `{name}`"
    return ""


def read_budget(budget: PodDisruptionBudget) -> Budget:
    """One whose selector can't be read is taken to cover its whole namespace."""
    picks: Predicate = NEVER
    try:
        if (selector := budget.spec.selector) is not None:
            picks, _ = read_label_selector(selector, keys.LABEL, UNWRITTEN, strict=False)
    except InputError:
        picks = ALWAYS
    metadata = budget.metadata
    return Budget(metadata.name, metadata.namespace, picks, budget.status.disruptions_allowed)
