"""Has a pod replaced on whichever node its scheduler picks."""

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec

from roost.backends.draining.cluster import DrainStopped, Setback
from roost.backends.kubernetes.rebalancer.detaching import detach, give_back
from roost.backends.kubernetes.rebalancer.evicting import siblings_of
from roost.backends.kubernetes.rebalancer.obstacles import is_ready
from roost.clients.kube import KubeClient, KubeError, evict, object_path
from roost.formats.kubernetes.controllers import REVISION_LEFT_LABEL
from roost.formats.kubernetes.objects import PodObject
from roost.runtime import Backoff

_SECONDS_FOR_CONTROLLERS = 30  # To make a pod, place it, or count it in a budget.


class PodReplacement:
    """`labels` are those of the pod's template."""

    def __init__(
        self, client: KubeClient, pod: PodObject, labels: Mapping[str, str], timeout: float
    ) -> None:
        self._client, self._pod, self._labels, self._timeout = client, pod, labels, timeout
        self._earlier: set[str] = set()
        self._is_detached = False
        self.node = ""
        """That of the new pod, once it is known."""

    async def start(self, *, stops_first: bool) -> None:
        """A pod that is not ready serves nobody, and its like may never be, so it simply goes."""
        pods = await siblings_of(self._client, self._pod, self._labels)
        self._earlier = {each.metadata.uid for each in pods}
        now = next((each for each in pods if each.metadata.uid == self._pod.metadata.uid), None)
        if now is None or now.metadata.deletion_timestamp:
            raise Setback(f"{name_of(self._pod)} was deleted meanwhile")
        self._pod = now
        if stops_first or not is_ready(now):
            await evict_within_budgets(self._client, now, self._timeout)
        else:
            self._is_detached = True
            await detach(self._client, now)
        await self.await_ready()

    async def await_ready(self) -> None:
        began = since = time.monotonic()
        old, pause = self._pod.metadata, Backoff(0.05, 1)
        while True:
            pods = await siblings_of(self._client, self._pod, self._labels)
            new = [
                each for each in pods if each.metadata.uid not in self._earlier and _is_alive(each)
            ]
            placed = [each for each in new if each.spec.node_name]
            if arrived := [each for each in placed if is_ready(each) or not is_ready(self._pod)]:
                self.node = arrived[0].spec.node_name
                return
            if placed or any(each.metadata.uid == old.uid for each in pods):
                since = time.monotonic()
            is_late = time.monotonic() - since > min(self._timeout, _SECONDS_FOR_CONTROLLERS)
            if self._is_detached and is_late:
                lack = "found no node" if new else "was not made"
                raise Setback(f"the replacement of {name_of(self._pod)} {lack}")
            if (
                self._is_detached
                and placed
                and not await is_up(self._client, placed[0].spec.node_name)
            ):
                raise Setback(f"{placed[0].spec.node_name} went down")
            if is_late and not new:  # Its owner wants fewer by now.
                return
            if time.monotonic() - began > self._timeout:
                fate = "stays" if self._is_detached else "was evicted"
                raise DrainStopped(
                    f"the replacement of {name_of(self._pod)}, which {fate}, "
                    f"is not ready after {self._timeout:g} s"
                )
            await pause.wait()

    async def finish(self) -> None:
        if not self._is_detached:
            return
        await evict_within_budgets(self._client, self._pod, self._timeout, self._detached_version)
        self._is_detached = False

    async def _detached_version(self) -> str:
        """Once it is given back, as by a second drain, its ReplicaSet drops the replacement."""
        if (now := await self._as_it_is()) is None:
            return ""
        if now.metadata.controller is not None or REVISION_LEFT_LABEL not in now.metadata.labels:
            raise Setback(f"someone else has given {name_of(now)} back to its ReplicaSet")
        return now.metadata.resource_version

    async def withdraw(self) -> None:
        now = await self._as_it_is() if self._is_detached else None
        if now is not None and REVISION_LEFT_LABEL in now.metadata.labels:
            await give_back(self._client, now)

    async def _as_it_is(self) -> PodObject | None:
        metadata = self._pod.metadata
        found = await read_object(self._client, "Pod", metadata.namespace, metadata.name)
        return None if found is None else msgspec.convert(found, PodObject)


async def evict_within_budgets(
    client: KubeClient,
    pod: PodObject,
    timeout: float,
    version_of: Callable[[], Awaitable[str]] | None = None,
) -> None:
    """`version_of` is asked before each try, and only that version of the pod is evicted."""
    names = pod.metadata.namespace, pod.metadata.name, pod.metadata.uid
    deadline, pause = time.monotonic() + min(timeout, _SECONDS_FOR_CONTROLLERS), Backoff(0.1, 1)
    while True:
        version = await version_of() if version_of else ""
        try:
            await evict(client, *names, version=version)
        except KubeError as error:
            if error.status in (401, 403):
                raise
            may_pass = error.status == 429 or (error.status == 409 and version)
            if may_pass and time.monotonic() < deadline:
                await pause.wait()
                continue
            # Otherwise it is gone, or a namesake has taken its place.
            if may_pass or error.status not in (404, 409):
                said = error.message.rstrip(".")
                raise Setback(f"Kubernetes refused to evict {name_of(pod)}: {said}") from error
        return


async def is_up(client: KubeClient, name: str) -> bool | None:
    """`None` if there is no such node."""
    if (node := await read_object(client, "Node", "", name)) is None:
        return None
    conditions = node.get("status", {}).get("conditions", ())
    return all(each["status"] == "True" for each in conditions if each["type"] == "Ready")


async def read_object(
    client: KubeClient, kind: str, namespace: str, name: str
) -> dict[str, Any] | None:
    try:
        found: dict[str, Any] = msgspec.json.decode(
            await client.get(object_path(kind, namespace, name))
        )
    except KubeError as error:
        if error.status != 404:
            raise
        return None
    return found


def name_of(pod: PodObject) -> str:
    return f"{pod.metadata.namespace}/{pod.metadata.name}"


def _is_alive(pod: PodObject) -> bool:
    return not pod.status.is_finished and not pod.metadata.deletion_timestamp
