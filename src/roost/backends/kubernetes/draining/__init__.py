"""Kubernetes' part in a drain, for any scheduler's pods: cordon, replace, and evict."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from roost.backends.draining.cluster import DrainStopped, NodeMark, Setback, Sight, read_mark
from roost.backends.kubernetes.draining.replacing import (
    PodReplacement,
    evict_within_budgets,
    is_up,
    name_of,
    read_object,
)
from roost.backends.kubernetes.rebalancer.admission import insist_on_replaceable
from roost.backends.kubernetes.rebalancer.evicting import PodMove, Stopped
from roost.backends.kubernetes.rebalancer.obstacles import is_ready, maker_of
from roost.backends.kubernetes.rebalancer.snapshot import Snapshot, read_snapshot
from roost.clients.http.errors import Unreachable
from roost.clients.kube import KubeClient, KubeError, list_all, object_path
from roost.clients.kube.client import MERGE_PATCH
from roost.formats.kubernetes.objects import PodObject
from roost.inputs.assembly import dead_nodes
from roost.model import Change, MovePolicy, NodeState, Stay
from roost.runtime import Backoff, time_limit

_MARK = "roost/drain"
_SECONDS_TO_WITHDRAW = 40
_decode = msgspec.json.Decoder(PodObject).decode


class DrainedKubernetes:
    _snapshot: Snapshot

    def __init__(self, client: KubeClient, timeout: float) -> None:
        self._client, self._timeout = client, timeout
        self._taken: set[str] = set()
        """The UIDs of the last look's pods that have been dealt with."""

    async def recover(self) -> None:
        """The command gives detached pods back before it plans, since they would block the plan."""

    async def look(self) -> Sight:
        snapshot = self._snapshot = await read_snapshot(self._client, for_a_drain=True)
        problem, dead = snapshot.problem, dead_nodes(snapshot.problem.nodes)
        self._taken.clear()
        nodes = (replace(n, state=NodeState.DOWN) if n.name in dead else n for n in problem.nodes)
        short = _short_in(snapshot)
        return Sight(
            replace(problem, nodes=tuple(nodes)),
            {node.name: node.state for node in problem.nodes},
            {n.metadata.name: read_mark(n.metadata.annotations.drain) for n in snapshot.nodes},
            short,
            partial(_why_not_now, snapshot, short),
        )

    async def set_node(self, name: str, state: NodeState | None, mark: NodeMark | None) -> None:
        change: dict[str, object] = {"metadata": {"annotations": {_MARK: mark and str(mark)}}}
        if state is not None:
            change["spec"] = {"unschedulable": state is not NodeState.READY or None}
        await self._client.send("PATCH", object_path("Node", "", name), change, MERGE_PATCH)

    async def move(self, step: Sequence[Change]) -> list[str]:
        pods = [self._pod_of(change) for change in step]
        await self._insist_on_replaceable(
            pod for change, pod in zip(step, pods, strict=True) if change.stops_first
        )
        if len(step) == 1 and step[0].workload in self._snapshot.steerable and is_ready(pods[0]):
            return [await self._move_to_held_room(step[0], pods[0])]
        replacements = [
            PodReplacement(self._client, pod, self._snapshot.labels_of(pod), self._timeout)
            for pod in pods
        ]
        try:
            for change, each in zip(step, replacements, strict=True):
                await each.start(stops_first=change.stops_first)
            for each in replacements:  # The first may have failed while a later one started.
                await each.await_ready()
            for each in reversed(replacements):
                await each.finish()
        except BaseException:
            with suppress(KubeError, Unreachable, TimeoutError):
                async with time_limit(_SECONDS_TO_WITHDRAW):
                    await asyncio.gather(*(each.withdraw() for each in replacements))
            raise
        return [each.node for each in replacements]

    async def _insist_on_replaceable(self, pods: Iterable[PodObject]) -> None:
        try:
            for pod in pods:
                await insist_on_replaceable(self._client, pod, self._timeout)
        except Stopped as why:  # No other plan would get round it.
            raise DrainStopped(str(why)) from why

    def _pod_of(self, change: Change) -> PodObject:
        assert change.source is not None
        node = self._snapshot.problem.nodes[change.source].name
        for pod in sorted(self._snapshot.pods[change.workload], key=is_ready):
            if pod.spec.node_name == node and pod.metadata.uid not in self._taken:
                self._taken.add(pod.metadata.uid)
                return pod
        raise Setback("the next pod to move is one that has only just been made")

    async def _move_to_held_room(self, change: Change, pod: PodObject) -> str:
        assert change.target is not None
        target = self._snapshot.problem.nodes[change.target].name
        try:
            move = PodMove(self._client, pod, target, self._timeout)
            await move.make(self._snapshot.labels_of(pod), starts_first=not change.stops_first)
        except Stopped as why:
            raise Setback(str(why)) from why
        return target

    async def empty(self, names: Sequence[str], stops: Sequence[Change]) -> None:
        problem, stopping = self._snapshot.problem, list(map(self._pod_of, stops))
        await self._insist_on_replaceable(stopping)
        for pod in stopping:
            await evict_within_budgets(self._client, pod, self._timeout)
        dead = set(dead_nodes(problem.nodes)).intersection(names)
        for workload, pods in zip(problem.workloads, self._snapshot.pods, strict=True):
            # Kubernetes would replace them too, but only after some minutes.
            if workload.move is not MovePolicy.NEVER or workload.stay is Stay.ONLY_READY:
                for pod in (each for each in pods if each.spec.node_name in dead):
                    with suppress(Setback):
                        await evict_within_budgets(self._client, pod, 0)
        deadline, pause = time.monotonic() + self._timeout, Backoff(0.1, 2)
        for name in names:
            while leaving := await self._terminating_on(name):
                if time.monotonic() > deadline:
                    raise DrainStopped(f"{leaving} is still terminating after {self._timeout:g} s")
                await pause.wait()

    async def _terminating_on(self, node: str) -> str:
        """No pod ends while its node is dead."""
        query = {"fieldSelector": f"spec.nodeName={node}"}
        pods = (await list_all(self._client, "Pod", _decode, query)).items
        leaving = [p for p in pods if p.metadata.deletion_timestamp and not p.status.is_finished]
        return name_of(leaving[0]) if leaving and await is_up(self._client, node) else ""

    async def await_return(self, name: str) -> bool:
        """`Ready` outlasts a kubelet by most of a minute, so its lease must be renewed too."""
        renewals, pause = set[str](), Backoff(0.2, 1)
        while True:
            try:
                lease = await read_object(self._client, "Lease", "kube-node-lease", name) or {}
                renewals.add(lease.get("spec", {}).get("renewTime", ""))
                if (ready := await is_up(self._client, name)) is None or (
                    ready and len(renewals) > 1
                ):
                    return bool(ready)
            except (Unreachable, KubeError) as error:  # The node may be the API server's.
                if isinstance(error, KubeError) and error.status < 500:
                    raise
            await pause.wait()


def _short_in(snapshot: Snapshot) -> frozenset[str]:
    """A pod on a dead node is terminating for good, though its owner may have replaced it."""
    return snapshot.lacking.union(
        workload.name
        for workload, pods in zip(snapshot.problem.workloads, snapshot.pods, strict=True)
        if not (workload.terminating and maker_of(pods[0]) in snapshot.controllers)
        and not all(map(is_ready, pods))
    )


def _why_not_now(snapshot: Snapshot, short: frozenset[str], move: Change) -> str:
    """With no budget, only this keeps a second run from evicting a second pod too soon."""
    assert move.source is not None
    problem = snapshot.problem
    workload, node = problem.workloads[move.workload], problem.nodes[move.source].name
    if not move.stops_first or workload.name not in short:
        return ""
    there = (pod for pod in snapshot.pods[move.workload] if pod.spec.node_name == node)
    if not all(map(is_ready, there)) or any(each.covers(workload) for each in problem.budgets):
        return ""
    return "not all its pods are ready, and no disruption budget says how many it can spare"
