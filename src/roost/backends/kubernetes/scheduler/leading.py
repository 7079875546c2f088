"""The scheduler's life: stand by, lead until deposed or stopped, and stand by again."""

import asyncio
import time

from msgspec import Struct

from roost.backends.kubernetes.scheduler.binding import Binder
from roost.backends.kubernetes.scheduler.claims import VolumeBinder
from roost.backends.kubernetes.scheduler.cluster import WatchedCluster
from roost.backends.kubernetes.scheduler.evicting import Evictor
from roost.backends.kubernetes.scheduler.lease import Deposed, Lease
from roost.backends.kubernetes.scheduler.moves import Moves
from roost.backends.kubernetes.scheduler.preempting import Preemptor
from roost.backends.kubernetes.scheduler.queue import Queue
from roost.backends.kubernetes.scheduler.reports import Reporter
from roost.backends.kubernetes.scheduler.rounds import Components, schedule
from roost.clients.http.errors import Unreachable
from roost.clients.kube import KubeClient, KubeError
from roost.model import Strategy
from roost.runtime import Backoff, Monitor, log

_SECONDS_BETWEEN_LOOKS = 10
_SECONDS_TO_FINISH = 5


class Settings(Struct, frozen=True, kw_only=True):
    name: str
    lease_namespace: str
    lease_seconds: int
    gather: float
    strategy: Strategy
    time_limit: float


class Scheduler:
    def __init__(self, client: KubeClient, settings: Settings, monitor: Monitor) -> None:
        self._client, self._settings, self._monitor = client, settings, monitor
        self._lease = Lease(client, settings.lease_namespace, settings.name, settings.lease_seconds)
        self._has_listed = False

    async def run(self) -> None:
        """Raises only if it can't start: the cluster is out of reach, or a right is missing."""
        log("started", cluster=self._client.access.server, identity=self._lease.identity)
        backoff = Backoff()
        while True:
            self._monitor.gauge("roost_leader", "Whether this process holds the lease.", 0)
            self._monitor.forget("roost_pods_pending")
            await self._lease.acquire(self._monitor.set_health)
            try:
                async with self._lease.released_at_the_end():
                    await self._lead()
            except* Deposed as deposed:
                log("deposed", why=_first(deposed))
            except* (KubeError, Unreachable) as failed:
                if not self._has_listed:
                    raise _first(failed) from None
                log("list-failed", why=_first(failed))
            await backoff.wait()

    async def _lead(self) -> None:
        """It lists the cluster only now, so that it sees all that the last leader did."""
        settings, lease, monitor = self._settings, self._lease, self._monitor
        log("leading")
        monitor.gauge("roost_leader", "Whether this process holds the lease.", 1)
        cluster, reports = WatchedCluster(settings.name), Reporter(lease, settings.name)
        binder = Binder(self._client, lease, cluster, reports, monitor)
        claims = VolumeBinder(lease, cluster)
        parts = Components(
            cluster,
            Queue(cluster, settings.gather),
            binder,
            claims,
            Preemptor(cluster),
            Evictor(self._client, lease, cluster, binder, claims, reports, monitor),
            reports,
            monitor,
            settings.strategy,
            settings.time_limit,
        )

        async def work() -> None:
            async with asyncio.TaskGroup() as tasks:
                cluster.watch(self._client, tasks)
                tasks.create_task(lease.keep())
                tasks.create_task(reports.run())
                tasks.create_task(binder.clear_doubts())
                await self._serve(parts, Moves(lease, cluster, binder))

        working = asyncio.create_task(work())
        try:
            await asyncio.shield(working)
        finally:
            # The next leader must be able to list every binding that has left.
            binder.is_stopping, deadline = True, time.monotonic() + _SECONDS_TO_FINISH
            while binder.in_flight and not working.done() and time.monotonic() < deadline:
                await asyncio.sleep(0.01)
            working.cancel()
            await asyncio.gather(working, return_exceptions=True)

    async def _serve(self, parts: Components, moves: Moves) -> None:
        cluster, monitor = parts.cluster, self._monitor
        was_current = False
        while True:
            await parts.queue.wait(_SECONDS_BETWEEN_LOOKS)
            if not cluster.unseen:
                await parts.binder.wait_for_new_doubts()
            unseen = ", ".join(sorted(cluster.unseen))
            monitor.set_health(f"not following {unseen}" if unseen else None)
            if not unseen:
                cluster.settle()
                cluster.engine.flush()
                if not was_current:
                    log(
                        "ready",
                        nodes=len(cluster.engine.occupancy.nodes),
                        pods=len(cluster.pods.by_uid),
                    )
                self._has_listed = True
                await moves.answer()
                moves.review()
                await schedule(parts, parts.queue.due())
            was_current = not unseen
            monitor.gauge(
                "roost_pods_pending", "Pods that wait for roost.", len(cluster.pods.pending)
            )


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
