"""Replaces one pod once the scheduler holds room for that, and waits for the new one to be ready.

The annotation `roost/move-to` asks for the room, and a condition on the pod answers.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from roost.backends.kubernetes.rebalancer.detaching import detach, reattach
from roost.backends.kubernetes.rebalancer.obstacles import is_ready, maker_of
from roost.clients.http.errors import Unreachable
from roost.clients.kube import KubeClient, KubeError, evict, list_all, object_path
from roost.clients.kube.client import MERGE_PATCH
from roost.formats.kubernetes.objects import PodObject, StatusCondition
from roost.runtime import Backoff, time_limit

_MOVE_TO = "roost/move-to"
_HELD = "roost/DestinationHeld"
_SECONDS_TO_ANSWER = 15
_SECONDS_TO_WITHDRAW = 10
_LOOK_EVERY = 0.1
_decode = msgspec.json.Decoder(PodObject).decode


class Stopped(Exception):
    """A move was not made, or did not end as planned. The message says why, with no full stop."""


class PodMove:
    def __init__(self, client: KubeClient, pod: PodObject, target: str, patience: float) -> None:
        self._client = client
        self._pod = pod
        self._target = target
        self._timeout, self._patience = patience, min(patience, _SECONDS_TO_ANSWER)
        self._path = object_path("Pod", pod.metadata.namespace, pod.metadata.name)
        self._name = f"{pod.metadata.namespace}/{pod.metadata.name}"

    async def make(self, labels: Mapping[str, str], *, starts_first: bool) -> None:
        """`labels` are those of its template. Raises `Stopped` if the move is not made in full."""
        pods = await siblings_of(self._client, self._pod, labels)
        earlier = {each.metadata.uid for each in pods}
        arrival = _Arrival(self._client, self._pod, labels, earlier, self._target, self._timeout)
        is_detached = False
        try:
            await self._ask_for_room()
            if is_detached := starts_first:
                await detach(self._client, self._pod)
                await arrival.wait("stays, since")
            await self._evict(arrival if starts_first else None)
        except BaseException:
            # If this fails too, the scheduler lets the hold lapse.
            with suppress(Stopped, KubeError, Unreachable, TimeoutError):
                async with time_limit(_SECONDS_TO_WITHDRAW):
                    if is_detached:
                        await reattach(self._client, self._pod)
                    if (await self._look()).metadata.annotations.move_to == self._target:
                        await self._annotate(None)
            raise
        await arrival.wait("was evicted, but")

    async def _ask_for_room(self) -> None:
        # An answer to a run that was killed doesn't show that room is held now.
        await self._annotate(None)
        await self._await_scheduler(lambda pod: _answer_of(pod) is None)
        await self._annotate(self._target)
        pod = await self._await_scheduler(lambda pod: _answer_of(pod) is not None)
        answer = _answer_of(pod)
        assert answer is not None
        node, _, why = answer.message.partition(": ")
        if not pod.metadata.annotations.move_to == node == self._target:
            raise Stopped(f"someone else is moving {self._name}")
        if pod.metadata.annotations.on_eviction != self._pod.metadata.annotations.on_eviction:
            raise Stopped(f"the annotations of {self._name} have just changed")
        if answer.status != "True":
            raise Stopped(f"the scheduler can't hold room on {node} for {self._name}: {why}")

    async def _await_scheduler(self, has_answered: Callable[[PodObject], bool]) -> PodObject:
        deadline = time.monotonic() + self._patience
        while not has_answered(pod := await self._look()):
            if time.monotonic() > deadline:
                raise Stopped(
                    f"no `roost scheduler` answered within {self._patience:g} s, "
                    f"so {self._name} was not evicted"
                )
            await asyncio.sleep(_LOOK_EVERY)
        return pod

    async def _annotate(self, node: str | None) -> None:
        while (pod := await self._look()).metadata.annotations.move_to != (node or ""):
            version = pod.metadata.resource_version
            change = {"metadata": {"resourceVersion": version, "annotations": {_MOVE_TO: node}}}
            try:
                await self._client.send("PATCH", self._path, change, MERGE_PATCH)
            except KubeError as error:
                if error.status not in (404, 409):
                    raise
            else:
                return

    async def _look(self) -> PodObject:
        """Stops at a pod that is on its way out, whose replacement must keep the hold."""
        try:
            pod = _decode(await self._client.get(self._path))
        except KubeError as error:
            if error.status != 404:
                raise
            pod = PodObject()
        if pod.metadata.uid != self._pod.metadata.uid or pod.metadata.deletion_timestamp:
            raise Stopped(f"{self._name} was deleted meanwhile")
        return pod

    async def _evict(self, arrival: "_Arrival | None") -> None:
        """With an `arrival`, only while the pod is still detached and its replacement is ready."""
        metadata, deadline = self._pod.metadata, time.monotonic() + self._patience
        names, version = (metadata.namespace, metadata.name, metadata.uid), ""
        while True:
            if arrival is not None:
                await arrival.wait("stays, since")
                if (pod := await self._look()).metadata.controller is not None:
                    raise Stopped(f"someone else has given {self._name} back to its ReplicaSet")
                version = pod.metadata.resource_version
            try:
                return await evict(self._client, *names, version=version)
            except KubeError as error:
                # A budget takes a moment to count a pod that has just become ready.
                if not arrival or error.status not in (409, 429) or time.monotonic() > deadline:
                    said = error.message.rstrip(".")
                    raise Stopped(f"Kubernetes refused to evict {self._name}: {said}") from error
            await asyncio.sleep(_LOOK_EVERY)


def _answer_of(pod: PodObject) -> StatusCondition | None:
    return next((each for each in pod.status.conditions if each.type == _HELD), None)


async def siblings_of(
    client: KubeClient, pod: PodObject, labels: Mapping[str, str]
) -> list[PodObject]:
    """The pods of its controller, whose template has these labels."""
    query = {
        "fieldSelector": f"metadata.namespace={pod.metadata.namespace}",
        "labelSelector": ",".join(f"{key}={value}" for key, value in labels.items()),
    }
    listing = await list_all(client, "Pod", _decode, query)
    return [each for each in listing.items if maker_of(each) == maker_of(pod)]


class _Arrival(NamedTuple):
    """`earlier` has the UIDs of the pods that were there before."""

    client: KubeClient
    old: PodObject
    labels: Mapping[str, str]
    earlier: Collection[str]
    target: str
    seconds: float

    async def wait(self, fate: str) -> None:
        """Raises `Stopped`, saying the old pod's `fate`."""
        deadline, pause, old = time.monotonic() + self.seconds, Backoff(0.05, 1), self.old.metadata
        start = f"{old.namespace}/{old.name} {fate}"
        while True:
            pods = await siblings_of(self.client, self.old, self.labels)
            new = [pod for pod in pods if pod.metadata.uid not in self.earlier and _is_alive(pod)]
            nodes = {pod.spec.node_name for pod in new}
            if nodes and nodes.isdisjoint((self.target, "")):
                raise Stopped(f"{start} its replacement went to {min(nodes)}")
            lingers = any(pod.metadata.uid == old.uid for pod in pods)
            if not (lack := _lack(new, self.target) or "it is still terminating" * lingers):
                return
            if time.monotonic() > deadline:
                raise Stopped(f"{start} after {self.seconds:g} s {lack}")
            await pause.wait()


def _is_alive(pod: PodObject) -> bool:
    return not pod.status.is_finished and not pod.metadata.deletion_timestamp


def _lack(new: Sequence[PodObject], target: str) -> str:
    arrived = [pod for pod in new if pod.spec.node_name == target]
    if not arrived:
        return f"its replacement {new[0].metadata.name} has no node" if new else "none replaces it"
    if not any(map(is_ready, arrived)):
        return f"its replacement {arrived[0].metadata.name} is not ready"
    return ""
