"""Evicts one pod, once the scheduler says that it holds room for the replacement.

The annotation `roost/move-to` asks for that, and a condition on the pod answers.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from roost.formats.kubernetes.objects import Condition, Pod
from roost.kube import KubeClient, KubeError, evict, object_path
from roost.kube.client import MERGE_PATCH
from roost.rebalancer.errors import Stopped
from roost.runtime import time_limit
from roost.wire.errors import Unreachable

_MOVE_TO = "roost/move-to"
_HELD = "roost/DestinationHeld"
_SECONDS_TO_ANSWER = 15
_SECONDS_TO_WITHDRAW = 10
_LOOK_EVERY = 0.1
_decode = msgspec.json.Decoder(Pod).decode


class Eviction:
    def __init__(self, client: KubeClient, pod: Pod, target: str, patience: float) -> None:
        self._client = client
        self._pod = pod
        self._target = target
        self._patience = min(patience, _SECONDS_TO_ANSWER)
        self._path = object_path("Pod", pod.metadata.namespace, pod.metadata.name)
        self._name = f"{pod.metadata.namespace}/{pod.metadata.name}"

    async def make(self) -> None:
        """Raises `Stopped` if the pod stays."""
        try:
            await self._ask_for_room()
            await self._evict()
        except BaseException:
            # If this fails too, the scheduler lets the hold lapse.
            with suppress(Stopped, KubeError, Unreachable, TimeoutError):
                async with time_limit(_SECONDS_TO_WITHDRAW):
                    if (await self._look()).metadata.annotations.move_to == self._target:
                        await self._annotate(None)
            raise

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

    async def _await_scheduler(self, has_answered: Callable[[Pod], bool]) -> Pod:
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

    async def _look(self) -> Pod:
        """Stops at a pod that is on its way out, whose replacement must keep the hold."""
        try:
            pod = _decode(await self._client.get(self._path))
        except KubeError as error:
            if error.status != 404:
                raise
            pod = Pod()
        if pod.metadata.uid != self._pod.metadata.uid or pod.metadata.deletion_timestamp:
            raise Stopped(f"{self._name} was deleted meanwhile")
        return pod

    async def _evict(self) -> None:
        metadata = self._pod.metadata
        try:
            await evict(self._client, metadata.namespace, metadata.name, metadata.uid)
        except KubeError as error:
            said = error.message.rstrip(".")
            raise Stopped(f"Kubernetes refused to evict {self._name}: {said}") from error


def _answer_of(pod: Pod) -> Condition | None:
    return next((each for each in pod.status.conditions if each.type == _HELD), None)
