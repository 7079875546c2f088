"""Sorts the input files by what is in them."""

import os
import re
from collections.abc import Sequence
from enum import Enum, auto

from msgspec import Struct

from roost.formats import snapshots
from roost.formats.documents import Document, parse_documents
from roost.formats.sources import STARTS_LIKE_JSON, Source, read_folder, read_sources
from roost.formats.suggest import closest, did_you_mean
from roost.formats.yaml_tree import Dialect
from roost.model import InputError, Origin, RuleReason

# kubectl and the API server start with these keys, which spares decoding a huge dump.
_KUBERNETES_JSON = re.compile(rb'\{\s*("(apiVersion|kind)"\s*:\s*"|"items"\s*:\s*\[)')
# Each kind of YAML has its own dialect. These lines tell which, and spare parsing it twice.
_SERVICES_LINE = re.compile(r"^services:", re.MULTILINE)
_NODES_LINE = re.compile(r"^nodes:", re.MULTILINE)
_SIGN_OF_OTHERS = re.compile(r"apiVersion|^(kind|items|nodes):", re.MULTILINE)
_SIGN_OF_WORKLOADS = re.compile(r"""\b(apiVersion|kind|services)["']?\s*:""")
_COMPOSE_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
COMPOSE_AS_CLUSTER = "This is a Compose file. Give it with -f, not --cluster."


class _Kind(Enum):
    KUBERNETES = auto()
    KUBERNETES_SNAPSHOT = auto()
    DOCKER = auto()
    CLUSTER_FILE = auto()
    COMPOSE = auto()
    OTHER = auto()
    """Also Compose's version 1 and its fragments, which have no key that marks them."""


_CLUSTER_KINDS = {_Kind.KUBERNETES_SNAPSHOT, _Kind.DOCKER, _Kind.CLUSTER_FILE}


class SortedFiles(Struct):
    compose: list[Source] = []
    manifests: list[Document] = []
    cluster_files: list[Document] = []
    kubernetes_dumps: list[Document] = []
    docker_dumps: list[Document] = []
    warnings: list[RuleReason] = []


def sort_inputs(files: Sequence[str], clusters: Sequence[str]) -> SortedFiles:
    if [*files, *clusters].count("-") > 1:
        raise InputError(Origin(""), "`-` is given twice, but standard input can be read once.")
    inputs = SortedFiles()
    for path in files:
        if path != "-" and os.path.isdir(path):
            _add_folder(path, inputs)
        else:
            _add_workload_file(read_sources(path)[0], inputs)
    for path in clusters:
        for source in read_sources(path):
            _add_cluster_file(source, inputs)
    return inputs


def _documents_in(source: Source, dialect: Dialect = Dialect.KUBERNETES) -> list[Document]:
    return [each for each in parse_documents(source, dialect) if not each.is_empty]


def _has_line(source: Source, line: re.Pattern[str]) -> bool:
    """JSON never has, and can be too large to search for nothing."""
    return not STARTS_LIKE_JSON.match(source.text) and bool(line.search(source.text))


def _kind_of(document: Document) -> _Kind:
    if snapshots.schema_of(document).startswith(snapshots.KUBERNETES):
        return _Kind.KUBERNETES_SNAPSHOT
    if document.raw is not None and _KUBERNETES_JSON.match(document.raw):
        return _Kind.KUBERNETES
    if _is_dockers(document):
        return _Kind.DOCKER
    data = document.data
    if isinstance(data, list):
        return _Kind.KUBERNETES if any(map(_is_kubernetes_object, data)) else _Kind.OTHER
    if not isinstance(data, dict):
        return _Kind.OTHER
    if _is_kubernetes_object(data) or isinstance(data.get("items"), list):
        return _Kind.KUBERNETES
    if "services" in data:
        return _Kind.COMPOSE
    return _Kind.CLUSTER_FILE if isinstance(data.get("nodes"), list) else _Kind.OTHER


def _is_dockers(document: Document) -> bool:
    data = document.data if document.raw is None else None
    if isinstance(data, dict) and data.keys().isdisjoint(("ID", "Id", "schema")):
        return False  # Most runs end here, and are spared the import.
    from roost.formats.docker_json import is_docker_json

    return is_docker_json(document)


def _is_kubernetes_object(data: object) -> bool:
    # A version 1 Compose file may have a service called `kind`, but its value is a mapping.
    return isinstance(data, dict) and any(
        isinstance(data.get(key), str) for key in ("apiVersion", "kind")
    )


