"""From workloads and a cluster to the engine's problem, and from its answer to a cluster."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from roost import model
from roost.api import on_swarm
from roost.api.as_model import with_intent
from roost.api.container import GPU
from roost.api.kubernetes.pod_spec import pod_in
from roost.api.manifests.loaded import Bundle, Loaded
from roost.api.planning.cluster_state import ClusterState
from roost.api.planning.documents import documents_of
from roost.api.verbs import Placeable
from roost.api.workloads import Written
from roost.formats.compose.resources import GPU as DOCKERS_GPU
from roost.formats.kubernetes import read_kubernetes
from roost.formats.reading import Reading, ReadOptions
from roost.inputs import load
from roost.inputs.assembly import Parts, assemble
from roost.model import keys
from roost.model.node import CORDON
from roost.model.results import running_after


class Posed(NamedTuple):
    problem: model.Problem
    names: Mapping[Placeable, str]
    """What results call each of the workloads that were given."""
    namespace: str
    state: ClusterState


def pose(
    workloads: Sequence[Placeable],
    bundles: Iterable[Bundle],
    state: ClusterState,
    options: ReadOptions,
) -> Posed:
    inputs, namespace = state.inputs, options.namespace or "default"
    documents = documents_of(workloads, bundles, namespace)
    read = read_kubernetes(
        documents, inputs.kubernetes_dumps, replace(options, namespace=namespace)
    )
    names = {} if options.may_be_empty else _names(workloads, read.workloads, namespace)
    authors = {name: workload for workload, name in names.items()}
    given = [_with_verbs(w, authors.get(w.name), namespace) for w in read.workloads if w.given]
    given = _with_gpus_as_named(given, state.nodes)
    others = [each for each in read.workloads if not each.given]
    services, docker = Reading(), state.docker
    if state.is_docker:
        services = Reading(
            workloads=list(map(on_swarm.as_service, given)), uncounted=read.uncounted
        )
        docker = replace(docker, workloads=list(map(on_swarm.with_own_label, docker.workloads)))
    parts = Parts(
        files=inputs,
        nodes={node.name: node for node in state.nodes},
        running=state.running,
        services=services,
        docker=docker,
        kubernetes=replace(read, workloads=others if state.is_docker else given + others),
        is_gateway=load.has_fleet(inputs),
        earlier=state.settled,
    )
    problem = assemble(parts, down=sorted(state.lost), horizon=options.horizon)
    return Posed(problem, names, namespace, state)


def state_after(posed: Posed, answer: model.PlanResult | model.RebalanceResult) -> ClusterState:
    counts = running_after(posed.problem, answer)
    settled = tuple(
        replace(workload, running=dict(running), given=False, earlier=())
        for workload, running in zip(posed.problem.workloads, counts, strict=True)
        if not workload.is_outdated and not workload.refusal
    )
    return dataclasses.replace(posed.state, settled=settled)


def _names(
    workloads: Sequence[Placeable], read: Iterable[model.WorkloadInfo], namespace: str
) -> dict[Placeable, str]:
    known = {
        (each.attributes[keys.NAMESPACE], each.kind, each.name.rpartition("/")[2]): each.name
        for each in read
        if each.given
    }
    names, seen = {}, set()
    for workload in workloads:
        home, name = workload.namespace or namespace, workload.name.rstrip("-")
        # Those written in Python share the label that picks their pods, whatever their kinds.
        if (key := (home, isinstance(workload, Written) or workload.kind, name)) in seen:
            raise ValueError(f"Two workloads are called {home}/{name}.")
        seen.add(key)
        if found := known.pop((home, workload.kind, name), None):
            names[workload] = found
        elif isinstance(workload, Written) or workload.rules:
            raise ValueError(
                f"{workload!r} can't be planned: it has finished, belongs to another of the "
                "workloads, or has the name of one."
            )
    if not names:
        raise ValueError("There is no workload to place: every pod here has finished.")
    return names


def _with_verbs(
    bare: model.WorkloadInfo, author: Placeable | None, namespace: str
) -> model.WorkloadInfo:
    if author is None:  # An operator's object that was loaded beside the workloads.
        return bare
    whole = with_intent(bare, author, namespace)
    if author.rules and whole.template in (model.Template.APPLIED, model.Template.EDITED):
        whole = replace(whole, template=model.Template.EXACT)
    whole = replace(whole, ignores_pause=any(each.covers(CORDON) for each in whole.tolerations))
    if not isinstance(author, Loaded):
        return whole
    # A manifest's own spreads count only the nodes that the verbs admit, unless they opt out.
    own, added = whole.rules[: len(bare.rules)], whole.rules[len(bare.rules) :]
    required = [r.predicate for r in added if isinstance(r, model.On) and r.weight is None]
    spec = pod_in(author._found.manifest)["spec"]
    opted_out = {
        (keys.NODE_LABEL + each["topologyKey"], each["whenUnsatisfiable"] == "DoNotSchedule")
        for each in spec.get("topologySpreadConstraints") or ()
        if each.get("nodeAffinityPolicy") == "Ignore"
    }
    narrowed = (
        replace(rule, among=model.all_of(rule.among, *required))
        if isinstance(rule, model.Spread)
        and (rule.topology.key, rule.weight is None) not in opted_out
        else rule
        for rule in own
    )
    return replace(whole, rules=(*narrowed, *added))


def _with_gpus_as_named(
    workloads: list[model.WorkloadInfo], nodes: Sequence[model.NodeInfo]
) -> list[model.WorkloadInfo]:
    """`gpus` is Kubernetes' resource, unless the nodes count theirs as Compose files do."""
    offered = {resource for node in nodes for resource in node.capacity}
    if GPU in offered or DOCKERS_GPU not in offered:
        return workloads

    def renamed(request: model.Request) -> model.Request:
        return replace(request, resource=DOCKERS_GPU) if request.resource == GPU else request

    return [replace(each, requests=tuple(map(renamed, each.requests))) for each in workloads]
