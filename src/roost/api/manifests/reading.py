"""Finds the objects in documents, and checks the parts of a workload that the verbs rely on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from roost.api import checks
from roost.api.kubernetes.pod_spec import (
    PREFERRED,
    REQUIRED,
    Json,
    custom_pod_spec_path,
    pod_spec_path,
)
from roost.api.labels import Condition, Match
from roost.formats.documents import Document
from roost.formats.kubernetes.custom_kinds import may_make_pods
from roost.model import InputError, Origin

Path: TypeAlias = tuple[str | int, ...]

# Other groups have kinds of the same names, with other fields.
_KINDS_BY_GROUP = {
    "": ("Pod", "ReplicationController"),
    "apps": ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"),
    "batch": ("Job", "CronJob"),
}
_JOB_NAME = "batch.kubernetes.io/job-name"
_MOST_DEPTH = 100

# A shape is a type, a list of one shape, or a mapping whose "*" stands for any other key.
_LABELS = {"*": str}
_TESTS = [{"key": str, "operator": str, "values": [str]}]
_SELECTOR = {"matchLabels": _LABELS, "matchExpressions": _TESTS}
_NODE_TERM = {"matchExpressions": _TESTS, "matchFields": _TESTS, "*": list}
_PEERS = {REQUIRED: [dict], PREFERRED: [dict]}
_POD_SPEC = {
    "affinity": {
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [_NODE_TERM]}, PREFERRED: [dict]},
        "podAffinity": _PEERS,
        "podAntiAffinity": _PEERS,
    },
    "tolerations": [dict],
    "topologySpreadConstraints": [{"maxSkew": int, "minDomains": int}],
}
_WORDS = {dict: "a mapping", list: "a list", str: "text; put it in quotes", int: "a whole number"}


@dataclass(frozen=True)
class Found:
    """One object as plain data, and where it is. A document made in Python has no file."""

    manifest: Json
    document: Document
    path: Path

    def error(self, path: Path, problem: str) -> InputError:
        if self.document.file:
            return InputError(self.document.origin("", (*self.path, *path)), problem)
        return InputError(Origin(""), f"{self.manifest.get('kind') or 'A manifest'}: {problem}")

    def checked(self, path: Path, shape: object) -> Any:
        """The value there, or `None` if it or a mapping above it is missing."""
        value: Any = self.manifest
        for depth, step in enumerate(path):
            self._check(value, path[:depth], dict)
            value = (value or {}).get(step)
        self._check(value, path, shape)
        return value

    def _check(self, value: Any, path: Path, shape: object) -> None:
        if value is None and isinstance(path[-1], str):
            return
        kind: Any = shape if isinstance(shape, type) else type(shape)
        if type(value) is not kind:
            key = next(step for step in reversed(path) if isinstance(step, str))
            what = f"`{key}`" if key == path[-1] else f"Each item of `{key}`"
            raise self.error(path, f"{what} must be {_WORDS[kind]}.")
        if isinstance(shape, list):
            for index, item in enumerate(value):
                self._check(item, (*path, index), shape[0])
        elif isinstance(shape, dict):
            for key, item in value.items():
                if inner := shape.get(key, shape.get("*")):
                    self._check(item, (*path, key), inner)


def objects_in(document: Document) -> list[Found]:
    """A `List` gives its items."""
    data = document.data
    try:
        data = plain(data)
    except ValueError as error:
        raise InputError(document.origin(), str(error)) from None
    return list(_objects(data, document, (), {}))


def _objects(value: Any, document: Document, path: Path, implied: Json) -> Iterator[Found]:
    if isinstance(value, list) and not path:
        for index, item in enumerate(value):
            yield from _objects(item, document, (index,), {})
        return
    if not isinstance(value, dict):
        raise Found({}, document, path).error((), "A Kubernetes object must be a mapping.")
    found = Found({**implied, **value}, document, path)
    for key in ("kind", "apiVersion"):
        if not found.checked((key,), str):
            hint = " This looks like a Compose file." if "services" in value else ""
            raise found.error((), f"This is not a Kubernetes object: it has no `{key}`.{hint}")
    kind = found.manifest["kind"]
    if not (kind.endswith("List") and "items" in value):
        yield found
        return
    # The API server leaves these out of the items of a list of one kind.
    item_kind = kind.removesuffix("List")
    implied = {"apiVersion": found.manifest["apiVersion"], "kind": item_kind} if item_kind else {}
    for index, item in enumerate(found.checked(("items",), list) or ()):
        yield from _objects(item, document, (*path, "items", index), implied)


def identity_of(found: Found) -> tuple[str, tuple[Condition, ...]] | None:
    """If it is a workload, its name and what picks its own pods."""
    kind, group = found.manifest["kind"], found.manifest["apiVersion"].rpartition("/")[0]
    is_custom = "." in group and may_make_pods(group, kind) and custom_pod_spec_path(found.manifest)
    if kind not in _KINDS_BY_GROUP.get(group, ()) and not is_custom:
        return None
    metadata = found.checked(("metadata",), {"name": str, "generateName": str, "namespace": str})
    if not (name := metadata and (metadata.get("name") or metadata.get("generateName"))):
        raise found.error(("metadata",), f"This {kind} has no `metadata.name`.")
    path = pod_spec_path(found.manifest)
    spec = found.checked(path, _POD_SPEC)
    if spec is None:
        raise found.error(path, f"{name} has no `{'.'.join(path)}`.")
    for index, constraint in enumerate(spec.get("topologySpreadConstraints") or ()):
        if constraint.get("maxSkew") is None:
            where: Path = (*path, "topologySpreadConstraints", index)
            raise found.error(where, "A spread constraint needs `maxSkew`.")
    return name, _own_pods(found, path[:-1])


def _own_pods(found: Found, template: Path) -> tuple[Condition, ...]:
    kind = found.manifest["kind"]
    path: Path = (*template[:-1], "selector")
    labels = found.checked((*template, "metadata", "labels"), _LABELS) or {}
    if kind == "ReplicationController":
        return _equalities(found.checked(path, _LABELS) or labels)
    selector = (template and found.checked(path, _SELECTOR)) or {}
    tests = list(_equalities(selector.get("matchLabels") or {}))
    for index, test in enumerate(selector.get("matchExpressions") or ()):
        operator, values = test.get("operator"), tuple(test.get("values") or ())
        allowed = ("In", "NotIn") if values else ("Exists", "DoesNotExist")
        if not test.get("key") or operator not in allowed:
            raise found.error(
                (*path, "matchExpressions", index),
                "A selector's test has a `key`, and either In or NotIn with `values`, or Exists "
                "or DoesNotExist with none.",
            )
        tests.append(Match(test["key"], operator, values))
    if kind == "Job" and not labels and (name := found.manifest["metadata"].get("name")):
        labels = {_JOB_NAME: name}
    return tuple(tests) or _equalities(labels)


def _equalities(labels: Mapping[str, str | None]) -> tuple[Condition, ...]:
    return tuple(Match(key, "In", (value or "",)) for key, value in labels.items())


def plain(value: object, depth: int = 0) -> Any:
    """A copy of only JSON's types, in which no two places share a container."""
    if depth > _MOST_DEPTH:
        raise ValueError(f"A manifest's values are nested more than {_MOST_DEPTH} deep.")
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"A manifest's keys must be text, unlike {key!r}.")
        return {plain(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if not isinstance(value, str | int | float | None):
        raise TypeError(f"A manifest holds only what JSON can, not a {type(value).__name__}.")
    return checks.plain(value)
