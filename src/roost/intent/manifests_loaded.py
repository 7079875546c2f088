"""A workload that comes from a manifest, which the verbs add to and never otherwise change."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from roost.intent.labels import Condition
from roost.intent.nodes import Topology
from roost.intent.pod_spec import Json, with_rules
from roost.intent.verbs import Spreadable

if TYPE_CHECKING:
    from roost.intent.manifests_reading import Found

_NOT_SPREADABLE = {"DaemonSet": "runs once on each node", "Pod": "is a single replica"}


class Loaded(Spreadable):
    """Its `rules` are those that verbs have added. The manifest's own hold as well."""

    def __init__(
        self, found: "Found", name: str, spec_path: tuple[str, ...], own: tuple[Condition, ...]
    ) -> None:
        manifest = found.manifest
        super().__init__(manifest["kind"], name, manifest["metadata"].get("namespace") or None, own)
        self._found, self._spec_path = found, spec_path
        self._bundle: Bundle | None = None
        if found.document.file:
            self._file, self._line = found.document.file, found.document.line(found.path)

    def spread(
        self,
        topology: Topology = Topology.HOST,
        *,
        max_skew: int = 1,
        weight: int | None = None,
        min_domains: int | None = None,
        per_revision: bool = True,
    ) -> Self:
        if why := _NOT_SPREADABLE.get(self.kind):
            raise TypeError(f"{self} is a {self.kind}, which {why}, so it can't be spread.")
        return super().spread(
            topology,
            max_skew=max_skew,
            weight=weight,
            min_domains=min_domains,
            per_revision=per_revision,
        )

    def _bare(self, namespace: str | None) -> Json:
        manifest = copy.deepcopy(self._found.manifest)
        if namespace and not self.namespace:
            manifest["metadata"]["namespace"] = namespace
        return manifest


class Bundle:
    """Kubernetes objects in order, of which some are workloads."""

    def __init__(self, entries: "Sequence[Found | Loaded]") -> None:
        self._entries = tuple(entries)
        for entry in self._entries:
            if isinstance(entry, Loaded):
                entry._bundle = self

    def _objects(self, namespace: str | None) -> list[Json]:
        """None is moved to `namespace`, since only a cluster knows which kinds can have one."""
        objects = []
        for entry in self._entries:
            manifest = entry._bare(None) if isinstance(entry, Loaded) else entry.manifest
            objects.append(copy.deepcopy(manifest))
            if isinstance(entry, Loaded):
                holder = value_at(objects[-1], entry._spec_path[:-1])
                holder["spec"] = with_rules(holder["spec"], entry, namespace)
        return objects


def value_at(value: Any, path: Sequence[str | int]) -> Any:
    for step in path:
        value = value[step]
    return value
