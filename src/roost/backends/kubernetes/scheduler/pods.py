"""Every pod of the cluster, as the watch last showed it and as this scheduler has since decided."""

import time
from collections.abc import Hashable, Sequence
from datetime import datetime

from msgspec import Struct

from roost.backends.kubernetes.scheduler.assignments import Assignment, Assignments, Cohort, Role
from roost.backends.kubernetes.scheduler.changes import ChangeLog
from roost.clients.kube import object_path
from roost.formats.kubernetes.objects import OwnerReference, PodObject, StatusCondition

DESTINATION_HELD = "roost/DestinationHeld"
_STUCK_AFTER = 60  # Seconds past its grace period, after which a pod is not counted on to go.


class Attempts(Struct):
    """How a pending pod has fared."""

    arrived: float
    count: int = 0
    last: float | None = None
    """When it last failed. None if it should be tried at once."""
    epoch: tuple[int, int] = (0, 0)
    """That of the news at the start of that attempt."""
    refused_on: str = ""
    """The node of its last binding or trial, if the API server would not take that."""


class KnownPod(Struct, eq=False, weakref=True):
    uid: str
    namespace: str
    name: str
    cohort: Cohort
    controller: OwnerReference | None
    created: str
    version: str = ""
    node: str = ""
    is_assumed: bool = False
    """Whether `node` is that of a binding which the watch has yet to show."""
    is_in_doubt: bool = False
    """Whether that binding may or may not land. Its room is held, but nothing relies on it."""
    nominated: str = ""
    insists: bool = False
    """Whether it waits for its nominated node even though another would take it."""
    gone_by: float | None = None
    """For one that is terminating, the time by the wall clock."""
    spared_until: float = 0
    pod: PodObject | None = None
    """Kept only while it is ours to place or to move."""
    attempts: Attempts | None = None

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def path(self) -> str:
        return object_path("Pod", self.namespace, self.name)

    @property
    def priority(self) -> int:
        return self.cohort.pod.spec.priority or 0

    @property
    def hold(self) -> Hashable:
        """The key of the room that is held for it."""
        return self.uid, Role.NOMINEE

    @property
    def is_leaving(self) -> bool:
        return self.gone_by is not None and time.time() < self.gone_by + _STUCK_AFTER

    def condition(self, kind: str) -> StatusCondition | None:
        conditions = self.pod.status.conditions if self.pod else ()
        return next((each for each in conditions if each.type == kind), None)


