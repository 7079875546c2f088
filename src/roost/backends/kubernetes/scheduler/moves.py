"""Holds the destination of a pod that `roost rebalance --apply` is about to replace."""

import time
from contextlib import suppress

from msgspec import Struct

from roost.backends.kubernetes.scheduler.assignments import Assignment, Role
from roost.backends.kubernetes.scheduler.binding import Binder
from roost.backends.kubernetes.scheduler.cluster import WatchedCluster
from roost.backends.kubernetes.scheduler.lease import Lease
from roost.backends.kubernetes.scheduler.pods import DESTINATION_HELD, KnownPod
from roost.clients.http.errors import Unreachable
from roost.clients.kube import KubeError
from roost.clients.kube.client import STRATEGIC_PATCH
from roost.formats.kubernetes.objects import OwnerReference
from roost.runtime import log

_SECONDS_HELD = 120


class _Move(Struct):
    target: str
    refusal: str | None
    lapses: float
    controller: OwnerReference | None
    is_tried: bool = False


class Moves:
    def __init__(self, lease: Lease, cluster: WatchedCluster, binder: Binder) -> None:
        self._lease, self._cluster, self._binder = lease, cluster, binder
        self._moves: dict[KnownPod, _Move] = {}

    async def answer(self) -> None:
        """Makes each asking pod's condition say how things stand."""
        self.review()
        await self._try_bindings()
        for pod in list(self._cluster.pods.movers):
            move, shown = self._moves.get(pod), pod.condition(DESTINATION_HELD)
            condition = {"type": DESTINATION_HELD, "$patch": "delete"}
            if move is not None:
                said = f"{move.target}: {move.refusal}" if move.refusal else move.target
                status = str(move.refusal is None)
                condition = {"type": DESTINATION_HELD, "status": status, "message": said}
            if pod.gone_by is None and (shown and shown.message) != condition.get("message"):
                patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
                with suppress(KubeError, Unreachable):  # It is asked again at the next look.
                    await self._lease.write("PATCH", f"{pod.path}/status", patch, STRATEGIC_PATCH)

    def review(self) -> None:
        pods, now = self._cluster.pods, time.monotonic()
        for pod, move in list(self._moves.items()):
            is_gone = pod.uid not in pods.by_uid
            if not is_gone and _asked(pod) != move.target:
                self._end(pod)
            elif pod.is_leaving:
                move.lapses = now + _SECONDS_HELD
            if pod in self._moves and move.refusal is None:
                is_let_go = is_gone or pod.gone_by or pod.controller != move.controller
                if is_let_go and (heir := self._heir_of(pod, move.controller)):
                    pods.nominate(heir, move.target, insists=True)
                    self._release(pod, "its replacement has come")
                elif now > move.lapses:
                    self._release(pod, "the hold has lapsed")
            if is_gone and move.refusal is not None:
                self._end(pod)
        for pod in pods.movers:
            if pod not in self._moves and (target := _asked(pod)):
                self._begin(pod, target)

    async def _try_bindings(self) -> None:
        """What admission says to the pod's own binding, it is likely to say to its replacement."""
        new = {p: move for p, move in self._moves.items() if not (move.is_tried or move.refusal)}
        refused = await self._binder.try_out((pod, move.target) for pod, move in new.items())
        for pod, move in new.items():
            move.is_tried = True
            if pod in refused:
                self._release(pod, refused[pod])
                log("hold-refused", pod=pod.title, node=move.target, why=refused[pod])

    def _begin(self, pod: KnownPod, target: str) -> None:
        cluster = self._cluster
        with cluster.assignments.without([pod.uid]):
            cluster.settle()
            cluster.read_again([pod.cohort])
            order = [(pod.cohort, target)]
            (refusal,) = cluster.engine.occupancy.refusals(order, cluster.assignments.holds)
        if pod.controller is None:
            refusal = "nothing would replace the pod"
        refusal = pod.cohort.fault or refusal
        self._moves[pod] = _Move(target, refusal, time.monotonic() + _SECONDS_HELD, pod.controller)
        if refusal is None:
            hold = cluster.assignments.stand_in(pod.cohort, Role.REPLACEMENT)
            cluster.assignments.assign((pod.uid, Role.REPLACEMENT), Assignment(hold, target))
        log("hold-refused" if refusal else "held", pod=pod.title, node=target, why=refusal)

    def _heir_of(self, pod: KnownPod, controller: OwnerReference | None) -> KnownPod | None:
        keeps_its_name = controller is not None and controller.kind == "StatefulSet"
        heirs = (
            each
            for each in self._cluster.pods.pending
            if (each.namespace, each.controller) == (pod.namespace, controller)
            and not each.nominated
            and (each.name == pod.name or not keeps_its_name)
        )
        return max(heirs, key=lambda each: each.created, default=None)

    def _release(self, pod: KnownPod, why: str) -> None:
        self._moves[pod].refusal = why
        self._cluster.assignments.assign((pod.uid, Role.REPLACEMENT), None)
        self._cluster.changes.room_freed()

    def _end(self, pod: KnownPod) -> None:
        self._release(pod, "it is over")
        del self._moves[pod]


def _asked(pod: KnownPod) -> str:
    return pod.pod.metadata.annotations.move_to if pod.pod else ""
