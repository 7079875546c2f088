"""Puts what the readers found together as one `Problem`, for commands and the Python API alike."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from roost.formats.cluster_file import Running
from roost.formats.reading import Horizon, Reading
from roost.formats.suggest import did_you_mean
from roost.inputs import reconcile
from roost.inputs.admission import admitted
from roost.inputs.edits import with_edits
from roost.inputs.recognise import SortedFiles
from roost.inputs.volume_homes import with_homes
from roost.model import (
    NodeInfo,
    OneOf,
    Problem,
    RuleReason,
    TaintEffect,
    Value,
    WorkloadInfo,
    holds,
    keys,
)
from roost.model.admission import Supply
from roost.model.findings import MATCHES_NOTHING
from roost.model.volumes import with_stranded, with_volumes_made

_OUTAGES = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")
_PREFIXES = (keys.NODE_LABEL, keys.ENGINE_LABEL)


class Parts(Struct, frozen=True, kw_only=True):
    files: SortedFiles
    nodes: Mapping[str, NodeInfo]
    running: Sequence[Running]
    """What cluster files say runs."""
    services: Reading
    """Those that are to be deployed to Docker, in place of their namesakes in `docker`."""
    docker: Reading
    kubernetes: Reading
    is_gateway: bool
    earlier: Sequence[WorkloadInfo] | None = None
    """All that runs after an earlier plan, in place of what the other parts say runs."""


def assemble(
    parts: Parts,
    down: Sequence[str] = (),
    scale: Mapping[str, int] = {},
    horizon: Horizon = "applied",
) -> Problem:
    nodes, kubernetes, files = dict(parts.nodes), parts.kubernetes, parts.files
    readings = parts.services, parts.docker, kubernetes
    warnings = [*files.warnings, *(each for part in readings for each in part.warnings)]
    notes = tuple(note for part in readings for note in part.notes)
    workloads = reconcile.replace_namesakes(parts.services, parts.docker.workloads)
    workloads += kubernetes.workloads
    # Each reader is imported only if there is something for it to do, to keep start-up quick.
    if files.cluster_files and kubernetes.workloads:
        from roost.formats.kubernetes.attachments import lift_unstated_limits

        lift_unstated_limits(nodes, kubernetes.workloads)
    if parts.is_gateway:
        from roost.formats.compose.routes import NEEDS_GATEWAY
        from roost.formats.docker_json.fleets import share_slots

        notes = tuple(note for note in notes if note != NEEDS_GATEWAY)
        workloads = share_slots(nodes, workloads)
    _add_supplies(nodes, kubernetes.supplies)
    reconcile.take_down(nodes, [*down, *(() if horizon == "now" else dead_nodes(nodes.values()))])
    warnings += reconcile.forget_unknown_nodes(workloads, nodes)
    uncounted = parts.services.uncounted | kubernetes.uncounted
    if parts.earlier is None:
        reconcile.add_running(workloads, parts.running, nodes, uncounted)
    else:
        given = [workload for workload in workloads if workload.given]
        workloads = _carried_over(parts.earlier, given, nodes, uncounted)
    reconcile.apply_scale(workloads, scale, {workload.name for workload in kubernetes.workloads})
    reconcile.check_replicas_in_all(workloads, len(nodes))
    workloads = with_homes(nodes.values(), workloads)
    if parts.docker.fleets:
        from roost.inputs.engine_homes import held_to_engines

        workloads, doubts = held_to_engines(workloads, parts.docker.fleets, parts.services, nodes)
        warnings += doubts
    warnings += unknown_topologies(workloads, nodes.values())
    if horizon == "applied":
        workloads = admitted(with_edits(workloads, nodes), nodes.values())
    if files.docker_dumps:
        from roost.formats.docker_json.snapshot import withheld_labels

        warnings += withheld_labels(files.docker_dumps, workloads)
    return Problem(
        tuple(nodes.values()),
        with_volumes_made(nodes.values(), workloads),
        tuple(warnings),
        notes,
        kubernetes.budgets,
        kubernetes.pools,
    )


def dead_nodes(nodes: Iterable[NodeInfo]) -> list[str]:
    """Kubernetes evicts their pods within minutes."""
    return [
        node.name
        for node in nodes
        for taint in node.taints
        if taint.key in _OUTAGES and taint.effect is TaintEffect.NO_EXECUTE
    ]


def _add_supplies(nodes: dict[str, NodeInfo], supplies: Mapping[str, Sequence[Supply]]) -> None:
    """What a node reports itself stands."""
    by_value: dict[tuple[str, Value], list[str]] = defaultdict(list)
    for node in nodes.values() if supplies else ():
        for attribute in node.attributes.items():
            by_value[attribute].append(node.name)
    for resource, each in supplies.items():
        amounts: Counter[str] = Counter()
        for supply in each:
            if isinstance(test := supply.nodes, OneOf):
                names = [name for value in test.values for name in by_value[test.key, value]]
            else:
                names = [node.name for node in nodes.values() if holds(test, node.attributes)]
            amounts.update(dict.fromkeys(names, supply.amount))
        for name, amount in amounts.items():
            if not (capacity := nodes[name].capacity).get(resource):
                nodes[name] = replace(nodes[name], capacity={**capacity, resource: amount})


def _carried_over(
    settled: Sequence[WorkloadInfo],
    given: Sequence[WorkloadInfo],
    nodes: Mapping[str, NodeInfo],
    uncounted: Collection[str],
) -> list[WorkloadInfo]:
    """The given workloads take over their namesakes' replicas, and the others run on."""
    earlier: dict[str, list[WorkloadInfo]] = {each.name: [] for each in given}
    others: list[WorkloadInfo] = []
    for old in settled:
        (earlier[old.name] if old.name in earlier and not old.terminating else others).append(old)
    placed, to_share = [], []
    for name, group in groupby(given, key=lambda each: each.name):
        parts, olds = list(group), earlier.pop(name, [])
        if len(parts) > 1 and [new.replicas for new in parts] == [old.replicas for old in olds]:
            # Each member of a StatefulSet stays itself, and so stays with its volume.
            pairs = zip(parts, olds, strict=True)
            placed += [replace(new, running=old.running, earlier=(old,)) for new, old in pairs]
        else:
            placed += [replace(new, running={}, earlier=tuple(olds)) for new in parts]
            to_share += [Running(name, *on, o.origin) for o in olds for on in o.running.items()]
    placed += others
    reconcile.add_running(placed, to_share, nodes, uncounted)
    return [part for each in placed for part in with_stranded(each)]


def unknown_topologies(
    workloads: Iterable[WorkloadInfo], nodes: Iterable[NodeInfo]
) -> list[RuleReason]:
    known = set[str]().union(*(node.attributes for node in nodes))
    warnings = []
    for workload in workloads:
        for rule in workload.rules if workload.given else ():
            for topology in rule.divisions:
                key = topology.key
                if key not in known and key.startswith(_PREFIXES):
                    prefix = next(each for each in _PREFIXES if key.startswith(each))
                    label = key.removeprefix(prefix)
                    labels = [k.removeprefix(prefix) for k in known if k.startswith(prefix)]
                    why = f"no node has the label `{label}`.{did_you_mean(label, sorted(labels))}"
                    warnings.append(
                        RuleReason(rule.origin, why, code=MATCHES_NOTHING, workload=workload.name)
                    )
    return warnings
