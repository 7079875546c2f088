"""Apart, from both sides: the workload that carries the rule, and the one that it picks."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from roost.engine.arrays import PLENTY, Bools, Floats, Indexes, Ints, Numbers, sum_by
from roost.engine.program import Sum, combined, total
from roost.engine.rules.check import (
    CLOSED,
    PICKED_SIDE,
    Check,
    CountingCheck,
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
from roost.model import Apart, Origin, TopologyKey
from roost.model.wording import count_of

_FEW_NODES = 32  # Up to here, looking a workload's nodes up beats whole arrays.


class Ramp(Tracker):
    """Each domain takes some replicas free, and then each costs more than the last."""

    def __init__(self, domains: Domains, excess: Ints | int, price: float | None) -> None:
        """One number for `excess`, which is not above zero, stands for each domain's."""
        self.domains, self._excess, self._price = domains, excess, price
        self._added: dict[int, int] = {}

    def costs(self) -> Floats | None:
        if isinstance(self._excess, int):
            return None
        over = (self._excess[:-1] > 0).nonzero()[0]
        if not len(over):
            return None
        costs = np.zeros(len(self._excess))
        costs[over] = CLOSED if self._price is None else self._excess[over] * self._price
        return costs

    def cost(self, domain: int) -> float:
        excess: int = self._excess if isinstance(self._excess, int) else self._excess.item(domain)
        excess += self._added.get(domain, 0)
        if excess <= 0 or domain == self.domains.count:
            return 0.0
        return CLOSED if self._price is None else excess * self._price

    def add(self, domain: int) -> bool:
        self._added[domain] = self._added.get(domain, 0) + 1
        return False


class _ApartSide(CountingCheck[Apart]):
    between_workloads, speaks_for_itself = True, False

    def __init__(self, state: State, entry: CompiledWorkload, rule: Apart, price: float) -> None:
        super().__init__(state, entry, rule, price)
        self.domains = state.table.domains(rule.topology)
        self._bars_the_node = self.domains.are_nodes and not rule.at_most
        self.counts_mover_elsewhere = self.picks_self and not self.domains.are_nodes

    def _sharing_a_domain(
        self, rivals: dict[CompiledWorkload, None], node: int
    ) -> list[tuple[CompiledWorkload, int]]:
        of = self.domains.of
        return [(e, n) for e in rivals for n in sorted(e.placed.by_node) if of[n] == of[node]]

    def _encode(self, encoding: Encoding, peer_rule: PeerRule) -> None:
        if not encoding.is_new(peer_rule):
            return
        if self.weight is None:
            _encode_hard(encoding, self.state.table, peer_rule, self.rule)
        for owner in () if self.weight is None else peer_rule.owners:
            _encode_soft(encoding, self.state.table, peer_rule, self.rule, owner)

    def _penalise(self, penalties: Penalties, peer_rule: PeerRule) -> None:
        if penalties.is_new(peer_rule):
            is_one = peer_rule.picks_owners and len(peer_rule.owners) == 1
            misses = _misses(self.rule.at_most, peer_rule.picks_owners, is_one)
            counts = peer_rule.tally.per_domain, self.group.tally.per_domain
            sides, price = (peer_rule.owners, self.group.members), self.weight and peer_rule.price
            penalties.found.append(Penalty(self.domains, *sides, *counts, misses, price))

    def _picked(self) -> Ints:
        return self.group.tally.per_domain(self.domains)

    def _by_node(self, by_domain: Numbers) -> Numbers:
        return by_domain[:-1] if self.domains.are_nodes else by_domain[self.domains.of]

    def _limit_to(self, room: Ints, excess: Ints) -> None:
        excess[-1] = -PLENTY
        np.minimum(room, self._by_node(np.maximum(1 - excess, 0)), out=room)


