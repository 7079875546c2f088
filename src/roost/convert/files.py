"""What `roost convert` does with its files."""

import os
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from roost.api.compose.writing import LEFT_OUT, compose_document, namespace_of
from roost.api.manifests.collection import Manifests
from roost.api.manifests.passages import Passage
from roost.api.manifests.reading import objects_in
from roost.convert.classic import without_classic
from roost.formats.compose import Project, load_project, read_project
from roost.formats.compose.schema import RULES_KEY
from roost.formats.compose.version_1 import upgrade
from roost.formats.compose.writing import as_written, yaml_text
from roost.formats.documents import Document
from roost.formats.reading import Reading, ReadOptions
from roost.formats.sources import STDIN, Source
from roost.inputs.recognise import sort_inputs
from roost.model import InputError, Origin, RuleReason

_CASE_NOTE = "Text in a rule ignores case, so `== ssd` also fits a node labelled `SSD`."


class Conversion(Struct):
    documents: list[dict[str, Any]] = []
    warnings: list[RuleReason] = []
    notes: list[str] = []


def convert(files: Sequence[str], target: str, options: ReadOptions) -> Conversion:
    inputs = sort_inputs(files, ())
    result = Conversion(warnings=inputs.warnings)
    if inputs.manifests and inputs.compose:
        raise InputError(
            Origin("", inputs.compose[0].file, 1),
            "This is a Compose file, and the others are manifests. Convert each kind apart.",
        )
    if inputs.manifests:
        _from_manifests(inputs.manifests, target, options, result)
    elif not inputs.compose:
        start = Origin("", STDIN if files[0] == "-" else files[0], 1)
        raise InputError(start, "There is no workload to convert.")
    elif target == "kubernetes":
        from roost.convert.to_kubernetes import compose_to_kubernetes

        manifests, warnings = compose_to_kubernetes(load_project(inputs.compose, options), options)
        result.documents += manifests
        result.warnings += warnings
    else:
        _rewrite(inputs.compose, target, options, result)
    # Services that share an anchor share its warnings.
    distinct = {(each.origin.place, each.origin.text, each.why): each for each in result.warnings}
    result.warnings = list(distinct.values())
    return result


def _from_manifests(
    documents: Sequence[Document], target: str, options: ReadOptions, result: Conversion
) -> None:
    passages = [Passage(objects_in(document)) for document in documents]
    workloads = Manifests(passages).workloads
    if not workloads:
        raise InputError(documents[0].origin(), "There is no workload to convert.")
    if target == "kubernetes":
        result.documents += (found.manifest for each in passages for found in each.objects)
        result.notes.append("These are Kubernetes manifests already, so nothing is changed.")
        return
    document = compose_document(workloads, documents, options, result.warnings)
    stack = options.stack or namespace_of(workloads, options.namespace)
    result.notes.append(LEFT_OUT)
    if _compares_text(document):
        result.notes.append(_CASE_NOTE)
    if target == "labels":
        source = Source("<converted>", yaml_text(document))
        as_stack = ReadOptions(stack=stack, run_as="stack", env_files=(os.devnull,))
        _rewrite([source], target, as_stack, result)
        return
    result.documents.append(document)
    if stack:
        result.notes.append(f"Deploy this as the stack {stack}.")


def _compares_text(document: dict[str, Any]) -> bool:
    rules = str(
        [
            (service.get(RULES_KEY), (service.get("deploy") or {}).get("placement"))
            for service in document["services"].values()
        ]
    )
    return "labels." in rules and ("==" in rules or "!=" in rules)


def _rewrite(
    sources: Sequence[Source], target: str, options: ReadOptions, result: Conversion
) -> None:
    # The file keeps its profiles, so the services of every one are rewritten.
    project = load_project(sources, replace(options, profiles=("*", *options.profiles)))
    reading = read_project(project, options)
    # A variable that no rule uses stays a variable, and needs no value.
    result.warnings += (each for each in reading.warnings if not each.origin.text.startswith("${"))
    has_deploy = any("deploy" in service.mapping for service in project.services.values())
    is_stack = options.run_as == "stack" if options.run_as else has_deploy
    if target == "compose":
        document = _to_compose(project, reading, result, is_stack=is_stack)
    else:
        document = _to_labels(project, reading, options.stack, result, is_stack=is_stack)
    if project.is_version_1 and (is_stack or target == "compose"):
        upgrade(document)
    elif project.is_version_1:
        document = document["services"]  # The Compose that reads version 1 carries labels too.
    result.documents.append(document)


def _to_compose(
    project: Project, reading: Reading, result: Conversion, *, is_stack: bool
) -> dict[str, Any]:
    document = without_classic(project, reading, result.warnings, is_stack=is_stack)
    if document == as_written(project.root, project):
        result.notes.append("This has no entry of Classic Swarm's to rewrite, so no rule changes.")
        return document
    if _compares_text(document):
        result.notes.append(_CASE_NOTE)
    if not is_stack:
        result.notes.append(
            "`docker compose` drops x-roost. For roost's gateway, convert the result with "
            "--to labels; for a Swarm, add --as stack."
        )
    return document


def _to_labels(
    project: Project, reading: Reading, stack: str | None, result: Conversion, *, is_stack: bool
) -> dict[str, Any]:
    from roost.convert.labels import add_fences, with_labels  # It loads the engine.

    document = with_labels(project, result.warnings, is_stack=is_stack)
    if is_stack:
        result.notes += add_fences(document, project, reading, stack)
    if document == as_written(project.root, project):
        result.notes.append("Stock tools carry these rules already, so none changes.")
    if is_stack and document.pop("name", None) is not None:
        result.notes.append("The top-level `name` is left out: `docker stack deploy` refuses it.")
    return document
