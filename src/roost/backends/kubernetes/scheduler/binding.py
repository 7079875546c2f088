"""Sends the bindings of a verified plan, many at a time where its order allows."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from roost.backends.kubernetes.scheduler.assignments import Cohort
from roost.backends.kubernetes.scheduler.changes import OthersChanges
from roost.backends.kubernetes.scheduler.cluster import WatchedCluster
from roost.backends.kubernetes.scheduler.lease import Lease
from roost.backends.kubernetes.scheduler.pods import KnownPod
from roost.backends.kubernetes.scheduler.reports import SCHEDULER_ERROR, Reporter, write_unscheduled
from roost.clients.http.errors import Unreachable
from roost.clients.kube import KubeClient, KubeError
from roost.engine.search.bind_order import Lane
from roost.formats.kubernetes.objects import PodObject
from roost.runtime import Backoff, Monitor, log

_AT_ONCE = 64
_SECONDS_FOR_NEW_DOUBTS = 3
_decode_pod = msgspec.json.Decoder(PodObject).decode


class Binding(NamedTuple):
    pod: KnownPod
    cohort: Cohort
    """As it was planned; the pod's labels may change meanwhile."""
    node: str

    @property
    def is_current(self) -> bool:
        return (
            self.pod.attempts is not None and not self.pod.node and self.pod.cohort is self.cohort
        )


