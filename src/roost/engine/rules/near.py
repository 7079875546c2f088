"""Near, from both sides: the workload that carries the rule, and the one that it waits for."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import reduce

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes, Ints, Numbers
from roost.engine.program import Sum, combined, total
from roost.engine.rules.check import (
    PICKED_SIDE,
    Check,
    CountingCheck,
    Outlook,
    Tracker,
    Wording,
    checks,
    domain_name,
)
from roost.engine.rules.encoding import Encoding
from roost.engine.rules.penalties import Penalties, Penalty
from roost.engine.state.compiled import State
from roost.engine.state.nodes import Domains, NodeTable
from roost.engine.state.workloads import CompiledWorkload, PeerRule
from roost.model import Near


@checks(Near)
class NearCheck(CountingCheck[Near]):
    between_workloads, needs_peers, speaks_for_itself = True, True, False

    def __init__(self, state: State, entry: CompiledWorkload, rule: Near, price: float) -> None:
        super().__init__(state, entry, rule, price)
        self.counts_mover_elsewhere = self.picks_self

    def _met(self, own: int, nodes: Indexes | slice = slice(None)) -> Bools:
        """Where the rule holds, not counting `own` picked replicas on the node itself."""
        tally, starts = self.group.tally, self.rule.may_start and self.picks_self
        if starts and tally.total > own:
            starts = all(
                not d.cover_all and tally.per_domain(d).sum() <= own for d in self.divisions
            )
        met = [each.within if starts else tally.exceeding(own, each) for each in self.divisions]
        return reduce(np.logical_and, met)[nodes]

    def faults(self) -> Bools:
        return ~self._met(0)

    def relief(self, nodes: Indexes) -> Bools:
        return ~self._met(int(self.picks_self), nodes)

    def limit(self, room: Ints) -> None:
        # Peers that are yet to be placed may open any domain.
        if any(member is not self.entry for member in self.group.members):
            for domains in self.divisions:
                room[~domains.within] = 0
        else:
            room[self.faults()] = 0

    def settled(self) -> Bools | None:
        if not self.picks_self:
            return None
        settled = [self.group.tally.exceeding(0, each) | ~each.within for each in self.divisions]
        return reduce(np.logical_and, settled)

    def wording(self) -> Wording:
        peers = [self.group.tally.per_domain(domains) for domains in self.divisions]
        whom = self.group.describe()
        waits_too = not self.group.tally.total and any(
            owner is not self.entry and owner in self.group.members
            for group in self.entry.groups
            for peer_rule in group.peer_rules.values()
            if peer_rule.rule.attracts_picked and peer_rule.rule.weight is None
            for owner in peer_rule.owners
        )

        def why(node: int) -> str:
            if not self.group.members:
                return "no workload matches it"
            if waits_too:
                return f"{whom} and this wait for each other; one of the two rules is enough"
            sides = list(zip(self.rule.topologies, self.divisions, peers, strict=True))
            for topology, domains, _ in sides:
                if not domains.within[node]:
                    return f"{topology.key} is not set"
            topology = min(sides, key=lambda side: int(side[2][side[1].of[node]]))[0]
            other = "other " if self.picks_self and node in self.entry.placed.by_node else ""
            return f"{domain_name(self.state, topology, node)} holds no {other}replica of {whom}"

        return why

    def wording_keys(self) -> Sequence[Numbers]:
        keys: list[Numbers] = [self.entry.placed.per_node() > 0]
        for domains in self.divisions:
            keys.append(self.group.tally.per_node() if domains.are_nodes else domains.of)
        return keys

    def holds_after_each_order(self) -> bool:
        return not (self.rule.may_start and self.picks_self)

    def can_be_closed(self) -> bool:
        """Another replica only opens nodes, unless this one was to be the first of the group."""
        tally = self.group.tally
        return self.picks_self and not any(tally.per_domain(each).any() for each in self.divisions)

    def outlook(self, sources: Indexes, misses: int) -> Outlook:
        if not self.picks_self:
            return super().outlook(sources, misses)
        kinds = [self.relief(sources), *(each.of[sources] for each in self.divisions)]
        return Outlook(misses, None, kinds)

    def encode(self, encoding: Encoding) -> None:
        for peer_rule in self.entry.peer_rules_for(self.rule):
            if encoding.is_new(peer_rule):
                _encode(encoding, self.state.table, peer_rule, self.rule)

    def lasting_faults(self) -> Bools:
        if self.picks_self and self.weight is None:  # No order would let them into a new domain.
            return self.faults()
        outside: Bools = ~np.all([each.within for each in self.divisions], axis=0)
        return outside

    def penalise(self, penalties: Penalties) -> None:
        if self.picks_self and self.weight is None and not self.group.tally.total:
            super().penalise(penalties)
        for peer_rule in self.entry.peer_rules_for(self.rule):
            _penalise(penalties, self.state.table, peer_rule, self.rule)


class Reward(Tracker):
    """The first replica in a domain earns what that domain is worth."""

    def __init__(self, domains: Domains, worth: Floats) -> None:
        self.domains = domains
        self._costs = -worth

    def costs(self) -> Floats:
        return self._costs

    def cost(self, domain: int) -> float:
        cost: float = self._costs.item(domain)
        return cost

    def add(self, domain: int) -> bool:
        self._costs[domain] = 0.0
        return False

    def favours_only(self, domains: Collection[int]) -> bool:
        rewarded = self._costs.nonzero()[0].tolist()
        return not self.ends_round and len(rewarded) == 1 and rewarded == list(domains)


class AwaitedCheck(Check):
    """Placed replicas carry a Near rule that picks this workload. It never refuses a node."""

    own = False

    def __init__(
        self,
        state: State,
        entry: CompiledWorkload,
        peer_rule: PeerRule,
        rule: Near,
        domains: Domains,
    ) -> None:
        super().__init__(state, entry)
        self.peer_rule, self.rule, self.domains, self.divisions = (
            peer_rule,
            rule,
            domains,
            [domains],
        )
        self.counts_mover_elsewhere = not domains.are_nodes
        self.origin, self.price = peer_rule.rule.origin, peer_rule.price
        self.weight = peer_rule.rule.weight or 0

    def _lonely(self, without: int) -> Ints:
        """The owners in each domain that have no peer once `without` picked replicas have gone."""
        peers = self.peer_rule.group.tally.per_domain(self.domains) - self.peer_rule.picks_owners
        owners = self.peer_rule.tally.per_domain(self.domains)
        if without and self.entry in self.peer_rule.owners:
            owners = np.maximum(owners - 1, 0)
        lonely: Ints = owners * (peers == without)
        return lonely

    def faults(self) -> Ints:
        return -self._lonely(0)[self.domains.of]

    def tracker(self, pending: int) -> Tracker | None:
        lonely = self._lonely(0)
        return Reward(self.domains, lonely * np.float64(self.price)) if lonely.any() else None

    def relief(self, nodes: Indexes) -> Ints:
        return -self._lonely(1)[self.domains.of[nodes]]

    def wording(self) -> Wording:
        return lambda node: "a replica here needs this one near"

    def encode(self, encoding: Encoding) -> None:
        if encoding.is_new(self.peer_rule):
            _encode(encoding, self.state.table, self.peer_rule, self.rule)

    def penalise(self, penalties: Penalties) -> None:
        _penalise(penalties, self.state.table, self.peer_rule, self.rule)


@checks(Near, PICKED_SIDE)
def _awaited(
    state: State, entry: CompiledWorkload, peer_rule: PeerRule, rule: Near
) -> Iterator[Check]:
    for topology in rule.topologies:
        yield AwaitedCheck(state, entry, peer_rule, rule, state.table.domains(topology))


def _lonely(owners: int, picked: int) -> int:
    return 0 if picked else owners


def _lonely_but_for_itself(owners: int, picked: int) -> int:
    return 0 if picked > 1 else owners


def _penalise(penalties: Penalties, table: NodeTable, peer_rule: PeerRule, rule: Near) -> None:
    group = peer_rule.group
    is_alone = peer_rule.picks_owners and rule.may_start and group.tally.total == 1
    if is_alone or not penalties.is_new(peer_rule):
        return
    misses = _lonely_but_for_itself if peer_rule.picks_owners else _lonely
    sides, price = (peer_rule.owners, group.members), rule.weight and peer_rule.price
    counts = peer_rule.tally.per_domain, group.tally.per_domain
    for domains in map(table.domains, rule.topologies):
        penalties.found.append(Penalty(domains, *sides, *counts, misses, price, attracts=True))


def _encode(encoding: Encoding, table: NodeTable, peer_rule: PeerRule, rule: Near) -> None:
    program, group = encoding.program, peer_rule.group
    members, owners = encoding.among(group.members), encoding.among(peer_rule.owners)
    divisions = [table.domains(topology) for topology in rule.topologies]
    new_peers = [encoding.by_domain(members, domains) for domains in divisions]
    peers = [group.tally.per_domain(domains) for domains in divisions]
    # The one replica that starts a group needs no peer.
    starts, founders = Sum(), Sum()
    may_start = rule.may_start and peer_rule.picks_owners
    # Under a hard rule that is whichever comes first, wherever the others go afterwards.
    has_founder = may_start and rule.weight is None and not group.tally.total
    if may_start and not has_founder and group.tally.total <= 1:
        everyone = total(
            (v for e in members for v in encoding.replicas[e].values()), group.tally.total
        )
        starts = program.variable(1)
        program.at_most(combined((1, everyone), (everyone.most, starts)), everyone.most + 1)
    by_node: dict[int, Sum] = defaultdict(Sum)
    for owner in owners:
        for node, variable in encoding.replicas[owner].items():
            by_node[node].add(variable)
    for node in sorted({*by_node, *peer_rule.tally.by_node}):
        fixed = peer_rule.tally.by_node.get(node, 0)
        here = total([by_node[node]], fixed if rule.weight else 0)
        if not here.most:
            continue
        met = program.variable(1)
        if has_founder:
            founders.add(starts := program.variable(1))
        for domains, new, counts in zip(divisions, new_peers, peers, strict=True):
            domain = domains.of.item(node)
            near = total([new[domain], starts], counts.item(domain))
            inside = domain != domains.count
            program.at_most(combined((1 + peer_rule.picks_owners, met), (-inside, near)), 0)
        missed = program.variable(here.most if rule.weight else 0, whole=False)
        program.at_most(combined((1, here), (-here.most, met), (-1, missed)), 0)
        encoding.cost.add(missed, peer_rule.price if rule.weight else 0)
    program.at_most(founders, 1)
