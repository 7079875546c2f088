"""Makes room for pods by evicting the fewest of lower priority, within disruption budgets."""

import time
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from roost.engine.roster.intake import take_in
from roost.engine.roster.preemption import Preemption, Tenant
from roost.kube import KubeClient, KubeError, evict
from roost.model import Strategy
from roost.runtime import Monitor, log
from roost.scheduler.binding import Binder
from roost.scheduler.claims import Claims
from roost.scheduler.cluster import Cluster
from roost.scheduler.groups import Groups, Unit, unit_of
from roost.scheduler.lease import Lease
from roost.scheduler.pods import Known
from roost.scheduler.reports import Reporter
from roost.scheduler.seating import Cohort
from roost.wire.errors import Unreachable

_SECONDS_SPARED = 10
# The search runs between the watches' events, so it must leave the lease time to be renewed.
_SECONDS_TO_SEARCH = 1


class Room(NamedTuple):
    pod: Known
    node: str
    victims: list[Known]


class Preemptor:
    def __init__(
        self,
        client: KubeClient,
        lease: Lease,
        cluster: Cluster,
        binder: Binder,
        claims: Claims,
        reports: Reporter,
        monitor: Monitor,
    ) -> None:
        self._client, self._lease, self._cluster, self._claims = client, lease, cluster, claims
        self._binder, self._reports, self._monitor = binder, reports, monitor
        self._allowances: dict[Hashable, int] = {}
        self._searches: dict[Cohort, Preemption[Cohort]] = {}
        self._doomed: set[Known] = set()

    def find_room(
        self, pods: Sequence[Known], groups: Groups
    ) -> tuple[list[list[Room]], list[Known]]:
        """Nominates nodes for each unit that it can. Also returns the pods that time ran out on.

        It judges the cluster as it will be once the pods that are terminating have gone.
        """
        cluster, deadline = self._cluster, time.monotonic() + _SECONDS_TO_SEARCH
        self._allowances, self._searches = dict(cluster.budgets.allowances), {}
        self._doomed = set()
        turns: dict[Unit, list[Known]] = {}
        for pod in pods:
            turns.setdefault(unit_of(pod), []).append(pod)
        seated = (cohort for cohort, seats in cluster.engine.occupancy.seats.items() if seats)
        lowest = min((cohort.pod.spec.priority or 0 for cohort in seated), default=2**63)
        hopeful = [t for t in turns.values() if any(p.nominated or p.priority > lowest for p in t)]
        rooms: list[list[Room]] = []
        with ExitStack() as future:
            future.enter_context(cluster.seating.without(self._leaving() if hopeful else ()))
            for done, turn in enumerate(hopeful):
                if done and time.monotonic() > deadline:
                    return rooms, [pod for each in hopeful[done:] for pod in each]
                with cluster.news.only_if(partial(_differ, {pod: pod.nominated for pod in turn})):
                    if found := self._room_for_all(turn, groups, future, deadline):
                        rooms.append(found)
        return rooms, []

    def _leaving(self) -> list[str]:
        return [pod.uid for pod in self._cluster.pods.terminating if pod.is_leaving]

    def _room_for_all(
        self, pods: Sequence[Known], groups: Groups, future: ExitStack, deadline: float
    ) -> list[Room]:
        """For a whole group, or for none of it."""
        cluster, allowances, rooms = self._cluster, dict(self._allowances), []
        with ExitStack() as trial:
            for pod in pods:
                room = self._room_for(pod, lowest_cost_by=deadline)
                cluster.pods.nominate(
                    pod, room.node if room else "", insists=pod.insists and bool(room)
                )
                if room is not None:
                    rooms.append(room)
                    trial.enter_context(cluster.seating.without(each.uid for each in room.victims))
                    self._doomed.update(room.victims)
                    for victim in room.victims:
                        for budget in cluster.budgets.covering(victim.cohort):
                            self._allowances[budget] -= 1
            if not groups.short_among(room.pod for room in rooms):
                future.enter_context(trial.pop_all())
                return rooms
        for room in rooms:
            cluster.pods.nominate(room.pod, "")
            self._doomed.difference_update(room.victims)
        self._allowances, self._searches = allowances, {}
        return []

    def _room_for(self, pod: Known, lowest_cost_by: float) -> Room | None:
        cluster, cohort = self._cluster, pod.cohort
        with cluster.seating.without([pod.hold]):
            if pod.nominated and self._admits(Room(pod, pod.nominated, [])):
                return Room(pod, pod.nominated, [])
            pod.insists = False
            cluster.settle()
            # It may fit as things are: room came during the plan, or only its group is short.
            if cohort not in self._searches or self._doomed:
                for _, node in take_in(cluster.engine, {cohort: 1}, (), Strategy.SPREAD, 0).order:
                    if self._admits(Room(pod, node, [])):
                        return Room(pod, node, [])
            if cohort.pod.spec.preemption_policy == "Never":
                return None
            if cohort not in self._searches:
                self._searches = {
                    cohort: Preemption(cluster.engine, cohort, self._tenants, self._allowances)
                }
            if (found := self._searches[cohort].find(lowest_cost_by)) is None:
                return None
            node, counts = found
            # Of alike pods, the youngest have the least to lose.
            youngest = sorted(self._evictable(node), key=lambda each: each.created, reverse=True)
            victims = [
                victim
                for each, count in counts.items()
                for victim in [other for other in youngest if other.cohort is each][:count]
            ]
            return room if self._admits(room := Room(pod, node, victims)) else None

    def _admits(self, room: Room) -> bool:
        cluster = self._cluster
        with cluster.seating.without(victim.uid for victim in room.victims):
            cluster.settle()
            return cluster.engine.occupancy.refusals([(room.pod.cohort, room.node)]) == [None]

    def _evictable(self, node: str) -> list[Known]:
        now = time.monotonic()
        return [
            pod
            for pod in self._cluster.pods.on_node.get(node, ())
            if pod.gone_by is None and pod.spared_until < now and pod not in self._doomed
            if not pod.is_in_doubt
            # A static pod stays whatever happens to its mirror in the API.
            if pod.controller is None or pod.controller.kind != "Node"
        ]

    def _tenants(self, node: str) -> list[Tenant[Cohort]]:
        counts = Counter(pod.cohort for pod in self._evictable(node))
        covered = ((cohort, self._cluster.budgets.covering(cohort)) for cohort in counts)
        # The API server evicts no pod that two budgets cover.
        return [Tenant(c, counts[c], *budgets) for c, budgets in covered if len(budgets) < 2]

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
        """The cluster has moved on since the search, and earlier evictions may have failed."""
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
            cluster.seating.without([*self._leaving(), *holds]),
            cluster.seating.without(each.uid for room in rooms for each in room.victims),
        ):
            cluster.settle()
            is_refused = any(cluster.engine.occupancy.refusals(order))
        return "the cluster has changed" if is_refused else None

    async def clear(self, rooms: Sequence[Room]) -> bool:
        """For rooms to which there was no objection. False if they had to be given up."""
        victims = [(victim, room) for room in rooms for victim in room.victims]
        try:
            for room in rooms if victims else ():
                await self._reports.flush(room.pod)  # Other schedulers heed its nomination.
            for victim, room in victims:
                if room.pod.attempts is not None and victim.gone_by is None:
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

    async def _evict(self, victim: Known, *, is_trial: bool) -> None:
        names = victim.namespace, victim.name, victim.uid
        try:
            await evict(self._client, *names, is_trial=is_trial, guard=self._lease.check)
        except KubeError as error:
            if error.status != 404:
                victim.spared_until = time.monotonic() + _SECONDS_SPARED
                raise

    def _note(self, victim: Known, room: Room) -> None:
        budgets = self._cluster.budgets
        for budget in budgets.covering(victim.cohort):
            # Its controller's count may have come first, and must not be lowered again.
            allowed = budgets.allowances[budget]
            budgets.allowances[budget] = min(allowed, self._allowances.get(budget, allowed))
        self._cluster.pods.evicted(victim)
        self._monitor.count("roost_pods_preempted_total", "Pods evicted to make room for others.")
        log("preempted", pod=victim.title, node=room.node, for_=room.pod.title)
        note = f"Preempted on {room.node} by pod {room.pod.uid}, of priority {room.pod.priority}"
        self._reports.event(victim, "Preempted", "Preempting", note)


def _differ(nominations: dict[Known, str]) -> bool:
    return any(pod.nominated != node for pod, node in nominations.items())
