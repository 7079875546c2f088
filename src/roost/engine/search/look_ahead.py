"""Draws a workload into the domains where those who must be near it can follow."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from roost.engine.arrays import Floats, Indexes, Ints, sum_by
from roost.engine.demand import lacking
from roost.engine.rules import Check, admitted, changing_checks, node_costs
from roost.engine.rules.check import RuleCheck
from roost.engine.rules.near import Reward
from roost.engine.state.compiled import State
from roost.engine.state.nodes import FEW_DOMAINS, Domains
from roost.engine.state.workloads import CompiledWorkload, PeerRule
from roost.model import Apart, Rule, WorkloadInfo

_MOST_FOLLOWERS = 4  # Looking ahead for more would cost classes x classes.
_MOST_REGIONS = 16


class LookAheadCost(Reward):
    """Rewards domains until they have room for all the followers of some region."""

    ends_round = True

    def __init__(
        self, domains: Domains, worth: Floats, room: Ints, region: Indexes, unserved: Ints
    ) -> None:
        super().__init__(domains, worth)
        self._room, self._region, self._unserved = room, region, unserved

    def add(self, domain: int) -> bool:
        if not self.cost(domain):
            return False
        super().add(domain)
        self._unserved[self._region[domain]] -= self._room[domain]
        return bool(self._unserved[self._region[domain]] <= 0)

    def is_ended_by(self, domain: int) -> bool:
        is_enough = self._room[domain] >= self._unserved[self._region[domain]]
        return bool(self.cost(domain) and is_enough)

    @property
    def lacks_room(self) -> bool:
        return bool(self._unserved.max() > 0)

    def independent(self, domains: Indexes | list[int]) -> bool:
        return False


def look_ahead_costs(state: State, leader: CompiledWorkload, pending: int) -> list[LookAheadCost]:
    if leader.per_node or not leader.is_awaited:
        return []
    found = (_look_ahead(state, leader, pending, *each) for each in _followers(leader, pending))
    return [look_ahead for look_ahead in found if look_ahead is not None]


def keep_room(state: State, leader: CompiledWorkload) -> list[tuple[WorkloadInfo, dict[int, int]]]:
    """Books what followers need on the leader's nodes, and returns that for the caller to release.

    Under `pack` the leader's other replicas would go to those very nodes, and fill them.
    """
    has_soft_rules = any(rule.weight for rule in leader.workload.rules)
    kept = []
    for peer_rule, rule, follower, need in _followers(leader, 0):
        if state.table.domains(*rule.divisions).are_nodes and not (rule.weight and has_soft_rules):
            nodes = peer_rule.group.tally.nodes()
            room = _room(state, follower, _checks_but_near(state, follower), need)[nodes]
            counts = np.diff(np.minimum(room.cumsum(), need), prepend=0)
            changes = {nodes.item(at): counts.item(at) for at in counts.nonzero()[0]}
            state.capacity.book(follower.workload, changes)
            kept.append((follower.workload, changes))
    return kept


def _followers(
    leader: CompiledWorkload, pending: int
) -> Iterator[tuple[PeerRule, Rule, CompiledWorkload, int]]:
    """The first few that are to be near it, each with the replicas that it still needs."""
    found = (
        (peer_rule, peer_rule.rule, owner, need)
        for group in leader.groups
        for peer_rule in group.peer_rules.values()
        if peer_rule.rule.attracts_picked
        for owner in peer_rule.owners
        if not owner.per_node and (need := pending if owner is leader else lacking(owner))
    )
    return islice(found, _MOST_FOLLOWERS)


def _checks_but_near(state: State, follower: CompiledWorkload) -> list[Check]:
    return [check for check in changing_checks(state, follower) if not check.needs_peers]


def _look_ahead(
    state: State,
    leader: CompiledWorkload,
    pending: int,
    peer_rule: PeerRule,
    rule: Rule,
    follower: CompiledWorkload,
    need: int,
) -> LookAheadCost | None:
    if follower is leader and need == 1:
        return None
    domains = state.table.domains(*rule.divisions)
    checks = _checks_but_near(state, follower)
    written = [check for check in checks if check.is_fixed and isinstance(check, RuleCheck)]
    region, unserved = _regions(state, follower, domains, need)
    is_simple = len(unserved) == 1 and domains.cover_all and not domains.are_nodes
    if is_simple and not written and _has_nodes_in_each(state, follower, checks, domains, need):
        return None
    anchored = peer_rule.group.tally.per_domain(domains) > 0
    room = _room(state, follower, checks, need)
    if domains.are_nodes and follower is not leader:
        held = anchored[:-1].nonzero()[0]
        beside_placed = room[held]
        for request in follower.workload.requests:
            state.capacity.limit(room, request, beside=leader.workload.requests)
        room[held] = beside_placed
    by_domain = np.zeros(domains.count + 1, np.int64)
    by_domain[:-1] = room if domains.are_nodes else sum_by(domains.of, room, len(by_domain))[:-1]
    np.minimum(by_domain, _of_each(region, unserved), out=by_domain)
    regret = _regret(node_costs(state, written), domains, room) if written else None
    served = anchored if regret is None else anchored & (regret == 0)
    unserved = np.maximum(unserved - sum_by(region[served], by_domain[served], len(unserved)), 0)
    if not np.count_nonzero(unserved):
        return None
    # Each leader has to bring its share. A group that follows itself starts only once.
    share = -(-int(unserved.sum()) // (1 if follower is leader else pending))
    gain = np.minimum(by_domain, _of_each(region, np.minimum(unserved, share)))
    gain[anchored] = 0
    worth = (
        gain * peer_rule.price if regret is None else gain * np.maximum(peer_rule.price - regret, 0)
    )
    if not worth.any():
        return None
    if is_simple:
        is_any_enough = by_domain[:-1].min() >= unserved[0] and worth[:-1].min() == worth.max()
        if is_any_enough:  # Wherever the leader goes, all can follow.
            return None
    return LookAheadCost(domains, worth, by_domain, region, unserved)


def _of_each(region: Indexes, by_region: Ints) -> Ints | int:
    """By domain. There is mostly one region, and a number is quicker than an array of it."""
    return by_region.take(region) if len(by_region) > 1 else int(by_region[0])


def _has_nodes_in_each(
    state: State, follower: CompiledWorkload, checks: list[Check], domains: Domains, need: int
) -> bool:
    """Whether any domain could give each replica a node, which is quicker to tell than its room."""
    if domains.count > FEW_DOMAINS:
        return False
    split = domains.split(admitted(checks, state.open_to(follower.workload)))
    return len(split.domains) == domains.count and min(map(len, split.nodes)) >= need


def _room(state: State, follower: CompiledWorkload, checks: list[Check], need: int) -> Ints:
    room: Ints = state.open_to(follower.workload) * np.int64(need)
    for check in checks:
        if check.weight is None:
            check.limit(room)
    for rule, _ in follower.priced_rules:
        if isinstance(rule, Apart) and rule.weight is not None and _picks(state, rule, follower):
            np.minimum(room, rule.at_most + 1, out=room)
    return room


def _picks(state: State, rule: Rule, entry: CompiledWorkload) -> bool:
    return rule.counts_replicas and entry in state.selectors.group(rule.selector).members


def _regions(
    state: State, follower: CompiledWorkload, domains: Domains, need: int
) -> tuple[Indexes, Ints]:
    """The wider domains that the follower has to be in, and how many of it each is to take."""
    region = np.zeros(domains.count + 1, np.intp)
    for rule, _ in follower.priced_rules:
        if not rule.attracts_picked and _picks(state, rule, follower):
            wider = state.table.domains(*rule.divisions)
            usable = np.bincount(
                wider.of[state.open_to(follower.workload) & wider.within]
            ).nonzero()[0]
            if 1 < len(usable) <= min(_MOST_REGIONS, domains.count) and not wider.are_nodes:
                region[domains.of] = wider.of
                unserved = np.zeros(wider.count + 1, np.int64)
                unserved[usable] = -(-need // len(usable))
                return region, unserved
    return region, np.array([need], np.int64)


def _regret(costs: Floats, domains: Domains, room: Ints) -> Floats | None:
    """What each follower would lose of its node preferences in each domain, beside the best."""
    usable = room.nonzero()[0]
    if not len(usable):
        return None
    cost = costs[usable] - costs[usable].min()
    regret = np.full(domains.count + 1, cost.max())
    for value in np.unique(cost)[::-1]:
        regret[domains.of[usable[cost == value]]] = value
    return regret
