"""What has changed in the cluster: since a pod was last tried, and since a plan was verified."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from roost.engine.verify.arrivals import bears_on
from roost.model import Near, Spread, Workload, holds
from roost.scheduler.seating import Cohort, Seat


class Upsets:
    """The changes that others have made while a plan is carried out."""

    def __init__(self) -> None:
        self.unread: list[tuple[Seat | None, Seat | None]] = []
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
            self.cohorts |= {seat.cohort: None for seat in (before, after) if seat and seat.node}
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


def _meaning(seat: Seat) -> tuple[str, Workload | None]:
    return seat.node, seat.cohort.workload


def counts_on_others(workload: Workload) -> bool:
    return any(_reliances(workload))


def counts_on(cohort: Cohort, other: Cohort) -> bool:
    if cohort.workload is None or other.workload is None:
        return False
    attributes = other.workload.attributes
    return any(holds(rule.selector, attributes) for rule in _reliances(cohort.workload))


def _reliances(workload: Workload) -> Iterator[Near | Spread]:
    """The hard rules that can be broken by a replica that doesn't come."""
    return (rule for rule in workload.rules if isinstance(rule, Near | Spread) and not rule.weight)


class News:
    def __init__(self) -> None:
        self.openings = 0
        """Counts the changes that may let any pod in."""
        self.arrivals = 0
        """Counts pods bound, which may let in a group, or those with a hard Near or Spread."""
        self.happened = asyncio.Event()
        self._upsets: Upsets | None = None

    def wake(self) -> None:
        self.happened.set()

    def room_freed(self) -> None:
        self.openings += 1
        self.wake()

    def pod_changed(self, before: Seat | None, after: Seat | None) -> None:
        if before == after:
            return
        if before and before.node:
            self.openings += 1
        elif after and after.node:
            self.arrivals += 1
        if self._upsets is not None:
            self._upsets.unread.append((before, after))

    def node_changed(self, name: str) -> None:
        self.room_freed()
        if self._upsets is not None:
            self._upsets.nodes.add(name)
            self._upsets.of_domains = True

    def anything_changed(self) -> None:
        """Labels that any rule may read are different, or changes may have been missed."""
        self.room_freed()
        if self._upsets is not None:
            self._upsets.of_everything = True

    @contextmanager
    def only_if(self, has_changed: Callable[[], bool]) -> Iterator[None]:
        """For a trial with no pause in it. One that is taken back is no reason to try again."""
        openings = self.openings
        yield
        self.openings = openings + has_changed()

    @contextmanager
    def upsets(self) -> Iterator[Upsets]:
        self._upsets = Upsets()
        try:
            yield self._upsets
        finally:
            self._upsets = None