def _add_workload_file(source: Source, inputs: SortedFiles) -> None:
    if _has_line(source, _SERVICES_LINE) and not _SIGN_OF_OTHERS.search(source.text):
        inputs.compose.append(source)
        return
    documents = _documents_in(source)
    kinds = set(map(_kind_of, documents))
    if _Kind.KUBERNETES in kinds and _Kind.KUBERNETES_SNAPSHOT not in kinds:
        inputs.manifests += documents
    elif kinds & _CLUSTER_KINDS:
        raise InputError(
            documents[0].origin(), "This describes a cluster. Give it with --cluster, not -f."
        )
    elif documents:
        inputs.compose.append(source)
    else:
        inputs.warnings.append(RuleReason(Origin("", source.file, 1), "This file is empty."))


def _add_folder(folder: str, inputs: SortedFiles) -> None:
    """Takes a folder's manifests or, if it has none, the files that Compose would take."""
    manifests: list[Document] = []
    others: dict[str, Source] = {}
    with_services: list[str] = []
    found = read_folder(folder)
    for source in found.sources:
        try:
            documents = _documents_in(source)
            kinds = set(map(_kind_of, documents))
        except InputError:
            if _SIGN_OF_WORKLOADS.search(source.text):
                raise
            others[source.file] = source  # Another tool's, such as JSON with comments.
            continue
        if _Kind.KUBERNETES_SNAPSHOT in kinds:
            continue
        if _Kind.KUBERNETES in kinds:
            manifests += documents
        elif kinds - {_Kind.CLUSTER_FILE}:
            others[source.file] = source
            with_services += [source.file] if _Kind.COMPOSE in kinds else []
    inputs.manifests += manifests
    if not manifests:
        chosen = _default_compose_files(folder, others) or with_services
        if not chosen or (chosen is with_services and len(chosen) > 1):
            raise InputError(
                Origin("", folder),
                "This folder has no manifest and no compose.yaml. Name each file with its own -f.",
            )
        inputs.compose += [others.pop(file) for file in chosen]
    why = "This file in the folder was not read. Name it with -f if it should be."
    inputs.warnings += [RuleReason(Origin("", file, 1), why) for file in others]
    why = "This link to another folder was not followed. Name it with -f if it should be."
    inputs.warnings += [RuleReason(Origin("", link), why) for link in found.links]


def _default_compose_files(folder: str, sources: dict[str, Source]) -> list[str]:
    for name in _COMPOSE_NAMES:
        if (base := os.path.join(folder, name)) in sources:
            stem = os.path.splitext(base)[0]
            overrides = (f"{stem}.override.yml", f"{stem}.override.yaml")
            return [base, *[file for file in overrides if file in sources][:1]]
    return []


def _add_cluster_file(source: Source, inputs: SortedFiles) -> None:
    if _has_line(source, _NODES_LINE):
        as_written = _documents_in(source, Dialect.ROOST)
        if all(_kind_of(document) is _Kind.CLUSTER_FILE for document in as_written):
            inputs.cluster_files += as_written
            return
    own: list[int] = []
    for index, document in enumerate(_documents_in(source)):
        kind = _kind_of(document)
        if kind is _Kind.DOCKER:
            inputs.docker_dumps.append(document)
        elif kind in (_Kind.KUBERNETES, _Kind.KUBERNETES_SNAPSHOT):
            inputs.kubernetes_dumps.append(document)
        elif isinstance(document.data, dict) and "nodes" in document.data:
            own.append(index)
        else:
            raise _not_a_cluster(document, kind)
    if own:
        as_written = _documents_in(source, Dialect.ROOST)
        inputs.cluster_files += [as_written[index] for index in own]


def _not_a_cluster(document: Document, kind: _Kind) -> InputError:
    data = document.data
    if kind is _Kind.COMPOSE:
        return InputError(document.origin(), COMPOSE_AS_CLUSTER)
    if isinstance(data, dict) and (key := closest("nodes", data)):
        return InputError(
            document.origin("", [key]), f"`{key}` is not a key here.{did_you_mean(key, ['nodes'])}"
        )
    return InputError(
        document.origin(),
        "This doesn't describe a cluster. Give a cluster file, which starts with `nodes:`, or the "
        "output of `kubectl get nodes,pods -A -o json` or of `docker node inspect NODE...`.",
    )
