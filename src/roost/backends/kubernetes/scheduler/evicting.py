"""Evicts the victims that a search has chosen, once it is sure not to be in vain."""

import time
from collections.abc import Iterable, Sequence

from roost.backends.kubernetes.scheduler.binding import Binder
from roost.backends.kubernetes.scheduler.claims import VolumeBinder
from roost.backends.kubernetes.scheduler.cluster import WatchedCluster
from roost.backends.kubernetes.scheduler.lease import Lease
from roost.backends.kubernetes.scheduler.pods import KnownPod
from roost.backends.kubernetes.scheduler.preempting import Room
from roost.backends.kubernetes.scheduler.reports import Reporter
from roost.clients.http.errors import Unreachable
from roost.clients.kube import KubeClient, KubeError, evict
from roost.runtime import Monitor, log

_SECONDS_SPARED = 10


class Evictor:
    def __init__(
        self,
        client: KubeClient,
        lease: Lease,
        cluster: WatchedCluster,
        binder: Binder,
        claims: VolumeBinder,
        reports: Reporter,
        monitor: Monitor,
    ) -> None:
        self._client, self._lease, self._cluster, self._claims = client, lease, cluster, claims
        self._binder, self._reports, self._monitor = binder, reports, monitor

    async def objection(self, rooms: Sequence[Room], later: Iterable[Room]) -> str | None:
        """Why evicting for these might be in vain. If there is a reason, their rooms are given up.

        The `later` rooms have yet to be cleared.
        """
        if not (victims := [victim for room in rooms for victim in room.victims]):
            return None
        try:
            for victim in victims:
                await self._evict(victim, is_trial=True)
            refused = await self._binder.try_out((room.pod, room.node) for room in rooms)
            why = next(iter(refused.values()), None) or self._change_of_mind(rooms, list(later))
        except (KubeError, Unreachable) as error:
            why = str(error).rstrip(".")
        if why is not None:
            self._give_up(rooms, why)
        return why

    def _change_of_mind(self, rooms: Sequence[Room], later: Sequence[Room]) -> str | None:
        """The cluster has moved on since the search, which also counted on pods not yet bound."""
        cluster, order = self._cluster, [(room.pod.cohort, room.node) for room in rooms]
        if cluster.unseen or any(room.pod not in cluster.pods.pending for room in rooms):
            return "the cluster has changed"
        earlier = cluster.pods.nominees.keys() - {room.pod for room in later}
        for pod, node, _ in rooms:
            rivals = (each for each in earlier if each.nominated == node)
            if not self._claims.can_be_met(pod, node, rivals):
                return "its claims can't all get volumes there"
        holds = [room.pod.hold for room in (*rooms, *later)]
        with (
            cluster.assignments.without([*cluster.pods.leaving(), *holds]),
            cluster.assignments.without(each.uid for room in rooms for each in room.victims),
        ):
            cluster.settle()
            refusals = cluster.engine.occupancy.refusals(order, cluster.assignments.holds)
        return "it could not be bound there as things stand" if any(refusals) else None

    async def clear(self, rooms: Sequence[Room]) -> bool:
        """For rooms to which there was no objection. False if they had to be given up."""
        victims = [(victim, room) for room in rooms for victim in room.victims]
        try:
            for room in rooms if victims else ():
                await self._reports.flush(room.pod)  # Other schedulers heed its nomination.
            for victim, room in victims:
                if room.pod.attempts is not None and victim.gone_by is None:
                    with self._cluster.budgets.spending(victim.cohort.workload):
                        await self._evict(victim, is_trial=False)
                    self._note(victim, room)
        except (KubeError, Unreachable) as error:
            self._give_up(rooms, str(error))
            return False
        return True

    def _give_up(self, rooms: Sequence[Room], why: str) -> None:
        log("preemption-failed", pod=rooms[0].pod.title, why=why)
        for room in rooms:
            self._cluster.pods.nominate(room.pod, "")

    async def _evict(self, victim: KnownPod, *, is_trial: bool) -> None:
        names = victim.namespace, victim.name, victim.uid
        try:
            await evict(self._client, *names, is_trial=is_trial, guard=self._lease.check)
        except KubeError as error:
            if error.status != 404:
                victim.spared_until = time.monotonic() + _SECONDS_SPARED
                raise

    def _note(self, victim: KnownPod, room: Room) -> None:
        self._cluster.pods.evicted(victim)
        self._monitor.count("roost_pods_preempted_total", "Pods evicted to make room for others.")
        log("preempted", pod=victim.title, node=victim.node, for_=room.pod.title)
        note = f"Preempted on {victim.node} by pod {room.pod.uid}, of priority {room.pod.priority}"
        self._reports.event(victim, "Preempted", "Preempting", note)
