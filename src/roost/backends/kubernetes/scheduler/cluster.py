"""The cluster as its watches show it, kept compiled for the engine."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec

from roost.backends.kubernetes.scheduler.assignments import Assignments, Cohort
from roost.backends.kubernetes.scheduler.changes import ChangeLog
from roost.backends.kubernetes.scheduler.pods import PodCache
from roost.backends.kubernetes.scheduler.reading import CohortReader, claim_names
from roost.backends.kubernetes.scheduler.stores import Store, WatchedBudgets
from roost.clients.kube import KubeClient, follow
from roost.formats.kubernetes.catalogue import Catalogue
from roost.formats.kubernetes.nodes import read_node, with_volume_limits
from roost.formats.kubernetes.objects import (
    Claim,
    CsiNode,
    NodeObject,
    Object,
    PodDisruptionBudget,
    PodObject,
    StorageClass,
    Volume,
)
from roost.formats.kubernetes.unsupported import GROUP_LABEL
from roost.model import InputError, NodeInfo
from roost.runtime import log

_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
_FINISHED_MEMBERS = {"fieldSelector": "status.phase=Succeeded", "labelSelector": GROUP_LABEL}


class WatchedCluster:
    """Only `settle` touches the engine's state, so a plan may be made while the watches go on."""

    def __init__(self, scheduler_name: str) -> None:
        self.changes, self.assignments = ChangeLog(), Assignments()
        self.engine = self.assignments.engine
        self.pods = PodCache(scheduler_name, self.assignments, self.changes)
        self.claims: Store[Claim] = Store(self._storage_changed)
        self.volumes: Store[Volume] = Store(self._storage_changed)
        self.finished_members: Store[PodObject] = Store(lambda *_: self.changes.room_freed())
        self.budgets = WatchedBudgets(self.changes)
        self.catalogue = Catalogue(is_complete=True)
        self.unseen: set[str] = set()
        """The kinds whose watch is not running. Nothing may be decided until there is none."""
        self._reader = CohortReader(self.catalogue)
        self._described: dict[str, tuple[type[Object], Store[Any]]] = {
            "Namespace": (Object, Store(self._namespace_changed)),
            "PersistentVolumeClaim": (Claim, self.claims),
            "PersistentVolume": (Volume, self.volumes),
            "StorageClass": (StorageClass, Store(self._storage_changed)),
            "CSINode": (CsiNode, Store(self._storage_changed)),
        }
        self._nodes: dict[str, NodeInfo] = {}
        self._has_new_nodes = self._has_new_catalogue = False
        self._changed_names: set[tuple[str, str]] = set()

    def watch(self, client: KubeClient, tasks: asyncio.TaskGroup) -> None:
        kinds: dict[str, tuple[type[Object], PodCache | Store[Any]]] = {
            "Pod": (PodObject, self.pods),
            "Node": (NodeObject, Store(self._node_changed)),
            "PodDisruptionBudget": (PodDisruptionBudget, self.budgets.store),
            **self._described,
        }
        self.unseen |= kinds.keys()
        for kind, (shape, store) in kinds.items():
            decode, params = (
                msgspec.json.Decoder(shape).decode,
                _UNFINISHED if kind == "Pod" else {},
            )
            tasks.create_task(follow(client, kind, decode, _Feed(self, kind, store), params))
        self.unseen.add(name := "finished Pod")
        feed, decode = (
            _Feed(self, name, self.finished_members),
            msgspec.json.Decoder(PodObject).decode,
        )
        tasks.create_task(follow(client, "Pod", decode, feed, _FINISHED_MEMBERS))

    def settle(self) -> None:
        if self._has_new_catalogue:
            self._renew_catalogue()
        if self._has_new_nodes:
            self._has_new_nodes = False
            self.engine.set_nodes(with_volume_limits(list(self._nodes.values()), self.catalogue))
        self.assignments.settle(self._reader.read)

    def read_again(self, cohorts: Sequence[Cohort]) -> None:
        """For those about to be placed, whose claims may have other volumes to choose from."""
        self.settle()
        self.assignments.read_again(cohorts, self._reader.read)

    def _renew_catalogue(self) -> None:
        before, self.catalogue = self.catalogue, Catalogue(is_complete=True)
        for _, store in self._described.values():
            for (namespace, _), item in store.items.items():
                self.catalogue.add(item, namespace, live=True)
        self._reader = CohortReader(self.catalogue)
        self._has_new_nodes |= before.volume_limits != self.catalogue.volume_limits
        has_new_drivers = before.volume_limits.keys() != self.catalogue.volume_limits.keys()
        changed, self._changed_names, self._has_new_catalogue = self._changed_names, set(), False

        def is_affected(cohort: Cohort) -> bool:
            namespace = cohort.owner.namespace
            names = ((namespace, name) for name in claim_names(cohort.pod))
            return has_new_drivers or ("", namespace) in changed or not changed.isdisjoint(names)

        read = (each for each in self.assignments.cohorts.values() if each.workload is not None)
        self.assignments.read_again(list(filter(is_affected, read)), self._reader.read)

    def _storage_changed(self, before: Object | None, after: Object | None) -> None:
        item = after or before
        if isinstance(item, Claim):
            self._changed_names.add((item.metadata.namespace, item.metadata.name))
        elif isinstance(item, Volume) and (claim := item.spec.claim_ref):
            self._changed_names.add((claim.namespace, claim.name))
        self._has_new_catalogue = True
        self.changes.room_freed()

    def _namespace_changed(self, before: Object | None, after: Object | None) -> None:
        if after is not None:
            self._changed_names.add(("", after.metadata.name))
            self._has_new_catalogue = True
            if before is None:
                self.changes.room_freed()
            elif before.metadata.labels != after.metadata.labels:
                self.changes.anything_changed()

    def _node_changed(self, before: NodeObject | None, after: NodeObject | None) -> None:
        name = next(each for each in (after, before) if each).metadata.name
        old, new = self._nodes.get(name), None
        try:
            new = read_node(after) if after else None
        except InputError as error:
            log("node-ignored", node=name, why=error.problem)
        if new == old:
            return
        if new is None:
            del self._nodes[name]
        else:
            self._nodes[name] = new
        self._has_new_nodes = True
        self.changes.node_changed(name)
        if old and new and old.attributes != new.attributes:
            self.changes.anything_changed()


class _Feed:
    """Passes a watch on to its store, and notes whether it is running."""

    def __init__(self, cluster: WatchedCluster, kind: str, store: PodCache | Store[Any]) -> None:
        self._cluster, self._kind, self._store = cluster, kind, store

    def replace(self, items: Sequence[Any]) -> None:
        self._store.replace(items)
        self._cluster.unseen.discard(self._kind)
        self._cluster.changes.wake()

    def put(self, item: Any) -> None:
        self._store.put(item)

    def delete(self, item: Any) -> None:
        self._store.delete(item)

    def interrupted(self) -> None:
        self._cluster.unseen.add(self._kind)
        self._cluster.changes.anything_changed()
