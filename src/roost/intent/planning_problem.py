"""From workloads and a cluster to the engine's problem, and from its answer to a cluster."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from roost import model
from roost.formats import load, reconcile
from roost.formats.cluster_file import Running
from roost.formats.documents import Document
from roost.formats.kubernetes import read_kubernetes
from roost.formats.reading import Options, Reading
from roost.formats.topologies import unknown_topologies
from roost.intent import cluster_swarm
from roost.intent.as_model import with_intent
from roost.intent.cluster_state import ClusterState, written_at
from roost.intent.container import GPU
from roost.intent.kubernetes import bare_manifest, priority_classes
from roost.intent.verbs import Placeable
from roost.model import keys

_DOCKERS_GPU = "gpu"


class Posed(NamedTuple):
    problem: model.Problem
    names: Mapping[Placeable, str]
    """What results call each of the workloads that were given."""
    namespace: str
    state: ClusterState


def pose(workloads: Sequence[Placeable], state: ClusterState, namespace: str) -> Posed:
    inputs, nodes = state.inputs, {node.name: node for node in state.nodes}
    documents = _documents(workloads, namespace)
    read = read_kubernetes(documents, inputs.kubernetes_dumps, Options(namespace=namespace))
    names = _names(workloads, read.workloads, namespace)
    authors = {name: workload for workload, name in names.items()}
    given = [with_intent(w, authors[w.name], namespace) for w in read.workloads if w.given]
    given = _with_gpus_as_named(given, state.nodes)
    others = [each for each in read.workloads if not each.given]
    if state.is_docker:
        services = [cluster_swarm.with_own_label(each) for each in state.docker.workloads]
        files = Reading(
            workloads=list(map(cluster_swarm.as_service, given)), uncounted=read.uncounted
        )
        placed = reconcile.replace_namesakes(files, services) + others
    else:
        placed = given + others
    if load.has_fleet(inputs):
        from roost.formats.docker_json.fleets import share_slots

        placed = share_slots(nodes, placed)

    warnings = [*inputs.warnings, *state.docker.warnings, *read.warnings]
    warnings += reconcile.forget_unknown_nodes(placed, nodes)
    if state.settled is None:
        reconcile.add_running(placed, state.running, nodes, read.uncounted)
    else:
        placed = _after(state.settled, [w for w in placed if w.given], nodes, read.uncounted)
    reconcile.take_down(nodes, sorted(state.lost))
    warnings += unknown_topologies(placed, state.nodes)
    if inputs.docker_dumps:
        from roost.formats.docker_json.snapshot import withheld_labels

        warnings += withheld_labels(inputs.docker_dumps, placed)
    notes = (*state.docker.notes, *read.notes)
    problem = model.Problem(tuple(nodes.values()), tuple(placed), tuple(warnings), notes)
    return Posed(problem, names, namespace, state)


def state_after(posed: Posed, answer: model.Plan | model.Rebalancing) -> ClusterState:
    nodes = posed.problem.nodes
    live = {node.name for node in nodes if node.state.is_live}
    counts = [
        Counter({node: count for node, count in each.running.items() if node in live})
        for each in posed.problem.workloads
    ]
    if isinstance(answer, model.Plan):
        for steps, sign in ((answer.removals, -1), (answer.additions, 1)):
            for step in steps:
                for index in step.nodes:
                    counts[step.workload][nodes[index].name] += sign
    else:
        for change in answer.changes:
            for end, sign in ((change.source, -1), (change.target, 1)):
                if end is not None:
                    counts[change.workload][nodes[end].name] += sign
    settled = tuple(
        replace(workload, running=dict(+running), given=False)
        for workload, running in zip(posed.problem.workloads, counts, strict=True)
    )
    return dataclasses.replace(posed.state, settled=settled)


def _documents(workloads: Sequence[Placeable], namespace: str) -> list[Document]:
    return [
        *(written_at(None, None, each) for each in priority_classes(workloads)),
        *(written_at(w._file, w._line, bare_manifest(w, namespace)) for w in workloads),
    ]


def _names(
    workloads: Sequence[Placeable], read: Iterable[model.Workload], namespace: str
) -> dict[Placeable, str]:
    known = {
        (each.attributes[keys.NAMESPACE], each.kind, each.name.rpartition("/")[2]): each.name
        for each in read
        if each.given
    }
    names = {}
    for workload in workloads:
        home = workload.namespace or namespace
        if (name := known.pop((home, workload.kind, workload.name), None)) is None:
            raise ValueError(f"Two workloads are called {home}/{workload.name}.")
        names[workload] = name
    return names


def _with_gpus_as_named(
    workloads: list[model.Workload], nodes: Sequence[model.Node]
) -> list[model.Workload]:
    """`gpus` is Kubernetes' resource, unless the nodes count theirs as Compose files do."""
    offered = {resource for node in nodes for resource in node.capacity}
    if GPU in offered or _DOCKERS_GPU not in offered:
        return workloads

    def renamed(request: model.Request) -> model.Request:
        return replace(request, resource=_DOCKERS_GPU) if request.resource == GPU else request

    return [replace(each, requests=tuple(map(renamed, each.requests))) for each in workloads]


def _after(
    settled: Sequence[model.Workload],
    given: Sequence[model.Workload],
    nodes: Mapping[str, model.Node],
    uncounted: Collection[str],
) -> list[model.Workload]:
    """The given workloads take over their namesakes' replicas, and the others run on."""
    placed = [replace(each, running={}) for each in given]
    names = {each.name for each in given}
    running = []
    for old in settled:
        if old.name in names and not old.terminating:
            running += [Running(old.name, *pair, old.origin) for pair in old.running.items()]
        else:
            placed.append(old)
    reconcile.add_running(placed, running, nodes, uncounted)
    return placed
