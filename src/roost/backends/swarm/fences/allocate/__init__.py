"""The next lists: a step towards what each workload should have, that is safe to take now."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct

from roost.backends.swarm.fences.allocate.goals import AllowLists, Goals, near_enough
from roost.backends.swarm.fences.allocate.services import (
    FencedService,
    NodeSets,
    Revisions,
    most_per_node,
    services_of,
)
from roost.model import NODE, Apart, Mode, Problem, equals, keys


class Allocation(Struct, frozen=True):
    allowed: Mapping[str, frozenset[str]]
    """Node names by workload name. Safe now, and a step towards what each should have."""
    refused: tuple[tuple[str, str], ...] = ()
    """Incoming pairs that no later round will grant, as things stand."""
    waiting: bool = False
    """Whether a grant needs only that replicas which were told to stop have done so."""


def entangled(problem: Problem, carriers: Collection[str]) -> frozenset[str]:
    """The carriers, and the workloads that their hard Near and Apart rules pick."""
    return frozenset(carriers) | tied(problem, carriers)


def tied(problem: Problem, carriers: Collection[str]) -> frozenset[str]:
    """Those on either side of a carrier's hard rule that a limit per node can't keep."""
    known = Revisions(problem)
    found: set[str] = set()
    for name in known.revisions.keys() & carriers:
        key = known.revisions[name][0].attributes.get(keys.WORKLOAD, name)
        itself = equals(keys.WORKLOAD, str(key))
        for rule in known.ties(name):
            if not (isinstance(rule, Apart) and rule.topology == NODE and rule.selector == itself):
                found.update((name, *known.picked(rule.selector)))
    return frozenset(found)


def limits_per_node(problem: Problem, names: Collection[str]) -> dict[str, int]:
    """The most replicas on one node that the orchestrator must hold each of these to, if any."""
    known, sets = Revisions(problem), NodeSets(problem.nodes)
    return {
        name: limit
        for name, revisions in known.revisions.items()
        if name in names and revisions[0].mode is Mode.REPLICATED
        if (limit := most_per_node(revisions, sets))
    }


def allocate(
    problem: Problem,
    granted: Mapping[str, Collection[str]],
    *,
    lingering: Mapping[str, Collection[str]] | None = None,
    incoming: Iterable[tuple[str, str]] = (),
    evictions: Iterable[tuple[str, str]] = (),
    fixed: Collection[str] = (),
    loose: Collection[str] = (),
    reserved: Mapping[str, Collection[str]] | None = None,
) -> Allocation:
    """The next lists of the workloads in `granted`, which has their present ones.

    Call it again with the outcome until nothing changes: a node is taken from one workload in one
    round, and given to its rival in a later one.

    - `lingering`: nodes where a replica that no longer counts may still run.
    - `incoming`: (workload, node) pairs where a replica is about to go.
    - `evictions`: pairs whose replicas may be stopped. No others are, except that a workload that
      runs on every node makes way for an incoming replica.
    - `fixed`: workloads that lose no node, and gain only incoming ones.
    - `loose`: workloads that are not yet held to their lists, but are about to be.
    - `reserved`: nodes that a workload keeps once it has them, since no other would do.
    """
    sets = NodeSets(problem.nodes)
    by_name = services_of(Revisions(problem), sets, granted)
    services = list(by_name.values())
    for name, service in by_name.items():
        service.granted = sets.of(granted.get(name, ()))
        service.lingering = sets.of((lingering or {}).get(name, ()))
        service.is_fixed = name in fixed or name not in granted
        service.is_loose = name in loose
    for name, node in incoming:
        if name in by_name and name in granted:
            by_name[name].incoming |= sets.bit.get(node, 0)
    pinned = {
        service: service.running | (service.granted if service.is_fixed else 0)
        for service in services
    }
    for name, nodes in (reserved or {}).items():
        if (owner := by_name.get(name)) and owner.replicas:
            pinned[owner] |= sets.of(nodes) & owner.granted & owner.eligible
    for name, node in evictions:
        if (leaver := by_name.get(name)) and not leaver.is_fixed:
            bit = sets.bit.get(node, 0)
            pinned[leaver] &= ~bit
            leaver.eligible &= ~bit

    goals = Goals(sets, services, pinned)
    allowed, waiting = _safe_now(sets, services, goals)
    return Allocation(
        {
            name: sets.names(allowed[service])
            for name, service in by_name.items()
            if name in granted
        },
        tuple(
            (service.name, node)
            for service in services
            if (unmet := service.incoming & ~goals.goal[service])
            for node in sorted(sets.names(unmet))
        ),
        waiting,
    )


def _safe_now(
    sets: NodeSets, services: Sequence[FencedService], goals: Goals
) -> tuple[dict[FencedService, int], bool]:
    """The goal, less the new grants that must wait; and whether any waits only for time."""
    allowed = {
        service: service.granted if service.is_fixed else goal & (service.granted | service.running)
        for service, goal in goals.goal.items()
    }
    kept = dict(allowed)
    listed = AllowLists(sets, {p: p.granted | p.running & goals.goal[p] for p in services})
    present = AllowLists(
        sets, {p: p.granted | p.running | p.lingering & sets.ready for p in services}
    )
    anywhere = AllowLists(sets, {p: sets.all if p.is_loose else 0 for p in services})
    waiting = False
    for service in services:
        new = goals.goal[service] & ~allowed[service]
        if service.is_fixed:
            new &= service.incoming
        for nodes, at_this_scale in (
            (new & service.incoming, True),
            (new & ~service.incoming, False),
        ):
            if not service.is_loose:
                nodes = anywhere.open_to(service, nodes, at_this_scale=at_this_scale)
            allowed[service] |= present.take(service, nodes, at_this_scale=at_this_scale)
            held_up = nodes & ~allowed[service]
            waiting |= bool(listed.open_to(service, held_up, at_this_scale=at_this_scale))
    _hold_back_followers(sets, allowed, kept, goals.anchors)
    return allowed, waiting


def _hold_back_followers(
    sets: NodeSets,
    allowed: dict[FencedService, int],
    kept: Mapping[FencedService, int],
    anchors: Mapping[FencedService, int],
) -> None:
    """What must be near a peer gets a node no sooner than the peer does."""
    followers = [
        service for service in allowed if service.needs and allowed[service] != kept[service]
    ]
    while followers:
        peers_at = {
            service: nodes & (allowed[service] | service.running)
            for service, nodes in anchors.items()
        }
        before = [allowed[service] for service in followers]
        for service in followers:
            allowed[service] &= kept[service] | near_enough(service, sets, peers_at)
        if before == [allowed[service] for service in followers]:
            return
