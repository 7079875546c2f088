"""What has changed in the cluster: since a pod was last tried, and since a plan was verified."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from roost.backends.kubernetes.scheduler.assignments import Assignment, Cohort
from roost.engine.verify.occupancy import bears_on
from roost.model import WorkloadInfo, holds


class OthersChanges:
    """The changes that others have made while a plan is carried out."""

    def __init__(self) -> None:
        self.unread: list[tuple[Assignment | None, Assignment | None]] = []
        """Pods as they were and are. `read` takes them in, once their cohorts have been read."""
        self.nodes: set[str] = set()
        self.cohorts: dict[Cohort, None] = {}
        self.of_domains = self.of_everything = False
        self._cleared: dict[Cohort, int] = {}

    def read(self) -> None:
        for before, after in self.unread:
            # A pod that starts gets a new status, and so a new cohort, but books the same.
            if before and after and _meaning(before) == _meaning(after):
                continue
            self.cohorts |= {
                assignment.cohort: None
                for assignment in (before, after)
                if assignment and assignment.node
            }
            if after and after.node:
                self.nodes.add(after.node)
        self.unread.clear()

    def touch(self, cohort: Cohort, node: str) -> bool:
        """Whether the node may no longer admit the pod."""
        workload = cohort.workload
        if workload is None or self.of_everything or node in self.nodes:
            return True
        if self.of_domains and counts_on_others(workload):
            return True
        start = self._cleared.get(cohort, 0)
        if start < len(self.cohorts):
            others = (each.workload for each in list(self.cohorts)[start:])
            if any(other is not None and bears_on(other, workload) for other in others):
                return True
            self._cleared[cohort] = len(self.cohorts)
        return False


def _meaning(assignment: Assignment) -> tuple[str, WorkloadInfo | None]:
    return assignment.node, assignment.cohort.workload


def counts_on_others(workload: WorkloadInfo) -> bool:
    return bool(workload.order_dependent_rules)


def counts_on(cohort: Cohort, other: Cohort) -> bool:
    if cohort.workload is None or other.workload is None:
        return False
    attributes = other.workload.attributes
    rules = cohort.workload.order_dependent_rules
    return any(rule.counts_replicas and holds(rule.selector, attributes) for rule in rules)


class ChangeLog:
    def __init__(self) -> None:
        self.openings = 0
        """Counts the changes that may let any pod in."""
        self.arrivals = 0
        """Counts pods bound, which may let in a group, or those with a hard Near or Spread."""
        self.happened = asyncio.Event()
        self._by_others: OthersChanges | None = None

    def wake(self) -> None:
        self.happened.set()

    def room_freed(self) -> None:
        self.openings += 1
        self.wake()

    def pod_changed(self, before: Assignment | None, after: Assignment | None) -> None:
        if before == after:
            return
        if before and before.node:
            self.openings += 1
        elif after and after.node:
            self.arrivals += 1
        if self._by_others is not None:
            self._by_others.unread.append((before, after))

    def node_changed(self, name: str) -> None:
        self.room_freed()
        if self._by_others is not None:
            self._by_others.nodes.add(name)
            self._by_others.of_domains = True

    def anything_changed(self) -> None:
        """Labels that any rule may read are different, or changes may have been missed."""
        self.room_freed()
        if self._by_others is not None:
            self._by_others.of_everything = True

    @contextmanager
    def only_if(self, has_changed: Callable[[], bool]) -> Iterator[None]:
        """For a trial with no pause in it. One that is taken back is no reason to try again."""
        openings = self.openings
        yield
        self.openings = openings + has_changed()

    @contextmanager
    def by_others(self) -> Iterator[OthersChanges]:
        self._by_others = OthersChanges()
        try:
            yield self._by_others
        finally:
            self._by_others = None
