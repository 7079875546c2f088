"""The conditions and events that `kubectl describe` and autoscalers read."""

import asyncio
import time
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple
from weakref import WeakKeyDictionary

from roost.kube import KubeError, collection_path
from roost.kube.client import STRATEGIC_PATCH
from roost.runtime import Backoff, log
from roost.scheduler.lease import Lease
from roost.scheduler.pods import Known
from roost.wire.errors import Unreachable

UNSCHEDULABLE = "Unschedulable"
_LONGEST_NOTE = 1024  # In bytes.
_MOST_EVENTS = 20_000
_SECONDS_BETWEEN_REPEATS = 300
_WRITERS = 4


class _Event(NamedTuple):
    pod: Known
    nanoseconds: int
    kind: str
    reason: str
    action: str
    note: str


class Reporter:
    """Writes in the background, mostly conditions first, and never while pods are being bound."""

    def __init__(self, lease: Lease, scheduler_name: str) -> None:
        self._lease, self._name = lease, scheduler_name
        self._conditions: dict[Known, tuple[str, str]] = {}
        self._events: deque[_Event] = deque(maxlen=_MOST_EVENTS)
        self._said: WeakKeyDictionary[Known, tuple[Hashable, float]] = WeakKeyDictionary()
        self._may_write = asyncio.Event()
        self._is_hushed = False

    def pending(
        self, pod: Known, why: str, gist: Hashable = None, reason: str = UNSCHEDULABLE
    ) -> None:
        """A message with the same `gist` as the last differs only in figures, and can wait."""
        gist, now = (gist or why, pod.nominated), time.monotonic()
        said, when = self._said.get(pod, (None, 0.0))
        shown = pod.condition("PodScheduled")
        is_overwritten = shown is not None and shown.reason != reason
        if gist == said and not is_overwritten and now < when + _SECONDS_BETWEEN_REPEATS:
            return
        self._said[pod] = gist, now
        self._conditions[pod] = reason, _cut(why)
        log("pending", pod=pod.title, why=_cut(why), nominated=pod.nominated or None)
        self.event(pod, "FailedScheduling", "Scheduling", why, "Warning")

    def event(self, pod: Known, reason: str, action: str, note: str, kind: str = "Normal") -> None:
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
            # Or one condition that can't be written would keep every event back.
            for number in range(_WRITERS):
                writers.create_task(self._write_for_ever(events_first=not number))

    async def flush(self, pod: Known) -> None:
        """Writes its condition now, if it has one waiting. Raises if that can't be done."""
        if (said := self._conditions.pop(pod, None)) is None or pod.pod is None or pod.node:
            return
        before = pod.condition("PodScheduled")
        is_as_written = before is not None and (before.reason, before.message) == said
        if is_as_written and pod.pod.status.nominated_node_name == pod.nominated:
            return
        try:
            await write_unscheduled(self._lease, pod, pod.version, *said)
        except (KubeError, Unreachable) as error:
            if not isinstance(error, KubeError) or error.status == 409 or error.status >= 500:
                self._conditions.setdefault(pod, said)
                self._may_write.set()
            raise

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
                if self._conditions and not self._is_hushed and not (events_first and self._events):
                    await self.flush(next(iter(self._conditions)))
                elif self._events and not self._is_hushed:
                    await self._post(self._events.popleft())
                else:
                    self._may_write.clear()
                backoff.reset()
            except (KubeError, Unreachable) as error:
                if not isinstance(error, KubeError) or error.status not in (404, 409):
                    log("report-failed", why=error)
                if not isinstance(error, KubeError) or error.status != 404:
                    await backoff.wait()


async def write_unscheduled(lease: Lease, pod: Known, version: str, reason: str, why: str) -> None:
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
