"""Manifests that people already have, with the verbs on each workload in them."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from roost.api import checks
from roost.api.kubernetes.writing import to_kubernetes
from roost.api.manifests.loaded import Bundle, Loaded
from roost.api.manifests.passages import Passage, passages_in, rewritten
from roost.api.manifests.reading import identity_of, objects_in, plain
from roost.api.verbs import Spreadable
from roost.formats.documents import Document, parse_documents
from roost.formats.sources import read_sources
from roost.formats.suggest import did_you_mean
from roost.formats.yaml_tree import Dialect
from roost.model import InputError, Origin
from roost.model.wording import some_of


class Manifests(Bundle):
    """Kubernetes objects of any kind, from `load` or `of`. Iterating gives the workloads."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        if not isinstance(passages, list) or not all(isinstance(p, Passage) for p in passages):
            raise TypeError("Make manifests with Manifests.load(PATH) or Manifests.of(DICTS).")
        objects = [found for passage in passages for found in passage.objects]
        identified = ((found, identity_of(found)) for found in objects)
        super().__init__([Loaded(found, *each) if each else found for found, each in identified])
        self._passages = passages
        self._loaded = tuple(each for each in self._entries if isinstance(each, Loaded))
        self._documents = tuple(dict.fromkeys(found.document for found in objects))
        """As they were read, with their lines."""

    @staticmethod
    def load(*paths: str | os.PathLike[str]) -> "Manifests":
        """Reads YAML and JSON files, and folders of them, as kubectl does."""
        if not paths:
            raise ValueError("Manifests.load needs at least one file or folder.")
        passages: list[Passage] = []
        for path in paths:
            if not isinstance(path, str | os.PathLike):
                raise checks.wrong_type(path, "Each path", "text or a Path", "Try Manifests.of.")
            for source in read_sources(path):
                passages += passages_in(source, parse_documents(source, Dialect.KUBERNETES))
        if not any(passage.objects for passage in passages):
            raise InputError(Origin("", os.fspath(paths[0]), 1), "There is no object here.")
        return Manifests(passages)

    @staticmethod
    def of(objects: Iterable[Mapping[str, Any]]) -> "Manifests":
        """Takes a copy of objects that are dicts already."""
        documents = [Document("", plain(each)) for each in checks.several(objects, "objects")]
        return Manifests([Passage(objects_in(document)) for document in documents])

    @property
    def workloads(self) -> tuple[Spreadable, ...]:
        """The objects that run pods, in order."""
        return self._loaded

    def __iter__(self) -> Iterator[Spreadable]:
        return iter(self._loaded)

    def __contains__(self, name: object) -> bool:
        return name in self._loaded or (isinstance(name, str) and bool(self._called(name)))

    def __getitem__(self, name: str) -> Spreadable:
        """By `NAME`, `NAMESPACE/NAME`, `KIND/NAME` or `NAMESPACE/KIND/NAME`."""
        found = self._called(checks.instance(name, str, "A workload's name"))
        if len(found) == 1:
            return found[0]
        if found:
            choices = some_of([_cited(each) for each in found], 5)
            raise KeyError(f"`{name}` could be {choices}. Give more of its name.")
        hint = did_you_mean(name, [word for each in self._loaded for word in _names(each)])
        if not hint and self._loaded:
            hint = f" The workloads are {some_of([str(each) for each in self._loaded], 5)}."
        raise KeyError(f"No workload is called `{name}`.{hint}")

    def __repr__(self) -> str:
        return f"<Manifests: {len(self._entries)} objects, {len(self._loaded)} with pods>"

    def dump(self, *, namespace: str | None = None) -> str:
        """Every object as YAML. `namespace` is where those that name none will be applied."""
        return rewritten(self._passages, to_kubernetes(self, namespace=namespace))

    def save(self, path: str | os.PathLike[str], *, namespace: str | None = None) -> None:
        """Writes `dump()` to one file, which is never left half written."""
        text, target = self.dump(namespace=namespace), os.path.realpath(path)
        if os.path.exists(target) and not os.path.isfile(target):
            raise ValueError(f"{os.fspath(path)} is not a plain file. dump() gives the text.")
        draft = os.path.join(os.path.dirname(target), f".roost-{secrets.token_hex(8)}")
        try:
            with open(draft, "x", encoding="utf-8", newline="\n") as stream:
                with suppress(FileNotFoundError):  # First, since the text may hold a Secret.
                    shutil.copymode(target, draft)
                stream.write(text)
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(draft, target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        finally:
            with suppress(OSError):
                os.unlink(draft)

    def _called(self, name: str) -> list[Loaded]:
        return [each for each in self._loaded if name in _names(each)]


def _names(workload: Loaded) -> list[str]:
    short = [workload.name]
    short += (f"{kind}/{workload.name}" for kind in (workload.kind, workload.kind.lower()))
    return [*short, *(f"{workload.namespace}/{name}" for name in short if workload.namespace)]


def _cited(workload: Loaded) -> str:
    name = "/".join(filter(None, (workload.namespace, workload.kind, workload.name)))
    return f"{name} ({workload._file}:{workload._line})" if workload._found.document.file else name
