"""Workloads as documents for the Kubernetes reader, each of which knows where it was written."""

from collections.abc import Iterable, Sequence

from roost.api.kubernetes.pod_spec import Json
from roost.api.kubernetes.writing import bare_manifest, priority_classes
from roost.api.manifests.loaded import Bundle, Loaded
from roost.api.manifests.reading import Found
from roost.api.planning.cluster_state import written_at
from roost.api.verbs import Placeable
from roost.formats.documents import Document


def documents_of(
    workloads: Sequence[Placeable], bundles: Iterable[Bundle], namespace: str
) -> list[Document]:
    """With the volumes, classes and other objects that were loaded beside the workloads."""
    documents = [written_at(None, None, each) for each in priority_classes(workloads)]
    homes = (
        each._bundle for each in workloads if isinstance(each, Loaded) and each._bundle is not None
    )
    for bundle in dict.fromkeys([*bundles, *homes]):
        beside = (entry for entry in bundle._entries if isinstance(entry, Found))
        documents += (_excerpt(found, found.manifest, None, None) for found in beside)
    for each in workloads:
        manifest = bare_manifest(each, namespace)
        if isinstance(each, Loaded):
            documents.append(_excerpt(each._found, manifest, each._file, each._line))
        else:
            documents.append(written_at(each._file, each._line, manifest))
    return documents


def _excerpt(found: Found, manifest: Json, file: str | None, line: int | None) -> Document:
    return _Excerpt(found, manifest) if found.document.file else written_at(file, line, manifest)


class _Excerpt(Document):
    """One object of a file, which may be an item of a `List`."""

    __slots__ = ("_found",)

    def __init__(self, found: Found, manifest: Json) -> None:
        super().__init__(found.document.file, manifest)
        self._found = found

    def line(self, path: Sequence[str | int] = ()) -> int | None:
        return self._found.document.line((*self._found.path, *path))
