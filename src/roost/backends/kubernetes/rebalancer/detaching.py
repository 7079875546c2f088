"""Has a ReplicaSet let a pod go, so that it makes another while that one still serves.

Services and budgets go on selecting the pod, since only the revision's label is taken off.
"""

import time

import msgspec

from roost.clients.kube import KubeClient, KubeError, list_all, object_path
from roost.clients.kube.client import MERGE_PATCH
from roost.formats.kubernetes.controllers import REVISION_LEFT_LABEL, TEMPLATE_HASH_LABEL
from roost.formats.kubernetes.objects import PodObject
from roost.runtime import Backoff

_SECONDS_TO_ADOPT = 30
_decode = msgspec.json.Decoder(PodObject).decode


async def detach(client: KubeClient, pod: PodObject) -> None:
    """The Deployment becomes an owner that is no controller, so deleting it still cleans up."""
    metadata, controller = pod.metadata, pod.metadata.controller
    assert controller is not None
    replica_set = await client.get(object_path("ReplicaSet", metadata.namespace, controller.name))
    owners = msgspec.json.decode(replica_set)["metadata"].get("ownerReferences", ())
    change = {
        "uid": metadata.uid,
        "labels": {
            TEMPLATE_HASH_LABEL: None,
            REVISION_LEFT_LABEL: metadata.labels[TEMPLATE_HASH_LABEL],
        },
        "ownerReferences": [
            {k: each[k] for k in ("apiVersion", "kind", "name", "uid")} for each in owners
        ],
    }
    await _patch(client, pod, change)


async def reattach(client: KubeClient, pod: PodObject) -> None:
    """Its ReplicaSet adopts it again, and then drops a pod: one that is not ready, if any."""
    labels = pod.metadata.labels
    revision = labels.get(REVISION_LEFT_LABEL) or labels[TEMPLATE_HASH_LABEL]
    change = {
        "uid": pod.metadata.uid,
        "labels": {TEMPLATE_HASH_LABEL: revision, REVISION_LEFT_LABEL: None},
        "annotations": {"roost/move-to": None},
    }
    try:
        await _patch(client, pod, change)
    except KubeError as error:
        if error.status != 404:
            raise


async def give_back(client: KubeClient, pod: PodObject) -> None:
    """Waits for the ReplicaSet to drop its surplus, or a plan might count on the wrong pod."""
    await reattach(client, pod)
    metadata, deadline, pause = pod.metadata, time.monotonic() + _SECONDS_TO_ADOPT, Backoff(0.05, 1)
    query = {
        "fieldSelector": f"metadata.namespace={metadata.namespace}",
        "labelSelector": f"{TEMPLATE_HASH_LABEL}={metadata.labels[REVISION_LEFT_LABEL]}",
    }
    while time.monotonic() < deadline:
        pods = (await list_all(client, "Pod", _decode, query)).items
        owners = [each.metadata.controller for each in pods if not each.metadata.deletion_timestamp]
        if not owners:
            return
        if owner := all(owners) and owners[0]:
            text = await client.get(object_path("ReplicaSet", metadata.namespace, owner.name))
            if owners.count(owner) <= msgspec.json.decode(text)["spec"]["replicas"]:
                return
        await pause.wait()


async def detached_pods(client: KubeClient) -> list[PodObject]:
    found = await list_all(client, "Pod", _decode, {"labelSelector": REVISION_LEFT_LABEL})
    return [pod for pod in found.items if not pod.metadata.deletion_timestamp]


async def _patch(client: KubeClient, pod: PodObject, metadata: object) -> None:
    path = object_path("Pod", pod.metadata.namespace, pod.metadata.name)
    await client.send("PATCH", path, {"metadata": metadata}, MERGE_PATCH)