class Binder:
    def __init__(
        self,
        client: KubeClient,
        lease: Lease,
        cluster: WatchedCluster,
        reports: Reporter,
        monitor: Monitor,
    ) -> None:
        self._client, self._lease, self._cluster = client, lease, cluster
        self._reports, self._monitor = reports, monitor
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._doubts = asyncio.Queue[tuple[KnownPod, str, bool]]()
        self._has_new_doubts = False
        self.in_flight = 0
        self.is_stopping = False

    async def bind(
        self, placements: Sequence[Binding], lanes: Sequence[Lane]
    ) -> dict[KnownPod, str]:
        """Call it with no pause after verifying. It returns the API server's refusals.

        What a change in the cluster may have spoilt is not sent, and stays pending.
        """
        refused: dict[KnownPod, str] = {}

        async def drain(left: list[int], by_others: OthersChanges) -> bool:
            is_whole = True
            while left:
                async with self._turns:
                    if left:
                        is_whole &= await self._bind(placements[left.pop()], by_others, refused)
            return is_whole

        async def run(lane: Lane, by_others: OthersChanges) -> None:
            for stage in lane:
                left = stage[::-1]
                async with asyncio.TaskGroup() as group:
                    workers = [group.create_task(drain(left, by_others)) for _ in stage[:_AT_ONCE]]
                if not all(worker.result() for worker in workers):
                    return

        async def run_next(waiting: list[Lane], by_others: OthersChanges) -> None:
            while waiting:
                await run(waiting.pop(), by_others)

        # The longest chains start first, or they would run on alone at the end.
        waiting = sorted(lanes, key=lambda lane: (len(lane), -lane[0][0]))
        with self._cluster.changes.by_others() as by_others, self._reports.hushed():
            async with asyncio.TaskGroup() as group:
                for _ in lanes[:_AT_ONCE]:
                    group.create_task(run_next(waiting, by_others))
        return refused

    async def _bind(
        self, placement: Binding, by_others: OthersChanges, refused: dict[KnownPod, str]
    ) -> bool:
        pod, cohort, node = placement
        if by_others.unread:
            self._cluster.settle()
            by_others.read()
        if self.is_stopping or not placement.is_current or by_others.touch(cohort, node):
            return False
        attempts, version = pod.attempts, pod.version
        assert attempts is not None
        self._cluster.pods.assume(pod, node)
        self.in_flight += 1
        try:
            await self._send(pod, node)
        except (KubeError, Unreachable) as error:
            self._monitor.count("roost_binding_failures_total", "Bindings refused, or unanswered.")
            log("binding-failed", pod=pod.title, node=node, why=error)
            status = error.status if isinstance(error, KubeError) else 500
            if status not in (404, 409) and isinstance(error, KubeError):
                refused[pod], attempts.refused_on = _refusal(node, error), node
            if not await self._find_out(pod, version, may_yet_land=status >= 500):
                self._cluster.pods.doubt(pod)
                self._doubts.put_nowait((pod, version, status >= 500))
                self._has_new_doubts = True
            if pod.is_in_doubt or pod.node != node:
                return False
        finally:
            self.in_flight -= 1
        self._cluster.changes.arrivals += 1
        self._monitor.count("roost_pods_bound_total", "Pods bound.")
        log("bound", pod=pod.title, node=node, waited=time.monotonic() - attempts.arrived)
        self._reports.event(pod, "Scheduled", "Binding", f"Assigned {pod.title} to {node}")
        return True

    async def try_out(self, bindings: Iterable[tuple[KnownPod, str]]) -> dict[KnownPod, str]:
        """Returns the refusals that these pods would meet on these nodes. It binds none."""
        refused: dict[KnownPod, str] = {}

        async def try_one(pod: KnownPod, node: str) -> None:
            try:
                async with self._turns:
                    await self._send(pod, node, is_trial=True)
            except (KubeError, Unreachable) as error:
                # Those two come after admission, and only say that it is gone, or bound.
                if not isinstance(error, KubeError) or error.status not in (404, 409):
                    refused[pod] = _refusal(node, error)
            if pod.attempts is not None:
                pod.attempts.refused_on = node if pod in refused else ""

        async with asyncio.TaskGroup() as trials:
            for pod, node in bindings:
                trials.create_task(try_one(pod, node))
        return refused

    async def wait_for_new_doubts(self) -> None:
        """Most end with the outage. Planned meanwhile, some pods would take others' room."""
        deadline = time.monotonic() + _SECONDS_FOR_NEW_DOUBTS * self._has_new_doubts
        self._has_new_doubts = False
        while self._cluster.pods.in_doubt and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    async def clear_doubts(self) -> None:
        """Runs beside the rounds, so that a pod that can't be written to holds up no others."""

        async def clear(pod: KnownPod, version: str, may_yet_land: bool) -> None:
            backoff = Backoff(0.1, 1)
            while not await self._find_out(pod, version, may_yet_land=may_yet_land):
                await backoff.wait()

        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(clear(*await self._doubts.get()))

    async def _find_out(self, pod: KnownPod, version: str, *, may_yet_land: bool) -> bool:
        """The pod stays booked until it is known where it is, and that this can't change."""
        pods = self._cluster.pods
        try:
            while pod.is_assumed and pod.attempts is not None:
                found = _decode_pod(await self._client.get(pod.path))
                if found.metadata.uid != pod.uid:
                    pods.forget(pod)
                elif found.spec.node_name:
                    if pod.attempts is not None:
                        pods.put(found)
                elif not may_yet_land or found.metadata.resource_version != version:
                    pods.assume(pod, "")
                else:
                    why = f"a binding failed at version {version}; roost will try again"
                    await write_unscheduled(self._lease, pod, version, SCHEDULER_ERROR, why)
        except (KubeError, Unreachable, msgspec.DecodeError) as error:
            if not isinstance(error, KubeError) or error.status != 404:
                return False
            pods.forget(pod)
        return True

    async def _send(self, pod: KnownPod, node: str, *, is_trial: bool = False) -> None:
        metadata = {"name": pod.name, "uid": pod.uid}
        if not is_trial:
            # With the version, one that is held up can't land once anyone has touched the pod.
            metadata["resourceVersion"] = pod.version
        binding = {"metadata": metadata, "target": {"kind": "Node", "name": node}}
        await self._lease.write("POST", f"{pod.path}/binding{'?dryRun=All' * is_trial}", binding)


def _refusal(node: str, error: Exception) -> str:
    return f"a binding to {node} was refused: {str(error).rstrip('.')}"
