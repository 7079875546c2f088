"""The objects that a pod refers to, and that admission consults."""

from collections import defaultdict
from typing import TypeAlias, TypeVar

from roost.formats.kubernetes.objects import (
    Autoscaler,
    Claim,
    CsiNode,
    DeviceClass,
    DriverObject,
    LimitRange,
    Object,
    PodDisruptionBudget,
    PriorityClass,
    ResourceQuota,
    ResourceSlice,
    RuntimeClass,
    StorageClass,
    Volume,
)
from roost.formats.kubernetes.places import UNWRITTEN, Place
from roost.model import UNLIMITED, keys

_Kind = TypeVar("_Kind")
Placed: TypeAlias = tuple[_Kind, Place]

_IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"
NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"


class Catalogue:
    """An object that is added replaces its namesake, except that a live claim or volume stays.

    A manifest doesn't say what its claim is bound to, and applying it doesn't undo the binding.
    """

    def __init__(self, *, is_complete: bool = False) -> None:
        self.is_complete = is_complete
        """Whether it holds all of a live cluster, so that what it lacks doesn't exist."""
        self.priorities = {
            "system-cluster-critical": 2_000_000_000,
            "system-node-critical": 2_000_001_000,
        }
        self.preemption_policies: dict[str, str] = {}
        self.runtime_classes: dict[str, Placed[RuntimeClass]] = {}
        self.storage_classes: dict[str, Placed[StorageClass]] = {}
        self.limit_ranges: dict[str, dict[str, Placed[LimitRange]]] = {}
        self.claims: dict[tuple[str, str], Claim] = {}
        self.live_claims: set[tuple[str, str]] = set()
        self.volumes: dict[str, Placed[Volume]] = {}
        self.live_volumes: set[str] = set()
        self.claimed_volumes: set[str] = set()
        self.namespaces: dict[str, dict[str, str]] = {}
        self.volume_limits: dict[str, dict[str, int]] = {}
        """By CSI driver, then by node. When it gains a driver, pods must be read again."""
        self.driver_nodes: defaultdict[str, set[str]] = defaultdict(set)
        self.drivers: dict[str, DriverObject] = {}
        self.quotas: dict[str, dict[str, Placed[ResourceQuota]]] = {}
        self.budgets: dict[tuple[str, str], tuple[PodDisruptionBudget, Place, bool]] = {}
        """Each with whether it is live."""
        self.autoscalers: dict[tuple[str, str], Placed[Autoscaler]] = {}
        self.device_classes: dict[str, DeviceClass] = {}
        """By the extended resource that each serves."""
        self.slices: dict[str, ResourceSlice] = {}
        self.listed_kinds: set[str] = set()
        """Those of which it holds all that the cluster has."""
        self._default_priorities: dict[str, int] = {}
        self._ordinals: defaultdict[tuple[str, str], set[int]] = defaultdict(set)

    def add(self, item: Object, namespace: str, place: Place = UNWRITTEN, *, live: bool) -> None:
        name = item.metadata.name
        if isinstance(item, PriorityClass):
            self.priorities[name] = item.value
            self.preemption_policies[name] = item.preemption_policy
            self._default_priorities.pop(name, None)
            if item.global_default:
                self._default_priorities[name] = item.value
        elif isinstance(item, RuntimeClass):
            self.runtime_classes[name] = item, place
        elif isinstance(item, StorageClass):
            self.storage_classes[name] = item, place
        elif isinstance(item, LimitRange):
            self.limit_ranges.setdefault(namespace, {})[name] = item, place
        elif isinstance(item, Claim):
            self._add_claim(item, namespace, live)
        elif isinstance(item, CsiNode):
            self._add_limits(item)
        elif isinstance(item, DriverObject):
            self.drivers[name] = item
        elif isinstance(item, ResourceQuota):
            self.quotas.setdefault(namespace, {})[name] = item, place
        elif isinstance(item, PodDisruptionBudget):
            self.budgets[namespace, name] = item, place, live
        elif isinstance(item, Autoscaler):
            self.autoscalers.pop((namespace, name), None)  # The latest has the last word.
            self.autoscalers[namespace, name] = item, place
        elif isinstance(item, DeviceClass):
            for resource in item.spec.extended_resource_name, _IMPLICIT_RESOURCE + name:
                self.device_classes[resource] = item
        elif isinstance(item, ResourceSlice):
            self.slices[name] = item
        elif isinstance(item, Volume):
            if live:
                self.live_volumes.add(name)
            if live or name not in self.live_volumes:
                self.volumes[name] = item, place
        else:
            # Applying a Namespace keeps the labels that others put on it.
            attributes = self.namespace_attributes(name)
            for key, value in {**item.metadata.labels, NAMESPACE_NAME_LABEL: name}.items():
                attributes[keys.NAMESPACE_LABEL + key] = value
            self.namespaces[name] = attributes

    def _add_limits(self, node: CsiNode) -> None:
        for limits in self.volume_limits.values():
            limits.pop(node.metadata.name, None)
        for driver in node.spec.drivers or ():
            self.driver_nodes[driver.name].add(node.metadata.name)
            if driver.allocatable is not None and driver.allocatable.count is not None:
                limits = self.volume_limits.setdefault(driver.name, {})
                limits[node.metadata.name] = min(max(driver.allocatable.count, 0), UNLIMITED)

    def _add_claim(self, claim: Claim, namespace: str, live: bool) -> None:
        key = namespace, claim.metadata.name
        if live:
            self.live_claims.add(key)
        if live or key not in self.live_claims:
            self.claims[key] = claim
            self.claimed_volumes.add(claim.spec.volume_name)
        stem, ordinal = split_ordinal(claim.metadata.name)
        if ordinal is not None:
            self._ordinals[namespace, stem].add(ordinal)

    def namespace_attributes(self, namespace: str) -> dict[str, str]:
        """A fresh copy of the attributes that every workload in the namespace has."""
        known = self.namespaces.get(namespace)
        if known is not None:
            return known.copy()
        return {keys.NAMESPACE: namespace, keys.NAMESPACE_LABEL + NAMESPACE_NAME_LABEL: namespace}

    def claimed_ordinals(self, namespace: str, stem: str) -> set[int]:
        """Each N for which there is a claim called `STEM-N`."""
        return self._ordinals.get((namespace, stem), set())

    @property
    def default_priority(self) -> int:
        return min(self._default_priorities.values()) if self._default_priorities else 0

    @property
    def default_priority_class(self) -> str:
        return min(self._default_priorities, key=self._default_priorities.__getitem__, default="")

    @property
    def default_storage_class(self) -> str | None:
        """Of several defaults, admission takes the newest."""
        defaults = [
            item.metadata
            for item, _ in self.storage_classes.values()
            if item.metadata.annotations.is_default_class == "true"
        ]
        defaults.sort(key=lambda metadata: metadata.name)
        newest = max(defaults, key=lambda meta: meta.creation_timestamp or "~", default=None)
        return newest.name if newest else None


def split_ordinal(name: str) -> tuple[str, int | None]:
    """`web-2` gives `web` and 2."""
    stem, _, digits = name.rpartition("-")
    if stem and digits.isascii() and digits.isdigit() and len(digits) <= 10:
        return stem, int(digits)
    return name, None
