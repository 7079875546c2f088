"""Which pods, and which room held for pods, count on which node."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from roost.engine.state.live import LiveState
from roost.formats.kubernetes.controllers import Owner
from roost.formats.kubernetes.live_pods import likeness_of, outermost, without_pin
from roost.formats.kubernetes.objects import PodObject
from roost.model import WorkloadInfo


class Role(Enum):
    POD = "pod"
    NOMINEE = "nominee"
    """Room held for a pending pod."""
    REPLACEMENT = "replacement"
    """Room held for a pod that still counts elsewhere, and so is left out of spreads."""


class Cohort(Struct, eq=False):
    """The pods of one owner that placement can't tell apart."""

    key: Hashable
    pod: PodObject
    owner: Owner
    role: Role
    users: int = 0
    workload: WorkloadInfo | None = None
    fault: str = ""
    """Why it can't be read in full, and so must not be placed."""
    barred: dict[str, float] = {}
    """Nodes where its volumes could not be had, and until when they are avoided."""


class Assignment(NamedTuple):
    cohort: Cohort
    node: str
    """Empty for a pod that has none yet."""


class Assignments:
    """Watches say what is assigned where at any time. The engine hears of it only in `settle`."""

    def __init__(self) -> None:
        self.engine = LiveState[Cohort]()
        self.cohorts: dict[Hashable, Cohort] = {}
        self.holds: set[Cohort] = set()
        self._wanted: dict[Hashable, Assignment] = {}
        self._booked: dict[Hashable, Assignment] = {}
        self._absent: set[Hashable] = set()
        self._unsettled: dict[Hashable, None] = {}
        self._doubtful: list[Cohort] = []

    def cohort_of(self, pod: PodObject) -> Cohort:
        metadata, spec, controller = pod.metadata, pod.spec, pod.metadata.controller
        owner = Owner(metadata.namespace, "Pod", metadata.name)
        if controller is not None and controller.kind != "Node":
            owner = Owner(metadata.namespace, controller.kind, controller.name)
        if owner.kind == "DaemonSet" and spec.node_name:
            spec, _ = without_pin(spec)
        if pod.status.nominated_node_name:
            pod = replace(pod, status=replace(pod.status, nominated_node_name=""))
        key = owner, likeness_of(pod, spec, owner.kind)
        if key not in self.cohorts:
            sample = replace(pod, spec=replace(spec, node_name=""))
            self._open(Cohort(key, sample, outermost(owner, pod, {}), Role.POD))
        return self.cohorts[key]

    def stand_in(self, cohort: Cohort, role: Role) -> Cohort:
        key = cohort.key, role
        if key not in self.cohorts:
            self.holds.add(self._open(Cohort(key, cohort.pod, cohort.owner, role)))
        return self.cohorts[key]

    def assign(self, who: Hashable, assignment: Assignment | None) -> None:
        if assignment is not None:
            self._wanted[who] = assignment
        elif self._wanted.pop(who, None) is None:
            return
        self._unsettled[who] = None

    def holders(self) -> list[Hashable]:
        """The keys of held room."""
        placed = self._wanted.items() if self.holds else ()
        return [who for who, assignment in placed if assignment.cohort.role is not Role.POD]

    def leave_out(self, keys: Iterable[Hashable], *, again: bool = True) -> None:
        for who in keys:
            (self._absent.add if again else self._absent.discard)(who)
            self._unsettled[who] = None

    @contextmanager
    def without(self, keys: Iterable[Hashable]) -> Iterator[None]:
        """For a while, these count for nothing."""
        newly = set(keys) - self._absent
        self.leave_out(newly)
        try:
            yield
        finally:
            self.leave_out(newly, again=False)

    def settle(self, read: Callable[[Cohort], WorkloadInfo]) -> None:
        for who in self._unsettled:
            old, new = self._booked.pop(who, None), self._wanted.get(who)
            if new is not None:
                new = self._booked[who] = new._replace(node="") if who in self._absent else new
            if new == old:
                continue
            if new is not None:
                if new.cohort.workload is None:
                    self.read_again([new.cohort], read)
                self._book(new, 1)
            if old is not None:
                self._book(old, -1)
                self._doubtful.append(old.cohort)
        self._unsettled.clear()
        for cohort in self._doubtful:
            if not cohort.users and self.cohorts.get(cohort.key) is cohort:
                del self.cohorts[cohort.key]
                self.holds.discard(cohort)
                self.engine.forget(cohort)
        self._doubtful.clear()

    def read_again(self, cohorts: Iterable[Cohort], read: Callable[[Cohort], WorkloadInfo]) -> None:
        for cohort in cohorts:
            workload = read(cohort)
            if workload != cohort.workload:
                cohort.workload = workload
                self.engine.define(cohort, workload)

    def _open(self, cohort: Cohort) -> Cohort:
        self.cohorts[cohort.key] = cohort
        self._doubtful.append(cohort)
        return cohort

    def _book(self, assignment: Assignment, count: int) -> None:
        assignment.cohort.users += count
        if assignment.node:
            self.engine.assign(assignment.cohort, assignment.node, count)
