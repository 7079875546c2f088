"""Waits for an evicted pod to be gone, and for its replacement to be ready."""

import time
from collections.abc import Collection, Mapping, Sequence

import msgspec

from roost.formats.kubernetes.objects import Pod
from roost.kube import KubeClient, list_all
from roost.rebalancer.errors import Stopped
from roost.rebalancer.obstacles import is_ready, maker_of
from roost.runtime import Backoff

_decode = msgspec.json.Decoder(Pod).decode


async def siblings_of(client: KubeClient, pod: Pod, labels: Mapping[str, str]) -> list[Pod]:
    """The pods of its controller, whose template has these labels."""
    query = {
        "fieldSelector": f"metadata.namespace={pod.metadata.namespace}",
        "labelSelector": ",".join(f"{key}={value}" for key, value in labels.items()),
    }
    listing = await list_all(client, "Pod", _decode, query)
    return [each for each in listing.items if maker_of(each) == maker_of(pod)]


async def await_arrival(
    client: KubeClient,
    evicted: Pod,
    labels: Mapping[str, str],
    earlier: Collection[str],
    target: str,
    seconds: float,
) -> None:
    """`earlier` has the UIDs of the pods that were there before. Raises `Stopped`."""
    deadline, pause = time.monotonic() + seconds, Backoff(0.05, 1)
    name = f"{evicted.metadata.namespace}/{evicted.metadata.name}"
    while True:
        pods = await siblings_of(client, evicted, labels)
        new = [pod for pod in pods if pod.metadata.uid not in earlier and _is_alive(pod)]
        nodes = {pod.spec.node_name for pod in new}
        if nodes and nodes.isdisjoint((target, "")):
            raise Stopped(f"{name} was evicted, but its replacement went to {min(nodes)}")
        lingers = any(pod.metadata.uid == evicted.metadata.uid for pod in pods)
        lack = _lack(new, target) or ("it is still terminating" if lingers else "")
        if not lack:
            return
        if time.monotonic() > deadline:
            raise Stopped(f"{name} was evicted, but after {seconds:g} s {lack}")
        await pause.wait()


def _is_alive(pod: Pod) -> bool:
    return not pod.status.is_finished and not pod.metadata.deletion_timestamp


def _lack(new: Sequence[Pod], target: str) -> str:
    arrived = [pod for pod in new if pod.spec.node_name == target]
    if not arrived:
        return f"its replacement {new[0].metadata.name} has no node" if new else "none replaces it"
    if not any(map(is_ready, arrived)):
        return f"its replacement {arrived[0].metadata.name} is not ready"
    return ""
