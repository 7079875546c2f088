"""Joins what the files ask for with what already runs, and applies the what-ifs."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from roost.formats.cluster_file import Running
from roost.formats.reading import Reading
from roost.inputs.names import WorkloadNames, nodes_called
from roost.model import (
    NOWHERE,
    InputError,
    Mode,
    MovePolicy,
    NodeInfo,
    NodeState,
    RuleReason,
    WorkloadInfo,
)
from roost.model.volumes import at_home
from roost.model.wording import count_of, some_of
from roost.model.workload import MAX_REPLICAS_IN_ALL


def replace_namesakes(compose: Reading, running: Sequence[WorkloadInfo]) -> list[WorkloadInfo]:
    """The files' services, each in place of its running namesake, and then the other services."""
    workloads = list(compose.workloads)
    indexes = {workload.name: index for index, workload in enumerate(workloads)}
    counts: Counter[str] = Counter()
    for old in running:
        if old.terminating or old.name not in indexes:
            workloads.append(old)
            continue
        new = workloads[indexes[old.name]]
        new = replace(new, running=dict(Counter(new.running) + Counter(old.running)))
        if new.rollout:
            new = replace(new, earlier=(*new.earlier, old))
        if old.name in compose.uncounted and old.mode is Mode.REPLICATED:
            counts[old.name] += old.replicas
            new = replace(new, replicas=counts[old.name])
        workloads[indexes[old.name]] = _with_data_of(old, new)
    return workloads


def _with_data_of(old: WorkloadInfo, new: WorkloadInfo) -> WorkloadInfo:
    if new.volumes is None:
        # A file with no `deploy:` is read as for plain engines, whose volumes have other names.
        is_unread = new.rollout is None and new.local_data and new.move is MovePolicy.NEVER
        return replace(new, volumes=old.volumes) if is_unread else new
    if old.volumes is None:
        # One whose `move` let it leave its data has that where it runs now.
        return at_home(new) if old.local_data and old.move is not MovePolicy.NEVER else new
    if set(old.volumes.names).isdisjoint(new.volumes.names):
        return new
    # The limit on one node is worked out again for another count.
    per_node = old.volumes.per_node if new.replicas <= old.volumes.serves else 0
    known = replace(
        new.volumes,
        homes=old.volumes.homes,
        by_slot=old.volumes.by_slot,
        serves=old.volumes.serves,
        per_node=per_node,
    )
    return replace(new, volumes=known)


def add_running(
    workloads: list[WorkloadInfo],
    entries: Sequence[Running],
    nodes: Mapping[str, NodeInfo],
    uncounted: Collection[str],
) -> None:
    """Books the cluster file's `running:` to the workloads that it names."""
    if not entries:
        return
    names, parts = WorkloadNames(workloads), _parts_by_name(workloads)
    stated: dict[str, Counter[str]] = {}
    for entry in entries:
        name = names.resolve(entry.workload, entry.origin, "`running`")
        stated.setdefault(name, Counter())[entry.node] += entry.replicas
    for name, by_node in stated.items():
        indexes = parts[name]
        shares = _share_out([workloads[index] for index in indexes], +by_node, nodes)
        for index, share in zip(indexes, shares, strict=True):
            workloads[index] = at_home(replace(workloads[index], running=dict(share)))
        if name in uncounted and len(indexes) == 1 and shares[0]:
            count = max(shares[0].total(), workloads[indexes[0]].replicas)
            workloads[indexes[0]] = replace(workloads[indexes[0]], replicas=count)


def _share_out(
    parts: Sequence[WorkloadInfo], by_node: Counter[str], nodes: Mapping[str, NodeInfo]
) -> list[Counter[str]]:
    """Gives each replica to a part that lacks one, and if possible one that may be on its node."""
    shares = [Counter(part.running) for part in parts]
    lacking = [part.replicas - share.total() for part, share in zip(parts, shares, strict=True)]
    for node, count in by_node.items():
        wanting = [index for index in range(len(parts)) if lacking[index] > 0]
        if len(wanting) > 1:
            wanting.sort(key=lambda index: not parts[index].suits(nodes[node]))
        for index in wanting:
            taken = min(count, lacking[index])
            shares[index][node] += taken
            lacking[index] -= taken
            count -= taken
        shares[-1][node] += count
    return [+share for share in shares]


def apply_scale(
    workloads: list[WorkloadInfo], scale: Mapping[str, int], settled: Collection[str]
) -> None:
    """Checks every name, and sets the counts of workloads that a reader has not `settled`."""
    if not scale:
        return
    names, parts = WorkloadNames(workloads), _parts_by_name(workloads)
    for word, count in scale.items():
        flag = f"--scale {word}={count}"
        indexes = parts[names.resolve(word, NOWHERE, flag)]
        first = workloads[indexes[0]]
        if first.mode is not Mode.REPLICATED:
            raise InputError(
                first.origin, f"{flag}: `{first.name}` runs once on each node, so it has no count."
            )
        if first.name in settled:
            continue
        extra = count - sum(workloads[index].replicas for index in indexes)
        for index in reversed(indexes):
            change = max(extra, -workloads[index].replicas)
            workloads[index] = replace(
                workloads[index], replicas=workloads[index].replicas + change
            )
            extra -= change


def check_replicas_in_all(workloads: Sequence[WorkloadInfo], node_count: int) -> None:
    def size(workload: WorkloadInfo) -> int:
        wanted = workload.replicas if workload.mode is Mode.REPLICATED else node_count
        return max(wanted, sum(workload.running.values()))

    if (total := sum(map(size, workloads))) > MAX_REPLICAS_IN_ALL:
        largest = max(workloads, key=size)
        raise InputError(
            largest.origin,
            f"The workloads have {total:,} replicas, and roost plans at most "
            f"{MAX_REPLICAS_IN_ALL:,} in all. `{largest.name}` has the most: {size(largest):,}.",
        )


def take_down(nodes: dict[str, NodeInfo], down: Sequence[str]) -> None:
    for name in nodes_called(nodes.values(), down, "--down") if down else ():
        nodes[name] = replace(nodes[name], state=NodeState.DOWN)


def forget_unknown_nodes(
    workloads: list[WorkloadInfo], nodes: Mapping[str, NodeInfo]
) -> list[RuleReason]:
    """Treats replicas on nodes that the input lacks as not running, and says so."""
    missing: Counter[str] = Counter()
    origin = NOWHERE
    for index, workload in enumerate(workloads):
        if workload.running.keys() <= nodes.keys():
            continue
        origin = origin if missing else workload.origin
        missing.update({node: n for node, n in workload.running.items() if node not in nodes})
        known = {node: n for node, n in workload.running.items() if node in nodes}
        workloads[index] = replace(workload, running=known)
    if not missing:
        return []
    why = (
        f"The cluster doesn't list {some_of(list(missing))}, so roost takes the "
        f"{count_of(missing.total(), 'replica')} there as not running."
    )
    return [RuleReason(origin.saying(""), why)]


def _parts_by_name(workloads: Sequence[WorkloadInfo]) -> dict[str, list[int]]:
    parts: dict[str, list[int]] = {}
    for index, workload in enumerate(workloads):
        if not workload.terminating:
            parts.setdefault(workload.name, []).append(index)
    return parts
