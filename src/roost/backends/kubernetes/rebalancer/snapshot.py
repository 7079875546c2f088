"""A live cluster as a problem whose replicas can be traced back to their pods."""

import asyncio
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from roost.backends.kubernetes.rebalancer.obstacles import MAKERS, Obstacles, is_ready, maker_of
from roost.clients.kube import KubeClient, list_all
from roost.formats.kubernetes.catalogue import Catalogue
from roost.formats.kubernetes.controllers import Owner
from roost.formats.kubernetes.decoding import DecodedObject, decode_object
from roost.formats.kubernetes.live_pods import likeness_of, outermost
from roost.formats.kubernetes.nodes import read_node, with_volume_limits
from roost.formats.kubernetes.objects import Controller, NodeObject, PodObject
from roost.formats.kubernetes.places import UNWRITTEN
from roost.formats.kubernetes.pods import Identity, PodReader
from roost.formats.kubernetes.staying import keeping_one_ready, may_overlap, read_budget, staying
from roost.formats.kubernetes.unsupported import unsupported
from roost.model import Mode, MovePolicy, Problem, RuleReason, Stay, WorkloadInfo
from roost.model.admission import Quota
from roost.model.volumes import one_node_rule

_ADMISSION = ("ResourceQuota", "LimitRange", "PriorityClass", "RuntimeClass")
_CATALOGUED = (
    "Namespace",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "StorageClass",
    "CSINode",
    *_ADMISSION,
)
_MAY_BE_STOPPED = (Stay.ONLY_READY, Stay.LOCAL_DATA, Stay.PINNED)
_DECODERS = {
    kind: partial(decode_object, kind=kind)
    for kind in ("Node", "Pod", "PodDisruptionBudget", *MAKERS, *_CATALOGUED)
}


class Snapshot(Struct, frozen=True):
    """Only pods that exist are in it, since an eviction can neither add nor remove a replica."""

    problem: Problem
    pods: Sequence[Sequence[PodObject]]
    """Those of each workload."""
    controllers: Mapping[Owner, DecodedObject]
    may_surge: Collection[int]
    """The workloads of which one pod more may be made, as far as owners and quotas go."""
    steerable: Collection[int]
    """Those for whose new pods roost's scheduler can hold room."""
    lacking: frozenset[str]
    """The names of those whose owner has yet to make a pod."""
    nodes: Sequence[NodeObject]

    def labels_of(self, pod: PodObject) -> Mapping[str, str]:
        """Those of its template, if that is known."""
        entry = self.controllers.get(maker_of(pod))
        template = (
            entry.item.spec.template if entry and isinstance(entry.item, Controller) else None
        )
        return template.metadata.labels if template else {}


async def read_snapshot(client: KubeClient, *, for_a_drain: bool = False) -> Snapshot:
    """A drain may move a pod without knowing where its replacement will go."""
    listings = await asyncio.gather(*(list_all(client, *each) for each in _DECODERS.items()))
    listed = {kind: each.items for kind, each in zip(_DECODERS, listings, strict=True)}
    return _snapshot_of(listed, for_a_drain)


