"""The next lists: a step towards what each workload should have, that is safe to take now."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct

from roost.engine.territories.claims import Claims, Holdings, near_enough
from roost.engine.territories.parties import Catalogue, NodeSets, Party, most_per_node, parties_of
from roost.model import NODE, Apart, Mode, Problem, equals, keys


class Territories(Struct, frozen=True):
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
    catalogue = Catalogue(problem)
    found: set[str] = set()
    for name in catalogue.revisions.keys() & carriers:
        key = catalogue.revisions[name][0].attributes.get(keys.WORKLOAD, name)
        itself = equals(keys.WORKLOAD, str(key))
        for rule in catalogue.ties(name):
            if not (isinstance(rule, Apart) and rule.topology == NODE and rule.selector == itself):
                found.update((name, *catalogue.picked(rule.selector)))
    return frozenset(found)


def limits_per_node(problem: Problem, names: Collection[str]) -> dict[str, int]:
    """The most replicas on one node that the orchestrator must hold each of these to, if any."""
    catalogue, sets = Catalogue(problem), NodeSets(problem.nodes)
    return {
        name: limit
        for name, revisions in catalogue.revisions.items()
        if name in names and revisions[0].mode is Mode.REPLICATED
        if (limit := most_per_node(revisions, sets))
    }


def territories(
    problem: Problem,
    granted: Mapping[str, Collection[str]],
    *,
    lingering: Mapping[str, Collection[str]] | None = None,
    incoming: Iterable[tuple[str, str]] = (),
    evictions: Iterable[tuple[str, str]] = (),
    fixed: Collection[str] = (),
    loose: Collection[str] = (),
    reserved: Mapping[str, Collection[str]] | None = None,
) -> Territories:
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
    by_name = parties_of(Catalogue(problem), sets, granted)
    parties = list(by_name.values())
    for name, party in by_name.items():
        party.granted = sets.of(granted.get(name, ()))
        party.lingering = sets.of((lingering or {}).get(name, ()))
        party.is_fixed = name in fixed or name not in granted
        party.is_loose = name in loose
    for name, node in incoming:
        if name in by_name and name in granted:
            by_name[name].incoming |= sets.bit.get(node, 0)
    pinned = {party: party.running | (party.granted if party.is_fixed else 0) for party in parties}
    for name, nodes in (reserved or {}).items():
        if (owner := by_name.get(name)) and owner.replicas:
            pinned[owner] |= sets.of(nodes) & owner.granted & owner.eligible
    for name, node in evictions:
        if (leaver := by_name.get(name)) and not leaver.is_fixed:
            bit = sets.bit.get(node, 0)
            pinned[leaver] &= ~bit
            leaver.eligible &= ~bit

    claims = Claims(sets, parties, pinned)
    allowed, waiting = _safe_now(sets, parties, claims)
    return Territories(
        {name: sets.names(allowed[party]) for name, party in by_name.items() if name in granted},
        tuple(
            (party.name, node)
            for party in parties
            if (unmet := party.incoming & ~claims.goal[party])
            for node in sorted(sets.names(unmet))
        ),
        waiting,
    )


def _safe_now(
    sets: NodeSets, parties: Sequence[Party], claims: Claims
) -> tuple[dict[Party, int], bool]:
    """The goal, less the new grants that must wait; and whether any waits only for time."""
    allowed = {
        party: party.granted if party.is_fixed else goal & (party.granted | party.running)
        for party, goal in claims.goal.items()
    }
    kept = dict(allowed)
    listed = Holdings(sets, {p: p.granted | p.running & claims.goal[p] for p in parties})
    present = Holdings(sets, {p: p.granted | p.running | p.lingering & sets.ready for p in parties})
    anywhere = Holdings(sets, {p: sets.all if p.is_loose else 0 for p in parties})
    waiting = False
    for party in parties:
        new = claims.goal[party] & ~allowed[party]
        if party.is_fixed:
            new &= party.incoming
        for nodes, at_this_scale in ((new & party.incoming, True), (new & ~party.incoming, False)):
            if not party.is_loose:
                nodes = anywhere.open_to(party, nodes, at_this_scale=at_this_scale)
            allowed[party] |= present.take(party, nodes, at_this_scale=at_this_scale)
            held_up = nodes & ~allowed[party]
            waiting |= bool(listed.open_to(party, held_up, at_this_scale=at_this_scale))
    _hold_back_followers(sets, allowed, kept, claims.anchors)
    return allowed, waiting


def _hold_back_followers(
    sets: NodeSets,
    allowed: dict[Party, int],
    kept: Mapping[Party, int],
    anchors: Mapping[Party, int],
) -> None:
    """What must be near a peer gets a node no sooner than the peer does."""
    followers = [party for party in allowed if party.needs and allowed[party] != kept[party]]
    while followers:
        peers_at = {
            party: nodes & (allowed[party] | party.running) for party, nodes in anchors.items()
        }
        before = [allowed[party] for party in followers]
        for party in followers:
            allowed[party] &= kept[party] | near_enough(party, sets, peers_at)
        if before == [allowed[party] for party in followers]:
            return
