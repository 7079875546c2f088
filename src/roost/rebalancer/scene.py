"""A live cluster as a problem whose replicas can be traced back to their pods."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from roost.formats.kubernetes.catalogue import Catalogue
from roost.formats.kubernetes.controllers import REPLICATED_KINDS, Owner
from roost.formats.kubernetes.decoding import Entry, decode_object
from roost.formats.kubernetes.live_pods import likeness_of, outermost
from roost.formats.kubernetes.nodes import read_node, with_volume_limits
from roost.formats.kubernetes.objects import Budget, Object, Pod
from roost.formats.kubernetes.places import UNWRITTEN
from roost.formats.kubernetes.pods import Identity, PodReader
from roost.formats.kubernetes.unsupported import unsupported
from roost.kube import KubeClient, list_all
from roost.model import Mode, Move, Problem, Reason, Workload
from roost.rebalancer.obstacles import Obstacles, maker_of

_CATALOGUED = ("Namespace", "PersistentVolume", "PersistentVolumeClaim", "StorageClass", "CSINode")
_MAKERS = (*REPLICATED_KINDS, "Job")
_DECODERS: dict[str, Callable[[Raw], Object]] = {
    **{kind: partial(decode_object, kind=kind) for kind in ("Node", "Pod", *_MAKERS, *_CATALOGUED)},
    "PodDisruptionBudget": msgspec.json.Decoder(Budget).decode,
}


class Scene(Struct, frozen=True):
    """Only pods that exist are in it, since an eviction can neither add nor remove a replica."""

    problem: Problem
    pods: Sequence[Sequence[Pod]]
    """Those of each workload."""
    controllers: Mapping[Owner, Entry]


async def read_scene(client: KubeClient) -> Scene:
    listings = await asyncio.gather(*(list_all(client, *each) for each in _DECODERS.items()))
    return _scene_of({kind: each.items for kind, each in zip(_DECODERS, listings, strict=True)})


def _scene_of(listed: Mapping[str, Sequence[Any]]) -> Scene:
    catalogue = Catalogue(is_complete=True)
    for kind in _CATALOGUED:
        for item in listed[kind]:
            catalogue.add(item, item.metadata.namespace, live=True)
    nodes = with_volume_limits([read_node(node) for node in listed["Node"]], catalogue)
    controllers = {
        Owner(item.metadata.namespace, kind, item.metadata.name): Entry(kind, item, UNWRITTEN, b"")
        for kind in _MAKERS
        for item in listed[kind]
    }
    known = {node.name for node in nodes}
    families: dict[Owner, list[Pod]] = {}
    for pod in listed["Pod"]:
        if not pod.status.is_finished and (pod.spec.node_name in known or _is_waiting(pod)):
            families.setdefault(outermost(maker_of(pod), pod, controllers), []).append(pod)

    obstacles = Obstacles(controllers, listed["PodDisruptionBudget"])
    reader, warnings = PodReader(catalogue), list[Reason]()
    workloads, members = [], []
    for owner, name in _names(families).items():
        identity = Identity(name, owner.kind, owner.namespace)
        unsteady = obstacles.of_family(families[owner])
        for pods in _alike(families[owner], owner):
            workload = _workload(reader, pods, identity, warnings)
            why = workload.why_stays or obstacles.of_pod(pods[0]) or unsteady
            if why := why or obstacles.of_budgets(pods[0]):
                workload = replace(workload, move=Move.NEVER, why_stays=why)
            workloads.append(workload)
            members.append(pods)
    distinct = {(warning.origin.text, warning.why): warning for warning in warnings}
    problem = Problem(tuple(nodes), tuple(workloads), tuple(distinct.values()))
    return Scene(problem, members, controllers)


def _is_waiting(pod: Pod) -> bool:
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


def _alike(pods: Sequence[Pod], owner: Owner) -> list[list[Pod]]:
    groups: dict[bytes, list[Pod]] = {}
    for pod in pods:
        groups.setdefault(likeness_of(pod, pod.spec, owner.kind), []).append(pod)
    return [groups[likeness] for likeness in sorted(groups)]


def _workload(
    reader: PodReader, pods: Sequence[Pod], identity: Identity, warnings: list[Reason]
) -> Workload:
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