@checks(Apart)
class ApartCheck(_ApartSide):
    def _excess(self) -> Ints:
        excess = self._picked()
        if self.rule.at_most:
            excess -= self.rule.at_most
        return excess

    def faults(self) -> Numbers | None:
        if self.group.tally.total <= self.rule.at_most:
            return None
        excess = self._excess()
        return self._by_node(np.maximum(excess, 0) if self.rule.at_most else excess)

    def close(self, nodes: Bools) -> None:
        if self._bars_the_node:
            nodes[self.group.tally.nodes()] = False
        else:
            super().close(nodes)

    def tracker(self, pending: int) -> Tracker | None:
        if not self.picks_self or pending == 1:
            return None
        excess = self._excess() if self.group.tally.total else -self.rule.at_most
        return Ramp(self.domains, excess, None if self.weight is None else self.price)

    def limit(self, room: Ints) -> None:
        if self.picks_self:
            self._limit_to(room, self._excess())
        else:
            super().limit(room)

    def most(self, room: Ints) -> int:
        if not self.picks_self:
            return super().most(room)
        by_domain = sum_by(self.domains.of, room, self.domains.count + 1)
        allowed = np.maximum(1 - self._excess()[:-1], 0)
        return int(np.minimum(by_domain[:-1], allowed).sum() + by_domain[-1])

    def relief(self, nodes: Indexes) -> Ints:
        if self._bars_the_node and len(nodes) <= _FEW_NODES:
            counts = [self.group.tally.by_node.get(node, 0) for node in nodes.tolist()]
            return np.maximum(np.array(counts, np.int64) - self.picks_self, 0)
        excess: Ints = self._excess()[self.domains.of[nodes]] - self.picks_self
        return np.maximum(excess, 0)

    def misses(self) -> int:
        if self.group.tally.total - self.picks_self <= self.rule.at_most:
            return 0
        tally = self.group.tally
        if self.domains.are_nodes and self.picks_self and tally.total == len(tally.by_node):
            return 0
        if self._bars_the_node and len(mine := self.entry.placed.by_node) <= _FEW_NODES:
            pairs = sum([count * tally.by_node.get(node, 0) for node, count in mine.items()])
            return pairs - self.picks_self * sum([n * (n + 1) // 2 for n in mine.values()])
        own = self.entry.placed.per_domain(self.domains)
        if not self.rule.at_most:
            return int(own @ self._picked()) - self.picks_self * int(own @ (own + 1)) // 2
        held = own.nonzero()[0]
        own, excess = own[held], self._excess()[held]
        if not self.picks_self:
            return int((own * np.maximum(excess, 0)).sum())
        return int((_pairs(excess) - _pairs(excess - own)).sum())

    def wording(self) -> Wording:
        return crowding_words(self.state, self.rule.topology, self._picked(), self.group.describe())

    def wording_keys(self) -> Sequence[Numbers]:
        return crowding_keys(self.domains, self._picked())

    def neighbours(self) -> Ints:
        """By domain, the replicas that a newcomer would be paired with."""
        return self._picked()

    def blockers(
        self, node: int, residents: Sequence[CompiledWorkload]
    ) -> list[tuple[CompiledWorkload, int]]:
        return self._sharing_a_domain(self.group.members, node)

    def encode(self, encoding: Encoding) -> None:
        for peer_rule in self.entry.peer_rules_for(self.rule):
            self._encode(encoding, peer_rule)

    def penalise(self, penalties: Penalties) -> None:
        for peer_rule in self.entry.peer_rules_for(self.rule):
            self._penalise(penalties, peer_rule)


def crowding_words(state: State, topology: TopologyKey, picked: Ints, whom: str) -> Wording:
    domain_of = state.table.domains(topology).of

    def why(node: int) -> str:
        count = count_of(int(picked[domain_of[node]]), "replica")
        return f"{domain_name(state, topology, node)} holds {count} of {whom}"

    return why


def crowding_keys(domains: Domains, picked: Ints) -> list[Numbers]:
    return [picked[:-1] if domains.are_nodes else domains.of]


@cache
def _misses(at_most: int, picks_owners: bool, is_one_workload: bool) -> Callable[[int, int], int]:
    def misses(owners: int, picked: int) -> int:
        over = picked - at_most
        if is_one_workload:
            return sum(range(max(over - owners, 0), over))
        return owners * max(over - picks_owners, 0)

    return misses


def _pairs(count: Ints) -> Ints:
    count = np.maximum(count, 0)
    return count * (count - 1) // 2


class AvoidedCheck(_ApartSide):
    """Placed replicas carry an Apart rule that picks this workload."""

    own = False

    def __init__(
        self, state: State, entry: CompiledWorkload, peer_rule: PeerRule, rule: Apart
    ) -> None:
        super().__init__(state, entry, rule, peer_rule.price)
        self.peer_rule = peer_rule

    def _owners(self) -> Ints:
        owners = self.peer_rule.tally.per_domain(self.domains)
        if self.entry in self.peer_rule.owners:
            owners -= self.entry.placed.per_domain(self.domains)
        return owners

    def _pairs_added(self, already_there: int) -> Ints:
        owners = self._owners()
        if not self.rule.at_most:
            return owners
        over = self._picked() - already_there - self.rule.at_most
        return np.clip(over, 0, owners) if self.peer_rule.picks_owners else owners * (over >= 0)

    def _excess(self) -> Ints:
        excess = self._picked() + (1 - self.peer_rule.picks_owners - self.rule.at_most)
        return np.where(self._owners() > 0, excess, -PLENTY)

    def faults(self) -> Numbers:
        return self._by_node(self._pairs_added(0))

    def close(self, nodes: Bools) -> None:
        if self._bars_the_node and self.entry not in self.peer_rule.owners:
            nodes[self.peer_rule.tally.nodes()] = False
        else:
            super().close(nodes)

    def tracker(self, pending: int) -> Tracker | None:
        if self.weight is not None or not self.rule.at_most or pending == 1:
            return None
        return Ramp(self.domains, self._excess(), None)

    def limit(self, room: Ints) -> None:
        self._limit_to(room, self._excess())

    def relief(self, nodes: Indexes) -> Ints:
        return self._pairs_added(1)[self.domains.of[nodes]]

    def wording(self) -> Wording:
        def why(node: int) -> str:
            owner = self.owner_near(node)
            assert owner is not None
            where = domain_name(self.state, self.rule.topology, node)
            return f"{where} holds {owner.workload.name}, whose rule keeps this away"

        return why

    def wording_keys(self) -> Sequence[Numbers]:
        return [self.domains.of]

    def origin_on(self, node: int) -> Origin:
        owner = self.owner_near(node)
        rules = owner.priced_rules if owner else ()
        return next((rule.origin for rule, _ in rules if rule == self.rule), self.origin)

    def owner_near(self, node: int) -> CompiledWorkload | None:
        """Another workload in the node's domain that carries the rule."""
        owners = self.peer_rule.owners_in(self.domains, self.domains.of.item(node))
        return next((owner for owner in reversed(owners) if owner is not self.entry), None)

    def neighbours(self) -> Ints:
        return self._owners()

    def blockers(
        self, node: int, residents: Sequence[CompiledWorkload]
    ) -> list[tuple[CompiledWorkload, int]]:
        return self._sharing_a_domain(self.peer_rule.owners, node)

    def encode(self, encoding: Encoding) -> None:
        self._encode(encoding, self.peer_rule)

    def penalise(self, penalties: Penalties) -> None:
        self._penalise(penalties, self.peer_rule)


@checks(Apart, PICKED_SIDE)
def _avoided(
    state: State, entry: CompiledWorkload, peer_rule: PeerRule, rule: Apart
) -> Iterator[Check]:
    # A hard rule that the workload carries itself already says the same.
    if entry not in peer_rule.owners or (rule.weight and len(peer_rule.owners) > 1):
        yield AvoidedCheck(state, entry, peer_rule, rule)


def _encode_hard(encoding: Encoding, table: NodeTable, peer_rule: PeerRule, rule: Apart) -> None:
    domains = table.domains(rule.topology)
    owners = encoding.by_domain(encoding.among(peer_rule.owners), domains)
    picked = encoding.by_domain(encoding.among(peer_rule.group.members), domains)
    fixed_owners, fixed = (
        peer_rule.tally.per_domain(domains),
        peer_rule.group.tally.per_domain(domains),
    )
    limit = rule.at_most + peer_rule.picks_owners
    for domain in sorted(picked.keys() - {domains.count}):
        there = total([picked[domain]], fixed.item(domain))
        if there.most <= limit:
            continue
        present = encoding.program.any_of(total([owners[domain]], fixed_owners.item(domain)))
        if present.terms:
            slack = there.most - limit
            encoding.program.at_most(combined((1, there), (slack, present)), limit + slack)
        elif present.constant:  # A breach that is there already may stay, but not grow.
            encoding.program.at_most(there, max(limit, there.constant))


def _encode_soft(
    encoding: Encoding, table: NodeTable, peer_rule: PeerRule, rule: Apart, owner: CompiledWorkload
) -> None:
    """The nth replica in a domain pays for the picked ones before it."""
    program, domains = encoding.program, table.domains(rule.topology)
    own, fixed_own = encoding.by_domain([owner], domains), owner.placed.per_domain(domains)
    members = [entry for entry in encoding.among(peer_rule.group.members) if entry is not owner]
    others = encoding.by_domain(members, domains)
    fixed = peer_rule.group.tally.per_domain(domains) - fixed_own * peer_rule.picks_owners
    for domain in sorted({*own, *others} - {domains.count}):
        most = int(min(own[domain].most, owner.workload.replicas))
        steps = [program.variable(1) for _ in range(most)]
        program.at_most(combined((1, own[domain]), (-1, total(steps))), 0)
        for earlier, later in pairwise(steps):
            program.at_most(combined((1, later), (-1, earlier)), 0)
        for nth, step in enumerate([*[Sum(1)] * fixed_own.item(domain), *steps]):
            before = fixed.item(domain) + nth * peer_rule.picks_owners - rule.at_most
            over = total([others[domain]], before)
            if over.most > 0:
                paid = program.variable(over.most, whole=False)
                program.at_most(combined((1, over), (over.most, step), (-1, paid)), over.most)
                encoding.cost.add(paid, peer_rule.price)
