"""From workloads and a cluster to the engine's problem, and from its answer to a cluster."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from roost import model
from roost.formats import load, reconcile
from roost.formats.cluster_file import Running
from roost.formats.compose.resources import GPU as DOCKERS_GPU
from roost.formats.kubernetes import read_kubernetes
from roost.formats.kubernetes.tolerations import CORDON
from roost.formats.reading import Options, Reading
from roost.formats.topologies import unknown_topologies
from roost.formats.volume_homes import with_homes
from roost.intent import on_swarm
from roost.intent.as_model import with_intent
from roost.intent.container import GPU
from roost.intent.kubernetes.pod_spec import pod_in
from roost.intent.manifests.loaded import Bundle, Loaded
from roost.intent.planning.cluster_state import ClusterState
from roost.intent.planning.documents import documents_of
from roost.intent.verbs import Placeable
from roost.intent.workloads import Written
from roost.model import keys


class Posed(NamedTuple):
    problem: model.Problem
    names: Mapping[Placeable, str]
    """What results call each of the workloads that were given."""
    namespace: str
    state: ClusterState


def pose(
    workloads: Sequence[Placeable], bundles: Iterable[Bundle], state: ClusterState, namespace: str
) -> Posed:
    inputs, nodes = state.inputs, {node.name: node for node in state.nodes}
    documents = documents_of(workloads, bundles, namespace)
    read = read_kubernetes(documents, inputs.kubernetes_dumps, Options(namespace=namespace))
    names = _names(workloads, read.workloads, namespace)
    authors = {name: workload for workload, name in names.items()}
    given = [_with_verbs(w, authors[w.name], namespace) for w in read.workloads if w.given]
    given = _with_gpus_as_named(given, state.nodes)
    others = [each for each in read.workloads if not each.given]
    if state.is_docker:
        services = [on_swarm.with_own_label(each) for each in state.docker.workloads]
        files = Reading(workloads=list(map(on_swarm.as_service, given)), uncounted=read.uncounted)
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
    placed = with_homes(nodes.values(), placed)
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


def _names(
    workloads: Sequence[Placeable], read: Iterable[model.Workload], namespace: str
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


def _with_verbs(bare: model.Workload, author: Placeable, namespace: str) -> model.Workload:
    whole = with_intent(bare, author, namespace)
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
    workloads: list[model.Workload], nodes: Sequence[model.Node]
) -> list[model.Workload]:
    """`gpus` is Kubernetes' resource, unless the nodes count theirs as Compose files do."""
    offered = {resource for node in nodes for resource in node.capacity}
    if GPU in offered or DOCKERS_GPU not in offered:
        return workloads

    def renamed(request: model.Request) -> model.Request:
        return replace(request, resource=DOCKERS_GPU) if request.resource == GPU else request

    return [replace(each, requests=tuple(map(renamed, each.requests))) for each in workloads]


def _after(
    settled: Sequence[model.Workload],
    given: Sequence[model.Workload],
    nodes: Mapping[str, model.Node],
    uncounted: Collection[str],
) -> list[model.Workload]:
    """The given workloads take over their namesakes' replicas, and the others run on."""
    earlier: dict[str, list[model.Workload]] = {each.name: [] for each in given}
    others: list[model.Workload] = []
    for old in settled:
        (earlier[old.name] if old.name in earlier and not old.terminating else others).append(old)
    placed, to_share = [], []
    for name, group in groupby(given, key=lambda each: each.name):
        parts, olds = list(group), earlier.pop(name, [])
        if len(parts) > 1 and [new.replicas for new in parts] == [old.replicas for old in olds]:
            # Each member of a StatefulSet stays itself, and so stays with its volume.
            pairs = zip(parts, olds, strict=True)
            placed += [replace(new, running=old.running) for new, old in pairs]
        else:
            placed += [replace(new, running={}) for new in parts]
            to_share += [Running(name, *on, o.origin) for o in olds for on in o.running.items()]
    placed += others
    reconcile.add_running(placed, to_share, nodes, uncounted)
    return placed
