"""Finds room for pods at the cost of the fewest of lower priority, within disruption budgets."""

import time
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from roost.engine.roster.intake import take_in
from roost.engine.roster.preemption import Preemption, Tenant
from roost.model import Strategy
from roost.scheduler.cluster import Cluster
from roost.scheduler.groups import Groups, Unit, unit_of
from roost.scheduler.pods import Known
from roost.scheduler.seating import Cohort

# The search runs between the watches' events, so it must leave the lease time to be renewed.
_SECONDS_TO_SEARCH = 1


class Room(NamedTuple):
    pod: Known
    node: str
    victims: list[Known]


class Preemptor:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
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
            future.enter_context(cluster.seating.without(cluster.pods.leaving() if hopeful else ()))
            for done, turn in enumerate(hopeful):
                if done and time.monotonic() > deadline:
                    return rooms, [pod for each in hopeful[done:] for pod in each]
                with cluster.news.only_if(partial(_differ, {pod: pod.nominated for pod in turn})):
                    if found := self._room_for_all(turn, groups, future, deadline):
                        rooms.append(found)
        return rooms, []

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


def _differ(nominations: dict[Known, str]) -> bool:
    return any(pod.nominated != node for pod, node in nominations.items())
