"""A workload that comes from a manifest, which the verbs add to and never otherwise change."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING

from roost.api.kubernetes.pod_spec import Json, add_rules
from roost.api.labels import Condition
from roost.api.verbs import Spreadable

if TYPE_CHECKING:
    from roost.api.manifests.reading import Found


class Loaded(Spreadable):
    """Its `rules` are those that verbs have added. The manifest's own hold as well."""

    def __init__(self, found: "Found", name: str, own: tuple[Condition, ...]) -> None:
        manifest = found.manifest
        super().__init__(manifest["kind"], name, manifest["metadata"].get("namespace") or None, own)
        self._found = found
        self._bundle: Bundle | None = None
        if found.document.file:
            self._file, self._line = found.document.file, found.document.line(found.path)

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
        return [
            add_rules(entry._bare(None), entry, namespace)
            if isinstance(entry, Loaded)
            else copy.deepcopy(entry.manifest)
            for entry in self._entries
        ]
