"""Finds room for pods at the cost of those of lower priority, within disruption budgets."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from roost.backends.kubernetes.scheduler.assignments import Cohort
from roost.backends.kubernetes.scheduler.cluster import WatchedCluster
from roost.backends.kubernetes.scheduler.groups import (
    GroupName,
    Groups,
    Unit,
    group_of,
    group_of_cohort,
    unit_of,
)
from roost.backends.kubernetes.scheduler.pods import KnownPod
from roost.engine.search.batch import plan_batch
from roost.engine.search.preempt import Preemption
from roost.model import Strategy

# The search runs between the watches' events, so it must leave the lease time to be renewed.
_SECONDS_TO_SEARCH = 1


class Room(NamedTuple):
    pod: KnownPod
    node: str
    victims: list[KnownPod]


class Preemptor:
    def __init__(self, cluster: WatchedCluster) -> None:
        self._cluster = cluster
        self._budgets = cluster.budgets.to_spend()
        self._searches: dict[Cohort, Preemption[Cohort]] = {}
        self._doomed: set[KnownPod] = set()
        self._gangs: dict[GroupName, list[KnownPod]] = {}

    def find_room(
        self, pods: Sequence[KnownPod], groups: Groups
    ) -> tuple[list[list[Room]], list[KnownPod]]:
        """Nominates nodes for each unit that it can. Also returns the pods that time ran out on.

        It judges the cluster as it will be once the pods that are terminating have gone.
        """
        cluster, deadline = self._cluster, time.monotonic() + _SECONDS_TO_SEARCH
        self._budgets, self._searches = cluster.budgets.to_spend(), {}
        self._doomed, self._gangs = set(), defaultdict(list)
        turns: dict[Unit, list[KnownPod]] = {}
        for pod in pods:
            turns.setdefault(unit_of(pod), []).append(pod)
        assigned = (
            cohort for cohort, placed in cluster.engine.occupancy.replicas.items() if placed
        )
        lowest = min((cohort.pod.spec.priority or 0 for cohort in assigned), default=2**63)
        hopeful = [t for t in turns.values() if any(p.nominated or p.priority > lowest for p in t)]
        for member in cluster.pods.by_uid.values() if hopeful else ():
            if member.node and member.gone_by is None and (group := group_of(member)):
                self._gangs[group].append(member)
        rooms: list[list[Room]] = []
        with ExitStack() as future:
            future.enter_context(
                cluster.assignments.without(cluster.pods.leaving() if hopeful else ())
            )
            for done, turn in enumerate(hopeful):
                if done and time.monotonic() > deadline:
                    return rooms, [pod for each in hopeful[done:] for pod in each]
                with cluster.changes.only_if(
                    partial(_differ, {pod: pod.nominated for pod in turn})
                ):
                    if found := self._room_for_all(turn, groups, future, deadline):
                        rooms.append(found)
        return rooms, []

    def _room_for_all(
        self, pods: Sequence[KnownPod], groups: Groups, future: ExitStack, deadline: float
    ) -> list[Room]:
        """For a whole group, or for none of it."""
        cluster, left, rooms = self._cluster, dict(self._budgets.left), []
        with ExitStack() as trial:
            for pod in pods:
                room = self._room_for(pod, lowest_cost_by=deadline)
                cluster.pods.nominate(
                    pod, room.node if room else "", insists=pod.insists and bool(room)
                )
                if room is not None:
                    rooms.append(room)
                    trial.enter_context(
                        cluster.assignments.without(each.uid for each in room.victims)
                    )
                    self._doomed.update(room.victims)
                    for victim in room.victims:
                        self._budgets.spend(cluster.engine.occupancy.workloads[victim.cohort])
            if not groups.short_among(room.pod for room in rooms):
                future.enter_context(trial.pop_all())
                return rooms
        for room in rooms:
            cluster.pods.nominate(room.pod, "")
            self._doomed.difference_update(room.victims)
        self._budgets.left, self._searches = left, {}
        return []

    def _room_for(self, pod: KnownPod, lowest_cost_by: float) -> Room | None:
        cluster, cohort = self._cluster, pod.cohort
        with cluster.assignments.without([pod.hold]):
            if pod.nominated and self._admits(Room(pod, pod.nominated, [])):
                return Room(pod, pod.nominated, [])
            pod.insists = False
            cluster.settle()
            # It may fit as things are: room came during the plan, or only its group is short.
            if cohort not in self._searches or self._doomed:
                for _, node in plan_batch(
                    cluster.engine, {cohort: 1}, (), Strategy.SPREAD, 0
                ).order:
                    if self._admits(Room(pod, node, [])):
                        return Room(pod, node, [])
            if cohort.pod.spec.preemption_policy == "Never":
                return None
            engine = cluster.engine
            engine.flush()
            if cohort not in self._searches:
                evictable = partial(self._count_evictable, pod)
                search = Preemption(
                    engine, engine.by_key.__getitem__, cohort, evictable, self._budgets, self._toll
                )
                self._searches = {cohort: search}
            if (found := self._searches[cohort].find(lowest_cost_by)) is None:
                return None
            node, counts = found
            # Of alike pods, the youngest have the least to lose.
            youngest = sorted(
                self._evictable(pod, node), key=lambda each: each.created, reverse=True
            )
            victims = [
                victim
                for each, count in counts.items()
                for victim in [other for other in youngest if other.cohort is each][:count]
            ]
            # A part of a gang would only hold room, and wait for the rest.
            groups = dict.fromkeys(filter(None, map(group_of, victims)))
            mates = (each for group in groups for each in self._gangs[group])
            room = Room(pod, node, list(dict.fromkeys([*victims, *mates])))
            return room if self._admits(room) else None

    def _toll(self, victims: Counter[Cohort]) -> int:
        groups = set(filter(None, map(group_of_cohort, victims)))
        alone = sum(count for cohort, count in victims.items() if not group_of_cohort(cohort))
        return alone + sum(len(self._gangs[group]) for group in groups)

    def _admits(self, room: Room) -> bool:
        cluster = self._cluster
        with cluster.assignments.without(victim.uid for victim in room.victims):
            cluster.settle()
            return cluster.engine.occupancy.refusals([(room.pod.cohort, room.node)]) == [None]

    def _evictable(self, newcomer: KnownPod, node: str) -> list[KnownPod]:
        pods = list(filter(self._may_go, self._cluster.pods.on_node.get(node, ())))
        groups = set(filter(None, map(group_of, pods)))
        staying = {group for group in groups if not self._may_go_whole(group, newcomer)}
        return [pod for pod in pods if group_of(pod) not in staying] if staying else pods

    def _may_go(self, pod: KnownPod) -> bool:
        return (
            pod.gone_by is None
            and pod.spared_until < time.monotonic()
            and pod not in self._doomed
            and not pod.is_in_doubt
            # A static pod stays whatever happens to its mirror in the API.
            and (pod.controller is None or pod.controller.kind != "Node")
        )

    def _may_go_whole(self, group: GroupName, newcomer: KnownPod) -> bool:
        members, workloads = self._gangs[group], self._cluster.engine.occupancy.workloads
        if not all(self._may_go(pod) and pod.priority < newcomer.priority for pod in members):
            return False
        covering = [self._budgets.covering(workloads[pod.cohort]) for pod in members]
        spent = Counter(budget for each in covering for budget in each)
        return all(len(each) < 2 for each in covering) and all(
            count <= self._budgets.left[budget] for budget, count in spent.items()
        )

    def _count_evictable(self, newcomer: KnownPod, node: str) -> Counter[Cohort]:
        return Counter(pod.cohort for pod in self._evictable(newcomer, node))


def _differ(nominations: dict[KnownPod, str]) -> bool:
    return any(pod.nominated != node for pod, node in nominations.items())
