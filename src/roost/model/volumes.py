"""The rules that keep a service on the nodes that have its local volumes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from roost.model import keys
from roost.model.admission import SingleNodeVolume
from roost.model.node import NodeInfo
from roost.model.origin import Origin, RuleReason
from roost.model.predicates import OneOf, equals
from roost.model.rules import Apart, Near, On, Rule
from roost.model.wording import some_of
from roost.model.workload import Mode, Volumes, WorkloadInfo

_HEAVIEST = 100


class _DataOrigin(Origin):
    __slots__ = ()


class _TieOrigin(Origin):
    __slots__ = ()


class _WhileUpOrigin(_TieOrigin):
    __slots__ = ()


def is_data_rule(rule: Rule) -> bool:
    """Whether `held_to_data` made it."""
    return isinstance(rule.origin, _DataOrigin)


def is_tie(rule: Rule | RuleReason) -> bool:
    """Whether `with_volumes_made` or `tie_to` made it."""
    return isinstance(rule.origin, _TieOrigin)


def tie_to(nodes: Collection[str], mount: Origin, *, may_leave: bool = False) -> On:
    """For data on a plain engine."""
    why = f"the data is on {some_of(sorted(nodes))}"
    why += "" if may_leave else ", and only the rule `move: stop-first` lets it start without"
    origin = (_WhileUpOrigin if may_leave else _TieOrigin).at(mount, mount.text)
    return On(OneOf(keys.NODE_NAME, frozenset(nodes)), None, origin, why)


def tied_after_a_loss(
    nodes: Iterable[NodeInfo], workloads: Sequence[WorkloadInfo]
) -> tuple[WorkloadInfo, ...]:
    """New volumes have been made by then, and data that may be left holds nothing."""
    return tuple(
        replace(
            each, rules=tuple(r for r in each.rules if not isinstance(r.origin, _WhileUpOrigin))
        )
        for each in with_volumes_made(nodes, workloads)
    )


def one_node_rule(volume: SingleNodeVolume) -> Near:
    return Near(equals(keys.VOLUMES, volume.name), origin=volume.origin)


def suits_but_for_data(node: NodeInfo, workload: WorkloadInfo) -> bool:
    return replace(workload, rules=tuple(_written(workload))).suits(node)


def held_to_data(
    nodes: Sequence[NodeInfo], workloads: Sequence[WorkloadInfo]
) -> list[WorkloadInfo]:
    """The same workloads, with the rules that their `volumes` call for in place of earlier ones."""
    revisions = defaultdict(list)
    for workload in workloads:
        if workload.volumes and workload.volumes.is_held:
            revisions[workload.name].append(workload)
    if not revisions:
        return list(workloads)
    live = {node.name for node in nodes if node.state.is_live}
    first_users: dict[str, WorkloadInfo] = {}
    added = {name: tuple(_rules(each, live, first_users)) for name, each in revisions.items()}
    return [
        replace(each, rules=(*_written(each), *added[each.name]))
        if each.volumes and each.name in added
        else each
        for each in workloads
    ]


def at_home(workload: WorkloadInfo) -> WorkloadInfo:
    """As it is once its replicas have run where they are, and so have made their volumes."""
    volumes = workload.volumes
    if volumes is None or not workload.running:
        return workload
    homes = frozenset({*(volumes.homes or ()), *workload.running})
    serves = max(volumes.serves, sum(workload.running.values()))
    return replace(workload, volumes=replace(volumes, homes=homes, serves=serves))


def with_volumes_made(
    nodes: Iterable[NodeInfo], workloads: Sequence[WorkloadInfo]
) -> tuple[WorkloadInfo, ...]:
    """Ties each replica that has run to the node or zone in which its new volume then is."""
    if not any(each.new_volumes and each.running for each in workloads):
        return tuple(workloads)
    by_name = {node.name: node for node in nodes}
    return tuple(part for each in workloads for part in _by_volume(each, by_name))


def with_stranded(workload: WorkloadInfo) -> Iterator[WorkloadInfo]:
    """Keeps the ties of `earlier` replicas that no longer run, since their volumes still exist."""
    lacking = workload.replicas - sum(workload.running.values())
    if not workload.new_volumes or workload.mode is not Mode.REPLICATED:
        lacking = 0
    stranded = []
    for old in workload.earlier:
        count = min(old.replicas - sum(old.running.values()), lacking)
        if count > 0 and (ties := tuple(filter(is_tie, old.rules))):
            rules, lacking = (*workload.rules, *ties), lacking - count
            stranded.append(replace(workload, rules=rules, replicas=count, running={}, earlier=()))
    rest = workload.replicas - sum(each.replicas for each in stranded)
    if rest or not stranded:
        yield replace(workload, replicas=rest)
    yield from stranded


def _by_volume(workload: WorkloadInfo, nodes: Mapping[str, NodeInfo]) -> Iterator[WorkloadInfo]:
    if workload.mode is not Mode.REPLICATED or not workload.new_volumes:
        yield workload
        return
    known = [nodes[name] for name in workload.running if name in nodes]
    # A claim that they share holds them all, and those that are yet to start too.
    shared = _ties(workload, known, are_shared=True)
    workload = replace(workload, rules=(*workload.rules, *shared))
    parts: dict[tuple[On, ...], Counter[str]] = defaultdict(Counter)
    for node in known:
        if rules := _ties(workload, [node], are_shared=False):
            parts[rules][node.name] = workload.running[node.name]
    if not parts:
        yield workload
        return
    free = Counter(workload.running) - sum(parts.values(), Counter[str]())
    # Nothing says which are surplus, so no live replica is stopped in favour of a lost one.
    spare = max(sum(workload.running.values()) - workload.replicas, 0)
    counts = {rules: tied.total() for rules, tied in parts.items()}
    is_live = {rules: any(nodes[n].state.is_live for n in tied) for rules, tied in parts.items()}
    for rules in sorted(parts, key=is_live.__getitem__):
        dropped = min(spare, counts[rules])
        counts[rules], spare = counts[rules] - dropped, spare - dropped
    for rules, tied in parts.items():
        held = (*workload.rules, *rules)
        yield replace(workload, rules=held, running=dict(tied), replicas=counts[rules])
    if (wanted := workload.replicas - sum(counts.values())) or free:
        yield replace(workload, running=dict(free), replicas=wanted)


def _ties(workload: WorkloadInfo, nodes: Sequence[NodeInfo], *, are_shared: bool) -> tuple[On, ...]:
    """The rules that it lacks, for its volumes that were made on these nodes."""
    rules = []
    for volume in workload.new_volumes:
        if volume.reach and volume.is_shared == are_shared:
            key = volume.reach.key
            if values := {str(node.attributes[key]) for node in nodes if key in node.attributes}:
                why = f"its volume is in {some_of(sorted(values))}"
                origin = _TieOrigin.at(volume.origin, volume.origin.text)
                rules.append(On(OneOf(key, frozenset(values)), origin=origin, why=why))
    return tuple(rule for rule in rules if rule not in workload.rules)


def _written(workload: WorkloadInfo) -> Iterator[Rule]:
    return (rule for rule in workload.rules if not is_data_rule(rule))


def _rules(
    revisions: Sequence[WorkloadInfo], live: set[str], first_users: dict[str, WorkloadInfo]
) -> Iterator[Rule]:
    workload = revisions[0]
    volumes = workload.volumes
    assert volumes is not None
    origin = _DataOrigin.at(volumes.origin, f"local volume {some_of(volumes.names)}")
    if volumes.homes is None:
        for name in volumes.names:
            if (first := first_users.setdefault(name, workload)) is not workload:
                same = equals(keys.WORKLOAD, str(first.attributes[keys.WORKLOAD]))
                shared = _DataOrigin.at(origin, f"local volume {name}, which {first.name} has too")
                yield Near(same, weight=_HEAVIEST, origin=shared)
        return
    running = sum((Counter(each.running) for each in revisions), Counter[str]())
    wanted, homes = sum(each.replicas for each in revisions), volumes.homes
    # Replicas beyond those that the volumes were made for have no data yet, and may go anywhere.
    room = volumes.per_node * len(homes) or max(volumes.serves, len(homes))
    is_growing = homes <= live and wanted > room and not volumes.has_lost_a_home
    if not is_growing:
        yield On(OneOf(keys.NODE_NAME, homes), origin=origin, why=_why_not_elsewhere(volumes))
    elif not (copies := homes | volumes.spares) <= running.keys():
        why = "the node would start a new copy of the data"
        yield On(OneOf(keys.NODE_NAME, copies), _HEAVIEST, origin, why)
    if workload.given and 0 < wanted < len(volumes.by_slot):
        # A count that was raised by mistake and is lowered again must not leave the first copy.
        weight = _HEAVIEST + running.total() * sum(rule.weight or 0 for rule in _written(workload))
        first_nodes = OneOf(keys.NODE_NAME, frozenset(volumes.by_slot[:wanted]))
        yield On(first_nodes, weight, origin, "the node has a later replica's copy of the data")
    limit = volumes.per_node
    if homes and not limit and not is_growing:
        limit = -(-min(wanted, max(volumes.serves, 1)) // max(len(homes), volumes.copies))
    if limit and not volumes.may_share and not workload.is_job:  # Swarm may count finished tasks.
        limit = max([limit, *(running[node] for node in homes)])
        itself = equals(keys.WORKLOAD, str(workload.attributes[keys.WORKLOAD]))
        origin = _DataOrigin.at(origin, f"{origin.text}: {limit} a node")
        yield Apart(itself, at_most=limit - 1, origin=origin)


def _why_not_elsewhere(volumes: Volumes) -> str:
    if volumes.homes:
        return f"the data is on {some_of(sorted(volumes.homes))}"
    if len(volumes.names) > 1:
        return "no node has all these volumes"
    return "the node that had the data has left the cluster"
