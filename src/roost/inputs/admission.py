"""Holds back the replicas that will never be made, and ties those that share a disk to a node."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from roost.model import NEVER, Mode, NodeInfo, NodeState, Not, On, OneOf, WorkloadInfo, keys
from roost.model.admission import Quorum, Quota, Refusal
from roost.model.findings import PORT_CLASH, UNPLACEABLE
from roost.model.node import HARD_EFFECTS, untolerated
from roost.model.volumes import one_node_rule
from roost.model.wording import amount_of, count_of


class _Use:
    """What is taken of each quota, by the minutes in which it is."""

    def __init__(self) -> None:
        self._taken: dict[Quota, Counter[int]] = defaultdict(Counter)

    def add(self, workload: WorkloadInfo, count: int) -> None:
        for charge in workload.charges:
            self._taken[charge.quota][workload.busy_minutes or -1] += charge.amount * count

    def during(self, workload: WorkloadInfo, quota: Quota) -> int:
        own = workload.busy_minutes or -1
        return sum(amount for minutes, amount in self._taken[quota].items() if minutes & own)


def admitted(workloads: Sequence[WorkloadInfo], nodes: Collection[NodeInfo]) -> list[WorkloadInfo]:
    """Replicas that are refused become a namesake which no node takes, and which has `refusal`."""
    if not any(map(_needs_a_look, workloads)):
        return list(workloads)
    workloads = _on_one_node(_with_quorums(with_port_clashes(workloads)))
    live = {node.name for node in nodes if node.state.is_live}
    used = _Use()
    for workload in (each for each in workloads if each.charges):
        used.add(workload, _kept(workload, live))
    # What is wanted already is made before anything in the files, and jobs come later.
    order = sorted(range(len(workloads)), key=lambda i: (workloads[i].is_job, workloads[i].given))
    parts = {index: list(_admit(workloads[index], nodes, live, used)) for index in order}
    return [part for index in range(len(workloads)) for part in parts[index]]


def with_port_clashes(workloads: Sequence[WorkloadInfo]) -> list[WorkloadInfo]:
    """A Swarm refuses the later of two services that publish one ingress port."""
    found, holders = list(workloads), dict[tuple[int, str], str]()
    publishing = [(i, w) for i, w in enumerate(workloads) if w.ingress_ports and not w.is_outdated]
    for index, workload in sorted(publishing, key=lambda x: (x[1].given, not x[1].running)):
        for port in workload.ingress_ports:
            holder = holders.setdefault((port.number, port.protocol), workload.name)
            if holder != workload.name:
                why = f"{holder} publishes {port.number}/{port.protocol} too, on every node"
                fix = "publish another port, or write `mode: host` in both"
                found[index] = replace(workload, refusal=Refusal(PORT_CLASH, port.origin, why, fix))
    return found


def _needs_a_look(w: WorkloadInfo) -> object:
    return w.refusal or w.charges or w.quorum or w.single_node_volumes or w.ingress_ports


def _kept(workload: WorkloadInfo, live: Collection[str]) -> int:
    count = sum(n for node, n in workload.running.items() if node in live)
    if workload.terminating:
        return 0
    return min(count, workload.replicas) if workload.mode is Mode.REPLICATED else count


def _admit(
    workload: WorkloadInfo, nodes: Collection[NodeInfo], live: Collection[str], used: _Use
) -> Iterator[WorkloadInfo]:
    if workload.terminating or not (workload.refusal or workload.charges):
        yield workload
        return
    is_counted = workload.mode is Mode.REPLICATED
    further = [] if is_counted else [node.name for node in nodes if _wants(workload, node)]
    missing = workload.replicas - _kept(workload, live) if is_counted else len(further)
    refusal = workload.refusal
    made = 0 if refusal else missing
    for charge in workload.charges:
        quota, left = charge.quota, max(charge.quota.limit - used.during(workload, charge.quota), 0)
        if left // charge.amount < made:
            made, left = divmod(left, charge.amount)
            takes, has = (amount_of(quota.resource, n) for n in (charge.amount, left))
            why = f"each takes {takes}, and after the others {has} is left"
            refusal = Refusal(quota.code, quota.origin, why, quota.fix)
    used.add(workload, made)
    # Even with all its replicas running it is told, since none of them could be made again.
    if refusal is None or not (missing or workload.running or refusal.code == PORT_CLASH):
        yield replace(workload, refusal=None)
        return
    rest = replace(workload, refusal=None, quorum=workload.quorum if made else None)
    if is_counted:
        yield replace(rest, replicas=workload.replicas - missing + made)
    else:
        others = Not(OneOf(keys.NODE_NAME, frozenset(further[made:])))
        yield replace(rest, rules=(*rest.rules, On(others, None, refusal.origin, refusal.why)))
    yield WorkloadInfo(
        name=workload.name,
        kind=workload.kind,
        attributes=workload.attributes,
        replicas=missing - made,
        rules=(On(NEVER, None, refusal.origin, refusal.why),),
        priority=workload.priority,
        refusal=refusal,
        given=workload.given,
        origin=workload.origin,
    )


def _wants(workload: WorkloadInfo, node: NodeInfo) -> bool:
    is_open = node.state.is_live if workload.ignores_pause else node.state is NodeState.READY
    return (
        is_open
        and node.name not in workload.running
        and workload.suits(node)
        and not untolerated(node.taints, workload.tolerations, HARD_EFFECTS)
    )


def _with_quorums(workloads: Sequence[WorkloadInfo]) -> list[WorkloadInfo]:
    """Members share one quorum, which is less by those that have finished."""
    members: dict[str, list[tuple[int, Quorum]]] = defaultdict(list)
    for index, workload in enumerate(workloads):
        if workload.quorum and not workload.terminating:
            members[workload.quorum.name].append((index, workload.quorum))
    found = list(workloads)
    for name, each in members.items():
        size = min(quorum.size for _, quorum in each)
        wanted = sum(workloads[index].replicas for index, _ in each)
        running = sum(sum(workloads[index].running.values()) for index, _ in each)
        for index, quorum in each:
            found[index] = replace(found[index], quorum=replace(quorum, size=size))
            if running < wanted < size:
                why = f"the group {name} waits for {count_of(size, 'pod')}, and has only {wanted:,}"
                fix = f"make the size {wanted:,}, or run {size:,} pods at once"
                refusal = Refusal(UNPLACEABLE, quorum.origin, why, fix)
                found[index] = replace(found[index], refusal=refusal)
    return found


def _on_one_node(workloads: Sequence[WorkloadInfo]) -> list[WorkloadInfo]:
    """Only where a volume has several users at once."""
    users: Counter[str] = Counter()
    for workload in workloads:
        for volume in () if workload.terminating else workload.single_node_volumes:
            users[volume.name] += workload.replicas + (workload.mode is not Mode.REPLICATED)
            users[volume.name] += bool(workload.rollout and workload.rollout.pace.surge.amount)

    def tied(workload: WorkloadInfo) -> WorkloadInfo:
        shared = (each for each in workload.single_node_volumes if users[each.name] > 1)
        added = [rule for rule in map(one_node_rule, shared) if rule not in workload.rules]
        return replace(workload, rules=(*workload.rules, *added))

    return [tied(w) if w.single_node_volumes and not w.terminating else w for w in workloads]
