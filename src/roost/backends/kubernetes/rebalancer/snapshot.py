"""A live cluster as a problem whose replicas can be traced back to their pods."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from roost.backends.kubernetes.rebalancer.obstacles import Obstacles, maker_of
from roost.clients.kube import KubeClient, list_all
from roost.formats.kubernetes.catalogue import Catalogue
from roost.formats.kubernetes.controllers import REPLICATED_KINDS, Owner
from roost.formats.kubernetes.decoding import DecodedObject, decode_object
from roost.formats.kubernetes.live_pods import likeness_of, outermost
from roost.formats.kubernetes.nodes import read_node, with_volume_limits
from roost.formats.kubernetes.objects import Object, PodDisruptionBudget, PodObject
from roost.formats.kubernetes.places import UNWRITTEN
from roost.formats.kubernetes.pods import Identity, PodReader
from roost.formats.kubernetes.staying import read_budget
from roost.formats.kubernetes.unsupported import unsupported
from roost.model import Mode, MovePolicy, Problem, RuleReason, WorkloadInfo

_CATALOGUED = ("Namespace", "PersistentVolume", "PersistentVolumeClaim", "StorageClass", "CSINode")
_MAKERS = (*REPLICATED_KINDS, "Job")
_DECODERS: dict[str, Callable[[Raw], Object]] = {
    **{kind: partial(decode_object, kind=kind) for kind in ("Node", "Pod", *_MAKERS, *_CATALOGUED)},
    "PodDisruptionBudget": msgspec.json.Decoder(PodDisruptionBudget).decode,
}


class Snapshot(Struct, frozen=True):
    """Only pods that exist are in it, since an eviction can neither add nor remove a replica."""

    problem: Problem
    pods: Sequence[Sequence[PodObject]]
    """Those of each workload."""
    controllers: Mapping[Owner, DecodedObject]


async def read_snapshot(client: KubeClient) -> Snapshot:
    listings = await asyncio.gather(*(list_all(client, *each) for each in _DECODERS.items()))
    return _snapshot_of({kind: each.items for kind, each in zip(_DECODERS, listings, strict=True)})


def _snapshot_of(listed: Mapping[str, Sequence[Any]]) -> Snapshot:
    catalogue = Catalogue(is_complete=True)
    for kind in _CATALOGUED:
        for item in listed[kind]:
            catalogue.add(item, item.metadata.namespace, live=True)
    nodes = with_volume_limits([read_node(node) for node in listed["Node"]], catalogue)
    controllers = {
        Owner(item.metadata.namespace, kind, item.metadata.name): DecodedObject(
            kind, item, UNWRITTEN, b""
        )
        for kind in _MAKERS
        for item in listed[kind]
    }
    known = {node.name for node in nodes}
    families: dict[Owner, list[PodObject]] = {}
    for pod in listed["Pod"]:
        if not pod.status.is_finished and (pod.spec.node_name in known or _is_waiting(pod)):
            families.setdefault(outermost(maker_of(pod), pod, controllers), []).append(pod)

    obstacles = Obstacles(controllers)
    reader, warnings = PodReader(catalogue), list[RuleReason]()
    workloads, members = [], []
    for owner, name in _names(families).items():
        identity = Identity(name, owner.kind, owner.namespace)
        unsteady = obstacles.of_family(families[owner])
        for pods in _alike(families[owner], owner):
            workload = _workload(reader, pods, identity, warnings)
            if why := workload.why_stays or obstacles.of_pod(pods[0]) or unsteady:
                workload = replace(workload, move=MovePolicy.NEVER, why_stays=why)
            workloads.append(workload)
            members.append(pods)
    distinct = {(warning.origin.text, warning.why): warning for warning in warnings}
    budgets = tuple(map(read_budget, listed["PodDisruptionBudget"]))
    problem = Problem(tuple(nodes), tuple(workloads), tuple(distinct.values()), budgets=budgets)
    return Snapshot(problem, members, controllers)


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
    workload = reader.read(
        replace(pods[0], spec=replace(pods[0].spec, node_name="")),
        identity,
        warnings if running.total() < len(pods) else [],
        admitted=True,
        replicas=len(pods),
        running=dict(running),
    )
    terminating = pods[0].metadata.deletion_timestamp is not None
    return replace(workload, mode=Mode.REPLICATED, terminating=terminating, given=not terminating)
