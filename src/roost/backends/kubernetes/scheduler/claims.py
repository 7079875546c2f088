"""Gives a pod's WaitForFirstConsumer claims their volumes, or the node to make them on."""

import time
from collections.abc import Iterable
from contextlib import suppress
from weakref import WeakKeyDictionary

import msgspec

from roost.backends.kubernetes.scheduler.cluster import WatchedCluster
from roost.backends.kubernetes.scheduler.lease import Lease
from roost.backends.kubernetes.scheduler.pods import KnownPod
from roost.backends.kubernetes.scheduler.reading import claim_names
from roost.clients.kube import object_path
from roost.clients.kube.client import MERGE_PATCH
from roost.formats.kubernetes.objects import Claim, Volume
from roost.formats.kubernetes.volumes import VolumeReader
from roost.model import InputError
from roost.runtime import log

_SECONDS_BARRED = 300


class VolumeBinder:
    """A pod is bound only once all its claims are. Until then its room is held."""

    def __init__(self, lease: Lease, cluster: WatchedCluster) -> None:
        self._lease, self._cluster = lease, cluster
        self._asked: WeakKeyDictionary[KnownPod, str] = WeakKeyDictionary()

    def unbound(self, pod: KnownPod) -> list[str]:
        def is_bound(name: str) -> bool:
            claim = self._cluster.claims.items.get((pod.namespace, name))
            return bool(claim and claim.spec.volume_name and claim.status.phase == "Bound")

        return [name for name in claim_names(pod.cohort.pod) if not is_bound(name)]

    def can_be_met(self, pod: KnownPod, node: str, rivals: Iterable[KnownPod]) -> bool:
        """Even if the `rivals`, which are to go to that node too, get their volumes first."""
        if not (choices := self._choose(pod, node)):
            return choices is not None
        cluster = self._cluster
        claims = {c.metadata.uid: c for each in (pod, *rivals) for c in self._without_volume(each)}
        unasked = [each for each in claims.values() if not each.metadata.annotations.selected_node]
        with suppress(InputError):
            there = cluster.engine.occupancy.nodes[node].attributes
            reader = VolumeReader(cluster.catalogue, pod.namespace, [])
            return reader.volumes_for(unasked, there) is not None
        return False

    def _without_volume(self, pod: KnownPod) -> list[Claim]:
        claims = self._cluster.claims.items
        found = (claims.get((pod.namespace, name)) for name in claim_names(pod.cohort.pod))
        return [claim for claim in found if claim and not claim.spec.volume_name]

    def _choose(self, pod: KnownPod, node: str) -> list[tuple[Claim, Volume | None]] | None:
        """A volume for each claim that needs one, or none to have it made. None if one can't be."""
        cluster = self._cluster
        cluster.settle()
        reader = VolumeReader(cluster.catalogue, pod.namespace, [])
        claims = self._without_volume(pod)
        is_elsewhere = any(c.metadata.annotations.selected_node not in ("", node) for c in claims)
        if is_elsewhere or (there := cluster.engine.occupancy.nodes.get(node)) is None:
            return None
        unasked = [claim for claim in claims if not claim.metadata.annotations.selected_node]
        try:
            choices = reader.volumes_for(unasked, there.attributes)
        except InputError:  # The pod is told when it is next read.
            return None
        # A provisioner takes the annotation off to say that it can't serve that node.
        was_refused = self._asked.get(pod) == node and any(v is None for _, v in choices or ())
        if choices is None or was_refused:
            pod.cohort.barred[node] = time.monotonic() + _SECONDS_BARRED
            self._asked.pop(pod, None)
            return None
        return choices

    async def prepare(self, pod: KnownPod, node: str) -> bool:
        """False if they can't all be had on that node. Raises if a write fails."""
        cluster = self._cluster
        if (choices := self._choose(pod, node)) is None:
            return False
        # The catalogue may hold an older version of an object that is otherwise the same.
        for claim, volume in choices:
            if volume is None:
                await self._select(claim, node)
            elif volume.spec.claim_ref is None:
                await self._reserve(
                    cluster.volumes.items.get(("", volume.metadata.name), volume), claim
                )
        self._asked[pod] = node
        return True

    async def _select(self, claim: Claim, node: str) -> None:
        metadata = claim.metadata
        annotations = {"volume.kubernetes.io/selected-node": node}
        patch = {
            "metadata": {"resourceVersion": metadata.resource_version, "annotations": annotations}
        }
        path = object_path("PersistentVolumeClaim", metadata.namespace, metadata.name)
        answer = await self._lease.write("PATCH", path, patch, MERGE_PATCH)
        self._cluster.claims.written(claim, msgspec.json.decode(answer, type=Claim))
        log("volume-requested", claim=f"{metadata.namespace}/{metadata.name}", node=node)

    async def _reserve(self, volume: Volume, claim: Claim) -> None:
        """The volume's controller completes the binding."""
        if volume.spec.claim_ref is not None:
            return
        own = claim.metadata
        reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "uid": own.uid}
        patch = {
            "metadata": {
                "resourceVersion": volume.metadata.resource_version,
                "annotations": {"pv.kubernetes.io/bound-by-controller": "yes"},
            },
            "spec": {"claimRef": reference | {"namespace": own.namespace, "name": own.name}},
        }
        path = object_path("PersistentVolume", "", volume.metadata.name)
        answer = await self._lease.write("PATCH", path, patch, MERGE_PATCH)
        self._cluster.volumes.written(volume, msgspec.json.decode(answer, type=Volume))
        log("volume-reserved", claim=f"{own.namespace}/{own.name}", volume=volume.metadata.name)
