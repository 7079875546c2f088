"""The conditions and events that `kubectl describe` and autoscalers read."""

import asyncio
import time
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple
from weakref import WeakKeyDictionary

from roost.backends.kubernetes.scheduler.lease import Lease
from roost.backends.kubernetes.scheduler.pods import KnownPod
from roost.clients.http.errors import Unreachable
from roost.clients.kube import KubeError, collection_path
from roost.clients.kube.client import STRATEGIC_PATCH
from roost.runtime import Backoff, log

UNSCHEDULABLE, SCHEDULER_ERROR = "Unschedulable", "SchedulerError"
_LONGEST_NOTE = 1024  # In bytes.
_MOST_EVENTS = 20_000
_SECONDS_BETWEEN_REPEATS = 300
_SECONDS_AFTER_A_CONFLICT, _SECONDS_AFTER_A_FAILURE = 0.1, 10
_WRITERS = 4


class _Event(NamedTuple):
    pod: KnownPod
    nanoseconds: int
    kind: str
    reason: str
    action: str
    note: str


class _Said(NamedTuple):
    gist: Hashable
    when: float
    reason: str
    message: str


class Reporter:
    """Writes in the background, mostly conditions first, and never while pods are being bound."""

    def __init__(self, lease: Lease, scheduler_name: str) -> None:
        self._lease, self._name = lease, scheduler_name
        self._unwritten: dict[KnownPod, None] = {}
        self._events: deque[_Event] = deque(maxlen=_MOST_EVENTS)
        self._said: WeakKeyDictionary[KnownPod, _Said] = WeakKeyDictionary()
        self._may_write = asyncio.Event()
        self._is_hushed = False

    def pending(
        self, pod: KnownPod, why: str, gist: Hashable = None, reason: str = UNSCHEDULABLE
    ) -> None:
        """A message with the same `gist` as the last differs only in figures, and can wait."""
        gist, now = (gist or why, pod.nominated), time.monotonic()
        said, shown = self._said.get(pod), pod.condition("PodScheduled")
        is_repeat = said and said.gist == gist and now < said.when + _SECONDS_BETWEEN_REPEATS
        if is_repeat and (shown is None or shown.reason == reason):
            return
        self._said[pod] = _Said(gist, now, reason, _cut(why))
        self._queue_condition(pod)
        log("pending", pod=pod.title, why=_cut(why), nominated=pod.nominated or None)
        self.event(pod, "FailedScheduling", "Scheduling", why, "Warning")

    def event(
        self, pod: KnownPod, reason: str, action: str, note: str, kind: str = "Normal"
    ) -> None:
        self._events.append(_Event(pod, time.time_ns(), kind, reason, action, note))
        if not self._is_hushed:
            self._may_write.set()

    @contextmanager
    def hushed(self) -> Iterator[None]:
        self._is_hushed = True
        self._may_write.clear()
        try:
            yield
        finally:
            self._is_hushed = False
            self._may_write.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as writers:
            # Or a long line of conditions would keep every event back.
            for number in range(_WRITERS):
                writers.create_task(self._write_for_ever(events_first=not number))

    async def flush(self, pod: KnownPod) -> None:
        """Writes its condition and nomination now, unless they show. Raises if it can't."""
        self._unwritten.pop(pod, None)
        if (said := self._said.get(pod)) is None or pod.pod is None or pod.node:
            return
        shown = pod.condition("PodScheduled")
        is_as_said = shown and (shown.reason, shown.message) == (said.reason, said.message)
        if is_as_said and pod.pod.status.nominated_node_name == pod.nominated:
            return
        try:
            await write_unscheduled(self._lease, pod, pod.version, said.reason, said.message)
        except (KubeError, Unreachable) as error:
            status = error.status if isinstance(error, KubeError) else 500
            if status == 409 or status >= 500:
                # The pod waits, and not a writer, or a few such pods would keep all others back.
                pause = _SECONDS_AFTER_A_CONFLICT if status == 409 else _SECONDS_AFTER_A_FAILURE
                asyncio.get_running_loop().call_later(pause, self._queue_condition, pod)
            raise

    def _queue_condition(self, pod: KnownPod) -> None:
        self._unwritten[pod] = None
        if not self._is_hushed:
            self._may_write.set()

    async def _post(self, event: _Event) -> None:
        pod, when = event.pod, datetime.fromtimestamp(event.nanoseconds / 1e9, UTC)
        regarding = {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace}
        body = {
            "metadata": {"name": f"{pod.name[:230].rstrip('.-')}.{event.nanoseconds:x}"},
            "eventTime": when.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "reportingController": self._name,
            "reportingInstance": self._lease.identity[-128:],
            "regarding": regarding | {"name": pod.name, "uid": pod.uid},
            "type": event.kind,
            "reason": event.reason,
            "action": event.action,
            "note": _cut(event.note),
        }
        await self._lease.write("POST", collection_path("Event", pod.namespace), body)

    async def _write_for_ever(self, *, events_first: bool) -> None:
        backoff = Backoff(0.05, 5)
        while await self._may_write.wait():
            try:
                if self._unwritten and not self._is_hushed and not (events_first and self._events):
                    await self.flush(next(iter(self._unwritten)))
                elif self._events and not self._is_hushed:
                    await self._post(self._events.popleft())
                else:
                    self._may_write.clear()
                backoff.reset()
            except KubeError as error:
                if error.status not in (404, 409):
                    log("report-failed", why=error)
            except Unreachable as error:
                log("report-failed", why=error)
                await backoff.wait()


async def write_unscheduled(
    lease: Lease, pod: KnownPod, version: str, reason: str, why: str
) -> None:
    """Fails with 409 unless the pod is still at that version, so it never marks a bound one."""
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": why}
    if pod.condition("PodScheduled") is None:
        condition["lastTransitionTime"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    status = {"conditions": [condition], "nominatedNodeName": pod.nominated or None}
    patch = {"metadata": {"resourceVersion": version}, "status": status}
    await lease.write("PATCH", f"{pod.path}/status", patch, STRATEGIC_PATCH)


def _cut(text: str) -> str:
    data = text.encode()
    if len(data) <= _LONGEST_NOTE:
        return text
    return data[: _LONGEST_NOTE - 3].decode(errors="ignore") + "..."
