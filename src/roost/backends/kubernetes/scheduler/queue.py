"""Says when each pending pod is due for another try, and gathers those that come together."""

import asyncio
import time
from contextlib import suppress

from roost.backends.kubernetes.scheduler.changes import counts_on_others
from roost.backends.kubernetes.scheduler.cluster import WatchedCluster
from roost.backends.kubernetes.scheduler.groups import group_of
from roost.backends.kubernetes.scheduler.pods import KnownPod
from roost.runtime import time_limit

_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_PAUSE_WITH_A_HOLD = 0.25, 10, 1
_PAUSE_WITH_NO_CHANGES = 300
# In multiples of the time to gather: the quiet that ends a burst, and the longest wait in all.
_QUIET_AFTER_A_BURST, _LONGEST_GATHERING = 5, 40


class Queue:
    def __init__(self, cluster: WatchedCluster, gather: float) -> None:
        self._cluster, self._changes, self._gather = cluster, cluster.changes, gather

    @property
    def epoch(self) -> tuple[int, int]:
        return self._changes.openings, self._changes.arrivals

    async def wait(self, longest: float) -> None:
        """Until something happens, or a pod's pause ends."""
        now = time.monotonic()
        times = () if self._cluster.unseen else map(self._due_at, self._cluster.pods.pending)
        with suppress(TimeoutError):
            async with time_limit(max(min([now + longest, *times]) - now, 0)):
                await self._changes.happened.wait()
        self._changes.happened.clear()
        await self._let_more_arrive()

    def due(self) -> list[KnownPod]:
        """The highest priority first, and then the oldest."""
        now, pending = time.monotonic(), self._cluster.pods.pending
        due = {pod: None for pod in pending if self._due_at(pod) <= now}
        if not due:
            return []
        # Or room that was freed during its pause would go to a pod of lower priority.
        lowest = min(pod.priority for pod in due)
        due |= {pod: None for pod in pending if pod.priority > lowest and self._has_changes(pod)}
        # A server that has just started refuses for a moment, and the rest would take their room.
        due |= {pod: None for pod in pending if _was_refused_once(pod)}
        if groups := {group_of(pod) for pod in due} - {None}:
            due |= {pod: None for pod in pending if group_of(pod) in groups}
        return sorted(due, key=lambda pod: (-pod.priority, pod.created, pod.name))

    def park(self, pod: KnownPod, epoch: tuple[int, int]) -> None:
        """`epoch` is from before the attempt, so that what happened during it counts as news."""
        if (attempts := pod.attempts) is not None:
            attempts.count += 1
            attempts.last, attempts.epoch = time.monotonic(), epoch

    def _due_at(self, pod: KnownPod) -> float:
        attempts = pod.attempts
        if attempts is None or attempts.last is None:
            return 0
        if not self._has_changes(pod):
            return attempts.last + _PAUSE_WITH_NO_CHANGES
        longest = _LONGEST_PAUSE_WITH_A_HOLD if pod.nominated else _LONGEST_PAUSE
        return attempts.last + min(_FIRST_PAUSE * (1 << min(attempts.count - 1, 10)), longest)

    def _has_changes(self, pod: KnownPod) -> bool:
        if pod.attempts is None or pod.attempts.epoch[0] != self._changes.openings:
            return True
        workload = pod.cohort.workload
        has_arrivals = pod.attempts.epoch[1] != self._changes.arrivals
        is_reliant = bool(group_of(pod)) or (workload is not None and counts_on_others(workload))
        return has_arrivals and is_reliant

    async def _let_more_arrive(self) -> None:
        """The pause also bounds how often a busy cluster makes the scheduler look."""
        await asyncio.sleep(min(self._gather, 0.05))
        while True:
            attempts = (pod.attempts for pod in self._cluster.pods.pending)
            arrivals = [each.arrived for each in attempts if each and not each.count]
            if not arrivals:
                return
            quiet = self._gather * (_QUIET_AFTER_A_BURST if len(arrivals) > 1 else 1)
            end = min(max(arrivals) + quiet, min(arrivals) + self._gather * _LONGEST_GATHERING)
            if end <= time.monotonic():
                return
            await asyncio.sleep(end - time.monotonic())


def _was_refused_once(pod: KnownPod) -> bool:
    return pod.attempts is not None and pod.attempts.count == 1 and bool(pod.attempts.refused_on)
