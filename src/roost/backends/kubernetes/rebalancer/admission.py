"""Asks the API server, by a dry run, whether it would admit a pod's replacement.

A policy or a webhook may be newer than the pod, or down, and an eviction can't be taken back.
"""

import time
from typing import Any

import msgspec

from roost.backends.kubernetes.rebalancer.evicting import Stopped
from roost.backends.kubernetes.rebalancer.obstacles import MAKERS, is_ready, maker_of
from roost.clients.kube import KubeClient, KubeError, list_all, object_path
from roost.clients.kube.client import collection_path
from roost.formats.kubernetes.controllers import REVISION_LABEL
from roost.formats.kubernetes.objects import PodObject
from roost.runtime import Backoff, log

_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_Json = dict[str, Any]
_decode = msgspec.json.Decoder(_Json).decode


async def insist_on_replaceable(client: KubeClient, pod: PodObject, timeout: float) -> None:
    """Raises `Stopped`. A webhook that can't be reached gets `timeout` seconds to come back."""
    namespace, deadline = pod.metadata.namespace, time.monotonic() + timeout
    name, pause, is_said = f"{namespace}/{pod.metadata.name}", Backoff(0.2, 2), False
    try:
        replacement = await _replacement_of(client, pod) if is_ready(pod) else None
    except KubeError as error:
        if error.status not in (403, 404):
            raise
        log("replacement-not-tried", pod=name, why=error)
        return
    while replacement and (refusal := await _refusal_of(client, namespace, replacement)):
        if refusal.status == 403 and not await _may_create_pods(client, namespace):
            log("replacement-not-tried", pod=name, why="this account may not create pods")
            return
        if refusal.status < 500 or time.monotonic() > deadline:
            said = refusal.message.rstrip(".")
            raise Stopped(f"{name} stays, since its replacement would be refused: {said}")
        if not is_said:
            log("waiting-for-admission", pod=name, why=refusal)
        is_said = True
        await pause.wait()


async def _refusal_of(client: KubeClient, namespace: str, pod: _Json) -> KubeError | None:
    try:
        await client.send("POST", f"{collection_path('Pod', namespace)}?dryRun=All", pod)
    except KubeError as error:
        # The old pod still has its name and its share of a quota. Both are tested last of all.
        if error.status != 409 and "is forbidden: exceeded quota: " not in error.message:
            return error
    return None


async def _may_create_pods(client: KubeClient, namespace: str) -> bool:
    asked = {"resourceAttributes": {"namespace": namespace, "verb": "create", "resource": "pods"}}
    answer = _decode(await client.send("POST", _ACCESS_REVIEWS, {"spec": asked}))
    return bool(answer["status"]["allowed"])


async def _replacement_of(client: KubeClient, pod: PodObject) -> _Json | None:
    """As its controller would send it. `None` if that is of an unknown kind, or gone."""
    namespace, kind, name = maker_of(pod)
    query = {"fieldSelector": f"metadata.namespace={namespace},metadata.name={name}"}
    if kind not in MAKERS or not (makers := (await list_all(client, kind, _decode, query)).items):
        return None
    old = _decode(await client.get(object_path("Pod", namespace, pod.metadata.name)))
    template = makers[0]["spec"]["template"]
    if kind == "StatefulSet" and (revision := _older_revision(makers[0], pod)):
        path = object_path("ControllerRevision", namespace, revision)
        template = _decode(await client.get(path))["data"]["spec"]["template"]
    written, spec = template.get("metadata", {}), template["spec"]
    metadata = {key: written[key] for key in ("annotations", "finalizers") if key in written}
    metadata["name"] = pod.metadata.name
    metadata["labels"] = {**pod.metadata.labels, **written.get("labels", {})}
    # Some servers let only those who may finalize the owner block its deletion.
    owners = old["metadata"].get("ownerReferences", ())
    metadata["ownerReferences"] = [each | {"blockOwnerDeletion": False} for each in owners]
    claims = {
        each["metadata"]["name"] for each in makers[0]["spec"].get("volumeClaimTemplates", ())
    }
    spec["volumes"] = [
        *(each for each in old["spec"].get("volumes", ()) if each["name"] in claims),
        *(each for each in spec.get("volumes", ()) if each["name"] not in claims),
    ]
    return {"metadata": metadata, "spec": spec}


def _older_revision(stateful_set: _Json, pod: PodObject) -> str | None:
    """A pod that the rollout has not been let through to comes back as it was."""
    spec, status = stateful_set["spec"], stateful_set.get("status", {})
    strategy, current = spec["updateStrategy"], status.get("currentRevision")
    if strategy["type"] != "RollingUpdate" or current == status.get("updateRevision"):
        return None
    # With no partition, the controller goes by how many are left on the old revision without it.
    is_old = pod.metadata.labels.get(REVISION_LABEL) == current
    left = status.get("currentReplicas", 0) - is_old
    held = strategy.get("rollingUpdate", {}).get("partition", left)
    first = spec.get("ordinals", {}).get("start", 0)
    return current if int(pod.metadata.name.rpartition("-")[2]) < first + held else None
