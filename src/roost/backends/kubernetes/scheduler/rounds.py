"""One try for the pods that are due: plan, verify, bind, and see to those that are left."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain

from msgspec import Struct

from roost.backends.kubernetes.scheduler.assignments import Cohort
from roost.backends.kubernetes.scheduler.binding import Binder, Binding
from roost.backends.kubernetes.scheduler.changes import counts_on
from roost.backends.kubernetes.scheduler.claims import VolumeBinder
from roost.backends.kubernetes.scheduler.cluster import WatchedCluster
from roost.backends.kubernetes.scheduler.evicting import Evictor
from roost.backends.kubernetes.scheduler.groups import Groups, Unit, group_of, unit_of
from roost.backends.kubernetes.scheduler.pods import KnownPod
from roost.backends.kubernetes.scheduler.preempting import Preemptor, Room
from roost.backends.kubernetes.scheduler.queue import Queue
from roost.backends.kubernetes.scheduler.reports import SCHEDULER_ERROR, UNSCHEDULABLE, Reporter
from roost.clients.http.errors import Unreachable
from roost.clients.kube import KubeError
from roost.engine.search.batch import BatchPlan, plan_batch
from roost.engine.search.bind_order import Lane, lanes_of
from roost.model import RuleReason, Strategy
from roost.runtime import Monitor, in_background, log

_MOST_SEARCHES_FOR_VICTIMS = 4


class Components(Struct, frozen=True):
    """What lasts from round to round."""

    cluster: WatchedCluster
    queue: Queue
    binder: Binder
    claims: VolumeBinder
    preemptor: Preemptor
    evictor: Evictor
    reports: Reporter
    monitor: Monitor
    strategy: Strategy
    time_limit: float


async def schedule(parts: Components, due: Sequence[KnownPod]) -> None:
    """`due` comes highest priority first.

    Pods that the API server still refuses go last, and hold no room. Or they would take the same
    room in every plan, and keep others out for good.
    """
    nodes = parts.cluster.engine.occupancy.nodes
    last = ((pod, pod.attempts.refused_on) for pod in due if pod.attempts)
    refused = await parts.binder.try_out((pod, node) for pod, node in last if node in nodes)
    refusals = {unit_of(pod): why for pod, why in refused.items()}
    barred = [pod for pod in due if unit_of(pod) in refusals] if refusals else []
    for pod in barred:
        parts.cluster.pods.nominate(pod, "")
    await _by_priority(parts, [pod for pod in due if unit_of(pod) not in refusals], {})
    await _by_priority(parts, barred, refusals)


async def _by_priority(
    parts: Components, due: Sequence[KnownPod], refusals: Mapping[Unit, str]
) -> None:
    """Room held for a pod is open to those above it."""
    cluster = parts.cluster
    while due := [pod for pod in due if pod in cluster.pods.pending]:
        weaker = [pod for pod in cluster.pods.nominees if pod.priority < due[0].priority]
        floor = max((pod.priority for pod in weaker), default=due[-1].priority - 1)
        groups = {group_of(pod) for pod in due if pod.priority > floor} - {None}
        now = {pod: None for pod in due if pod.priority > floor or group_of(pod) in groups}
        with cluster.assignments.without(pod.hold for pod in weaker):
            await _Round(parts, list(now), refusals).run()
        due = [pod for pod in due if pod not in now]


class _Round:
    def __init__(
        self, parts: Components, pods: Sequence[KnownPod], refusals: Mapping[Unit, str]
    ) -> None:
        self._parts, self._cluster, self._pods = parts, parts.cluster, pods
        self._refusals = refusals
        self._epoch = parts.queue.epoch
        cohorts = dict.fromkeys(pod.cohort for pod in pods)
        self._cluster.read_again([cohort for cohort in cohorts if cohort.pod.spec.volumes])
        self._groups = Groups(pods, self._cluster)
        self._cohort_of = {pod: pod.cohort for pod in pods}
        self._conflicts: dict[KnownPod, Sequence[RuleReason]] = {}
        """For those that don't fit."""

    async def run(self) -> None:
        ready = []
        for pod in self._pods:
            if pod.cohort.fault:
                self._park(pod, pod.cohort.fault, reason="Unsupported")
            elif fault := self._groups.fault(pod):
                self._park(pod, fault)
            else:
                ready.append(pod)
                continue
            self._cluster.pods.nominate(pod, "")
        held = {group_of(pod) for pod in ready if pod.nominated} - {None}
        nominees = {pod: None for pod in ready if pod.nominated or group_of(pod) in held}
        if nominees:
            with self._cluster.assignments.without(pod.hold for pod in nominees):
                await self._place_nominees(list(nominees))
        await self._place([pod for pod in ready if pod not in nominees])
        await self._see_to_the_rest()

    async def _place_nominees(self, pods: Sequence[KnownPod]) -> None:
        """Each goes to its room if that is free by now; or else, unless it insists, anywhere."""
        nominations = [Binding(pod, pod.cohort, pod.nominated) for pod in pods if pod.nominated]
        admitted = {each.pod: each for each in self._verified(nominations)}
        others = [pod for pod in pods if pod not in admitted]
        waiting = {unit_of(pod) for pod in others if pod.insists}
        await self._carry_out(list(admitted.values()))
        self._conflicts |= {pod: () for pod in others if unit_of(pod) in waiting}
        # Room held for those who are still waiting must count again.
        free = [pod for pod in others if pod not in self._conflicts]
        self._cluster.assignments.leave_out((p.hold for p in {*pods} - {*free}), again=False)
        await self._place(free)

    async def _place(self, pods: Sequence[KnownPod]) -> None:
        parts, cluster = self._parts, self._cluster
        self._count_groups()
        pods = [pod for pod in self._current(pods) if not self._waits_out_a_doubt(pod)]
        short = self._groups.short_among(pods)
        for pod in (pod for pod in pods if group_of(pod) in short):
            self._park(pod, "it waits for the rest of its group")
        if not (pods := [pod for pod in pods if group_of(pod) not in short]) or cluster.unseen:
            return
        wanted, gangs = Counter(pod.cohort for pod in pods), self._groups.gangs(pods)
        started, epoch = time.monotonic(), parts.queue.epoch
        batch: BatchPlan[Cohort] = await in_background(
            lambda: plan_batch(cluster.engine, wanted, gangs, parts.strategy, parts.time_limit)
        )
        seconds = time.monotonic() - started
        parts.monitor.gauge("roost_plan_seconds", "How long the last plan took.", seconds)
        log("planned", pods=len(pods), placed=len(batch.order), seconds=seconds)
        unplaced: dict[Cohort, deque[KnownPod]] = defaultdict(deque)
        for pod in pods:
            unplaced[self._cohort_of[pod]].append(pod)
        plan = [Binding(unplaced[each].popleft(), each, node) for each, node in batch.order]
        self._conflicts |= {p: batch.conflicts[c] for c, rest in unplaced.items() for p in rest}
        admitted = self._verified(plan)
        if epoch == parts.queue.epoch:  # Planning again at once would give the same answer.
            for each in set(plan) - set(admitted):
                self._park(each.pod, f"{each.node} was chosen, but it can't be relied on yet")
        await self._carry_out(admitted)

    def _waits_out_a_doubt(self, pod: KnownPod) -> bool:
        if doubtful := self._doubt_for(pod.cohort):
            why = f"its rules depend on whether {doubtful.title} was bound, which is not yet known"
            self._park(pod, why, reason=SCHEDULER_ERROR)
        return doubtful is not None

    def _doubt_for(self, cohort: Cohort) -> KnownPod | None:
        """Any of the bindings in doubt may land, and a hard Near or Spread must hold either way."""
        return next((p for p in self._cluster.pods.in_doubt if counts_on(cohort, p.cohort)), None)

    def _count_groups(self) -> None:
        self._cluster.settle()
        self._groups = Groups(self._current(self._pods), self._cluster)

    def _current(self, pods: Sequence[KnownPod]) -> list[KnownPod]:
        pending = self._cluster.pods.pending
        return [pod for pod in pods if pod in pending and pod.cohort is self._cohort_of[pod]]

    def _verified(self, plan: Sequence[Binding]) -> list[Binding]:
        """What the independent checker admits of it, in the cluster as it is at this moment."""
        cluster = self._cluster
        cluster.settle()
        if cluster.unseen:
            return []
        left = [each for each in plan if each.is_current and not self._doubt_for(each.cohort)]
        while left:
            order = [(each.cohort, each.node) for each in left]
            refusals = cluster.engine.occupancy.refusals(order, cluster.assignments.holds)
            left = [each for each, why in zip(left, refusals, strict=True) if why is None]
            if not (short := self._groups.short_among(each.pod for each in left)):
                break
            left = [each for each in left if group_of(each.pod) not in short]
        return left

    async def _carry_out(self, plan: Sequence[Binding]) -> None:
        parts, cluster = self._parts, self._cluster
        if members := [each for each in plan if group_of(each.pod)]:
            plan = await self._without_refused(members, plan)
        lacking = {unit_of(each.pod) for each in plan if parts.claims.unbound(each.pod)}
        waiting = [each for each in plan if unit_of(each.pod) in lacking]
        if waiting:  # The others may have counted on them.
            plan = self._verified([each for each in plan if unit_of(each.pod) not in lacking])
        lanes = self._lanes(plan)
        for pod, _, node in waiting:
            cluster.pods.nominate(pod, node, insists=True)
        for pod, why in (await parts.binder.bind(plan, lanes)).items():
            self._park_as_refused(pod, why)
        for each in waiting:
            await self._ask_for_volumes(each)

    async def _without_refused(
        self, members: Sequence[Binding], plan: Sequence[Binding]
    ) -> list[Binding]:
        """A binding is final, so those of a group's members are all tried before any is made."""
        refused = await self._parts.binder.try_out((each.pod, each.node) for each in members)
        left = self._verified([each for each in plan if each.pod not in refused])
        whys = {unit_of(pod): f"{pod.name}: {why}" for pod, why in refused.items()}
        for pod, _, _ in set(members) - set(left):
            if why := whys.get(unit_of(pod)):
                self._park_as_refused(pod, f"its group waits for {why}")
        return left

    def _lanes(self, plan: Sequence[Binding]) -> list[Lane]:
        """Held room doesn't count, or a pod might go before the peer that the plan gives it."""
        cluster = self._cluster
        with cluster.assignments.without(cluster.assignments.holders() if plan else ()):
            cluster.settle()
            return lanes_of(cluster.engine, [(each.cohort, each.node) for each in plan])

    async def _ask_for_volumes(self, placement: Binding) -> None:
        pod, _, node = placement
        try:
            if not placement.is_current or not await self._parts.claims.prepare(pod, node):
                return self._cluster.pods.nominate(pod, "")
            claims = ", ".join(self._parts.claims.unbound(pod)) or "those of its group"
            why = f"room is held on {node} until these claims are bound: {claims}"
        except (KubeError, Unreachable) as error:
            self._cluster.changes.room_freed()
            why = f"room is held on {node}, but its volumes could not be asked for: {error}"
        return self._park(pod, why, reason="WaitingForVolumes")

    async def _see_to_the_rest(self) -> None:
        """Victims that are spared for one pod's sake may do for another, so it searches again."""
        left = [pod for pod in self._pods if pod in self._conflicts]
        for _ in range(_MOST_SEARCHES_FOR_VICTIMS):
            if not (left := self._current(left)) or self._cluster.unseen:
                return
            self._count_groups()
            turns, untried = self._parts.preemptor.find_room(left, self._groups)
            seen_to = {*untried, *(room.pod for turn in turns for room in turn)}
            left = [pod for pod in left if pod not in seen_to]
            later, is_final = deque(turns), True
            while later:
                is_final &= await self._evict_for(later.popleft(), chain.from_iterable(later))
            if is_final:
                break
        for pod in left:
            if why := self._refusals.get(unit_of(pod)):  # One more node would not help.
                self._park(pod, why, reason=SCHEDULER_ERROR)
            else:
                self._park(pod, *_explained(pod, self._conflicts[pod]))

    async def _evict_for(self, rooms: Sequence[Room], later: Iterable[Room]) -> bool:
        """False if the rooms were given up."""
        evictor = self._parts.evictor
        objection = await evictor.objection(rooms, later)
        for pod, node, _ in rooms:
            why, gist = _explained(pod, self._conflicts[pod])
            if objection is not None:
                why, gist = f"{why}. Nothing is evicted on {node}: {objection}", (gist, node)
            self._park(pod, why, gist)
        return objection is None and await evictor.clear(rooms)

    def _park_as_refused(self, pod: KnownPod, why: str) -> None:
        self._park(pod, why, reason=SCHEDULER_ERROR)
        self._cluster.changes.room_freed()

    def _park(
        self, pod: KnownPod, why: str, gist: Hashable = None, reason: str = UNSCHEDULABLE
    ) -> None:
        if pod in self._cluster.pods.pending and pod.cohort is self._cohort_of[pod]:
            self._parts.queue.park(pod, self._epoch)
            self._parts.reports.pending(pod, why[0].upper() + why[1:] + ".", gist, reason)


def _explained(pod: KnownPod, conflict: Sequence[RuleReason]) -> tuple[str, Hashable]:
    group = group_of(pod)
    why = f"group {group[1]} doesn't fit as a whole" if group else "no node admits the pod"
    if pod.nominated:
        why = f"room is held on {pod.nominated}, where it waits for other pods to go"
    rules = "".join(f". {each.origin.text} rules out {each.why}" for each in conflict)
    return why + rules, tuple(each.origin.text for each in conflict) or why