class PodCache:
    def __init__(self, scheduler_name: str, assignments: Assignments, changes: ChangeLog) -> None:
        self._name, self._assignments, self._changes = scheduler_name, assignments, changes
        self.by_uid: dict[str, KnownPod] = {}
        self.on_node: dict[str, dict[KnownPod, None]] = {}
        self.pending: dict[KnownPod, None] = {}
        """Those that this scheduler is to place."""
        self.nominees: dict[KnownPod, None] = {}
        self.in_doubt: dict[KnownPod, None] = {}
        self._held: dict[KnownPod, str] = {}
        self.terminating: dict[KnownPod, None] = {}
        self.movers: dict[KnownPod, None] = {}
        """Those that ask for a destination to be held, or still show an answer."""

    def leaving(self) -> list[str]:
        """The UIDs of those that are counted on to go."""
        return [pod.uid for pod in self.terminating if pod.is_leaving]

    def replace(self, items: Sequence[PodObject]) -> None:
        listed = {pod.metadata.uid for pod in items}
        for known in [each for uid, each in self.by_uid.items() if uid not in listed]:
            self.forget(known)
        for pod in items:
            self.put(pod)

    def put(self, pod: PodObject) -> None:
        metadata, known = pod.metadata, self.by_uid.get(pod.metadata.uid)
        if pod.status.is_finished or (metadata.deletion_timestamp and not pod.spec.node_name):
            return self.delete(pod)
        if known is not None and known.node and not known.is_assumed and not pod.spec.node_name:
            return None  # A pod is never unbound, so this is older than what is known.
        cohort = self._assignments.cohort_of(pod)
        is_new, before = known is None, Assignment(known.cohort, known.node) if known else None
        if known is None:
            names = metadata.uid, metadata.namespace, metadata.name
            created = metadata.creation_timestamp or ""
            known = self.by_uid[metadata.uid] = KnownPod(
                *names, cohort, metadata.controller, created
            )
        if known.attempts is not None and known.cohort is not cohort:
            known.attempts.last = None
        known.cohort, known.version = cohort, metadata.resource_version
        known.controller = metadata.controller
        if metadata.deletion_timestamp:
            known.gone_by = datetime.fromisoformat(metadata.deletion_timestamp).timestamp()
        is_ours = pod.spec.scheduler_name == self._name
        if pod.spec.node_name:
            self._move(known, pod.spec.node_name)
            known.is_assumed, known.nominated, known.attempts = False, "", None
            asks = metadata.annotations.move_to or any(
                each.type == DESTINATION_HELD for each in pod.status.conditions
            )
            known.pod = pod if is_ours and asks else None
        else:
            if is_new or not is_ours:
                known.nominated = pod.status.nominated_node_name
            if is_ours and not pod.spec.scheduling_gates:
                known.pod, known.attempts = pod, known.attempts or Attempts(time.monotonic())
        self._changes.pod_changed(before, Assignment(cohort, known.node))
        return self._file(known)

    def delete(self, item: PodObject) -> None:
        if known := self.by_uid.get(item.metadata.uid):
            self.forget(known)

    def forget(self, known: KnownPod) -> None:
        if self.by_uid.pop(known.uid, None) is None:
            return
        self._changes.pod_changed(Assignment(known.cohort, known.node), None)
        self._move(known, "")
        known.nominated, known.pod, known.attempts, known.gone_by = "", None, None, None
        self._file(known)

    def assume(self, known: KnownPod, node: str) -> None:
        """Books it from the moment that a binding leaves, or with no node takes that back."""
        if known.attempts is None:
            return
        if not node:
            self._changes.room_freed()
        self._move(known, node)
        known.is_assumed = bool(node)
        self._file(known)

    def doubt(self, known: KnownPod) -> None:
        if known.is_assumed and known.attempts is not None:
            known.is_in_doubt = True
            self._file(known)

    def nominate(self, known: KnownPod, node: str, *, insists: bool = False) -> None:
        if known.attempts is not None:
            known.nominated, known.insists = node, insists
            self._file(known)

    def evicted(self, known: KnownPod) -> None:
        if known.uid in self.by_uid and known.gone_by is None:
            known.gone_by = time.time()
            self._file(known)

    def _move(self, known: KnownPod, node: str) -> None:
        if known.is_in_doubt:
            known.is_in_doubt = False
            self._changes.room_freed()
        if known.node:
            del self.on_node[known.node][known]
            if not self.on_node[known.node]:
                del self.on_node[known.node]
        known.node = node
        if node:
            self.on_node.setdefault(node, {})[known] = None

    def _file(self, known: KnownPod) -> None:
        """Brings the indexes and the assignments into line with the record."""
        is_pending = known.attempts is not None and not known.node
        is_nominee = bool(known.nominated) and not known.node
        held = known.node if known.is_in_doubt else known.nominated if is_nominee else ""
        if self._held.pop(known, held) not in (held, known.node):
            self._changes.room_freed()
        if held:
            self._held[known] = held
        for index, belongs in (
            (self.pending, is_pending),
            (self.nominees, is_nominee),
            (self.in_doubt, known.is_in_doubt),
            (self.terminating, known.gone_by is not None),
            (self.movers, known.pod is not None and known.attempts is None),
        ):
            if belongs:
                index[known] = None
            else:
                index.pop(known, None)
        assignments, exists = self._assignments, known.uid in self.by_uid
        assignments.assign(
            known.uid, Assignment(known.cohort, "" if held else known.node) if exists else None
        )
        hold = Assignment(assignments.stand_in(known.cohort, Role.NOMINEE), held) if held else None
        assignments.assign(known.hold, hold)
        self._changes.wake()
