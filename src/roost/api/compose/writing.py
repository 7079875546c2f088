"""Workloads as one Compose document, for a Swarm."""

import warnings
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from roost import model
from roost.api import checks
from roost.api.as_model import with_intent
from roost.api.checks import Approximated
from roost.api.compose.rules import Neighbours, Translation, cannot, case_twins_in, merged_labels
from roost.api.compose.service import ServiceWriter, origin_of
from roost.api.kubernetes.pod_spec import Json
from roost.api.kubernetes.writing import bare_manifest, priority_classes, workloads_in
from roost.api.manifests.collection import Manifests
from roost.api.manifests.loaded import Loaded
from roost.api.verbs import Placeable
from roost.formats.compose.schema import RULES_KEY
from roost.formats.compose.writing import escaped, section, yaml_text
from roost.formats.documents import Document
from roost.formats.kubernetes import read_kubernetes
from roost.formats.reading import ReadOptions
from roost.formats.rules import RULES_LABEL
from roost.model import RuleReason
from roost.model.wording import some_of

LEFT_OUT = (
    "Only the first container's image and what bears on placement are written; commands, "
    "environment, volumes, probes, other containers and other objects are left out."
)
_SAID_ELSEWHERE = ("schedulerName", "schedulingGates")
_VERSION = "3.8"  # The first that has every key written here.


def to_compose(workloads: Iterable[Placeable], *, labels: bool = False) -> Json:
    """One service for each, to deploy as one stack. Their namespace, if any, is its name.

    Rules that stock Swarm lacks go in `x-roost`, or with `labels` in the label `roost.rules`,
    which `docker stack deploy` carries. As a Swarm ignores case, a node label's value that has
    no capital also fits one that has.
    """
    checks.instance(labels, bool, "labels")
    documents = workloads._documents if isinstance(workloads, Manifests) else ()
    listed = workloads_in(workloads)
    doubts: list[RuleReason] = []
    document = compose_document(listed, documents, ReadOptions(), doubts)
    if loaded := [each for each in listed if isinstance(each, Loaded)]:
        names = some_of([each.name for each in loaded])
        doubts.append(RuleReason(origin_of(loaded[0]).saying(names), LEFT_OUT.removesuffix(".")))
    for service in document["services"].values() if labels else ():
        if entries := service.pop(RULES_KEY, None):
            section(service, "deploy", "labels")[RULES_LABEL] = yaml_text(entries)
    for doubt in doubts:
        said = filter(None, (doubt.origin.place, doubt.origin.text, doubt.why))
        warnings.warn(Approximated(": ".join(said) + "."), stacklevel=2)
    return document


def compose_document(
    workloads: Sequence[Placeable],
    documents: Sequence[Document],
    options: ReadOptions,
    doubts: list[RuleReason],
) -> Json:
    """`documents` may hold classes and limits that the workloads rest on."""
    namespace = namespace_of(workloads, options.namespace)
    home = namespace or "default"
    models = _models(workloads, documents, home, doubts)
    loaded = {each.name for each in workloads if isinstance(each, Loaded)}
    twins = case_twins_in(models.values())
    neighbours = Neighbours(home, options.stack or namespace, models, loaded, twins)
    doubts += merged_labels(models.values())
    services = {}
    for workload in workloads:
        if meant := models.get(workload.name):
            translation = Translation(workload.name, neighbours, doubts)
            for rule in meant.rules:
                translation.add(rule)
            writer = ServiceWriter(workload, meant, doubts)
            services[workload.name] = writer.service(translation.writer)
    return {"version": _VERSION, "services": escaped(services)}


def namespace_of(workloads: Sequence[Placeable], default: str | None) -> str | None:
    found = None
    for workload in workloads:
        namespace = workload.namespace or default
        if found and namespace and namespace != found:
            why = f"a file is one stack, and others are in {found}. Write each namespace apart"
            raise cannot(origin_of(workload), why)
        found = found or namespace
    return found


def _models(
    workloads: Sequence[Placeable],
    documents: Sequence[Document],
    home: str,
    doubts: list[RuleReason],
) -> dict[str, model.WorkloadInfo]:
    """A pod that one of the others owns, or that has finished, has none."""
    written = [each for each in workloads if not isinstance(each, Loaded)]
    manifests = (*priority_classes(written), *(bare_manifest(each, home) for each in written))
    own = (each._found.document for each in workloads if isinstance(each, Loaded))
    sources = [*dict.fromkeys((*documents, *own)), *(Document("", each) for each in manifests)]
    reading = read_kubernetes(sources, (), ReadOptions(namespace=home))
    if len(written) < len(workloads):
        doubts += (
            each for each in reading.warnings if not each.origin.text.startswith(_SAID_ELSEWHERE)
        )
    parts: dict[tuple[str, str], list[model.WorkloadInfo]] = {}
    for each in reading.workloads:
        if each.name.startswith(f"{home}/"):
            parts.setdefault((each.kind, each.name.rpartition("/")[2]), []).append(each)
    models: dict[str, model.WorkloadInfo] = {}
    names = set()
    for workload in workloads:
        if workload.name in names:
            raise cannot(origin_of(workload), "another workload has its name, as no service may")
        names.add(workload.name)
        if found := parts.get((workload.kind, workload.name.rstrip("-"))):
            if any(_placed_by(each) != _placed_by(found[0]) for each in found):
                raise cannot(
                    origin_of(workload), "its replicas' rules differ, and a service's can't"
                )
            whole = replace(found[0], replicas=sum(each.replicas for each in found))
            models[workload.name] = with_intent(whole, workload, home)
    return models


def _placed_by(workload: model.WorkloadInfo) -> list[model.Rule]:
    return [rule for rule in workload.rules if isinstance(rule, model.On)]