def _snapshot_of(listed: Mapping[str, Sequence[Any]], for_a_drain: bool) -> Snapshot:
    catalogue = Catalogue(is_complete=True)
    catalogue.listed_kinds.update(_CATALOGUED)
    for kind in _CATALOGUED:
        for item in listed[kind]:
            catalogue.add(item, item.metadata.namespace, live=True)
    nodes = with_volume_limits([read_node(node) for node in listed["Node"]], catalogue)
    controllers = {
        Owner(item.metadata.namespace, kind, item.metadata.name): DecodedObject(
            kind, item, UNWRITTEN, b""
        )
        for kind in MAKERS
        for item in listed[kind]
    }
    known = {node.name for node in nodes}
    families: dict[Owner, list[PodObject]] = {}
    for pod in listed["Pod"]:
        if not pod.status.is_finished and (pod.spec.node_name in known or _is_waiting(pod)):
            families.setdefault(outermost(maker_of(pod), pod, controllers), []).append(pod)

    reader, warnings = PodReader(catalogue), list[RuleReason]()
    obstacles, used = Obstacles(controllers, reader), Counter[Quota]()
    workloads, members, may_surge = list[WorkloadInfo](), [], set[int]()
    steerable, lacking = set[int](), set[str]()
    for owner, name in _names(families).items():
        identity = Identity(name, owner.kind, owner.namespace)
        unsteady = obstacles.of_family(families[owner])
        ready = sum(is_ready(p) and not p.metadata.deletion_timestamp for p in families[owner])
        overlaps = may_overlap(
            owner.kind, entry.item if (entry := controllers.get(owner)) else None
        )
        if obstacles.lacks_pods(families[owner]):
            lacking.add(name)
        for pods in _alike(families[owner], owner):
            workload = replace(_workload(reader, pods, identity, warnings), may_overlap=overlaps)
            if not (why := workload.why_stays or obstacles.of_pod(pods[0]) or unsteady):
                steerable.add(len(workloads))
            elif not for_a_drain:
                workload = replace(workload, move=MovePolicy.NEVER, why_stays=why)
            elif not workload.why_stays and (stay := obstacles.of_any_scheduler(pods[0])):
                workload = staying(workload, *stay)
            if ready < 2:
                workload = keeping_one_ready(workload, may_overlap=overlaps)
            if overlaps and not workload.single_node_volumes:
                may_surge.add(len(workloads))
            used.update({charge.quota: charge.amount * len(pods) for charge in workload.charges})
            workloads.append(workload)
            members.append(pods)
    for index, (workload, pods) in enumerate(zip(workloads, members, strict=True)):
        # A drain judges for itself whether a quota has room for two.
        judged = replace(workload, move=MovePolicy.STOP_FIRST) if for_a_drain else workload
        may_go = not workload.why_stays or (for_a_drain and workload.stay in _MAY_BE_STOPPED)
        if may_go and (why := obstacles.of_replacement(pods[0], judged, used)):
            workloads[index] = staying(workload, Stay.MARKED, why)
        if any(used[each.quota] + each.amount > each.quota.limit for each in workload.charges):
            may_surge.discard(index)
    distinct = {
        (warning.origin.text, warning.why): warning for warning in (*warnings, *reader.doubts)
    }
    budgets = tuple(map(read_budget, listed["PodDisruptionBudget"]))
    problem = Problem(tuple(nodes), tuple(workloads), tuple(distinct.values()), budgets=budgets)
    return Snapshot(
        problem, members, controllers, may_surge, steerable, frozenset(lacking), listed["Node"]
    )


def _is_waiting(pod: PodObject) -> bool:
    """Whether making room for it is known to help."""
    return not (pod.spec.node_name or pod.metadata.deletion_timestamp or unsupported(pod))


def _names(families: Mapping[Owner, object]) -> dict[Owner, str]:
    """In an order that doesn't depend on pods' names, so that ties fall alike after each move."""
    names: dict[str, Owner] = {}
    for owner in sorted(families):
        name = f"{owner.namespace}/{owner.name}"
        if name in names:
            name = f"{owner.namespace}/{owner.kind.lower()}/{owner.name}"
        names[name] = owner
    return {owner: name for name, owner in names.items()}


def _alike(pods: Sequence[PodObject], owner: Owner) -> list[list[PodObject]]:
    groups: dict[bytes, list[PodObject]] = {}
    for pod in pods:
        groups.setdefault(likeness_of(pod, pod.spec, owner.kind), []).append(pod)
    return [groups[likeness] for likeness in sorted(groups)]


def _workload(
    reader: PodReader, pods: Sequence[PodObject], identity: Identity, warnings: list[RuleReason]
) -> WorkloadInfo:
    running = Counter(pod.spec.node_name for pod in pods if pod.spec.node_name)
    pod = replace(pods[0], spec=replace(pods[0].spec, node_name=""))
    said = warnings if running.total() < len(pods) else []
    workload = reader.read_running(pod, identity, said, UNWRITTEN, len(pods), dict(running))
    if identity.kind != "StatefulSet":  # As the scheduler has it.
        rules = map(one_node_rule, workload.single_node_volumes)
        workload = replace(workload, rules=(*workload.rules, *rules))
    terminating = pods[0].metadata.deletion_timestamp is not None
    return replace(workload, mode=Mode.REPLICATED, terminating=terminating, given=not terminating)
