"""Finds the pod that a user means, among those of a cluster."""

from collections.abc import Iterable

from msgspec import Struct

from roost.formats.kubernetes.families import Family
from roost.formats.kubernetes.live_pods import LivePods
from roost.formats.kubernetes.pods import Identity, PodReader
from roost.model import RuleReason, WorkloadInfo

_KIND_WORDS = ("pod", "pods", "po")


class FoundPod(Struct, frozen=True, kw_only=True):
    name: str
    """`namespace/name`."""
    owner: str
    """The name of the workload that it is a replica of."""
    is_bare: bool
    """Whether it is that whole workload."""
    is_spelled_out: bool
    """Whether the user wrote `pod/`."""
    node: str = ""
    """Where it is bound, if it is Pending all the same."""
    waiting: WorkloadInfo | None = None
    """The pod on its own, if it waits for a node. Its owner's other pods may differ from it."""
    scheduler: str = ""
    warnings: list[RuleReason] = []


class PodIndex:
    """`home` is the namespace of a name that has none."""

    def __init__(
        self, pods: LivePods, families: Iterable[Family], reader: PodReader, home: str
    ) -> None:
        self.home = home
        self._pods, self._families, self._reader = pods, families, reader

    def find(self, word: str) -> FoundPod | None:
        """Takes NAME, pod/NAME, NAMESPACE/NAME or NAMESPACE/pod/NAME."""
        *before, name = word.split("/")
        is_spelled_out = bool(before) and before[-1].lower() in _KIND_WORDS
        namespace = "/".join(before[:-1] if is_spelled_out else before) or self.home
        group = self._pods.groups_by_pod.get((namespace, name))
        if group is None or group.terminating:
            return None
        family = next(f for f in self._families if any(each is group for each in f.groups))
        full_name, is_bare = f"{namespace}/{name}", family.owner.kind == "Pod"
        pod, place = self._pods.pending.get((namespace, name), (group.pod, None))
        warnings: list[RuleReason] = []
        waiting = None
        if place is not None and not pod.spec.node_name:
            is_taken = any(each.name == full_name for each in self._families)
            own_name = f"{namespace}/pod/{name}" if is_taken else full_name
            identity = Identity(family.name if is_bare else own_name, "Pod", namespace, True, None)
            waiting = self._reader.read(pod, identity, warnings, place, admitted=True, replicas=1)
        return FoundPod(
            name=full_name,
            owner=family.name,
            is_bare=is_bare,
            is_spelled_out=is_spelled_out,
            node=pod.spec.node_name if place is not None else "",
            waiting=waiting,
            scheduler=pod.spec.scheduler_name or "default-scheduler",
            warnings=warnings,
        )

    def namesakes(self, word: str) -> list[str]:
        """The full names of the pods, in any namespace, that the word ends with the name of."""
        wanted = word.rpartition("/")[2]
        return [
            f"{namespace}/{name}"
            for (namespace, name), group in self._pods.groups_by_pod.items()
            if name == wanted and not group.terminating
        ]
