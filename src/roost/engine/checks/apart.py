"""Apart, from both sides: the workload that carries the rule, and the one that it picks."""

import numpy as np

from roost.engine.arrays import PLENTY, Bools, Floats, Indexes, Ints, Numbers, sum_by
from roost.engine.checks.base import CLOSED, Check, Tracker, Wording, domain_name
from roost.engine.compile.entries import Claim, Entry
from roost.engine.compile.nodes import Domains
from roost.engine.compile.state import State
from roost.model import Apart
from roost.model.wording import count_of


class Ramp(Tracker):
    """Each domain takes some replicas free, and then each costs more than the last."""

    def __init__(self, domains: Domains, excess: Ints, price: float | None) -> None:
        self.domains = domains
        self._excess = excess
        self._excess[-1] = -PLENTY
        self._price = price

    def costs(self) -> Floats | None:
        if self._excess[self._excess.argmax()] <= 0:
            return None
        if self._price is None:
            return np.where(self._excess > 0, CLOSED, 0.0)
        costs: Floats = np.maximum(self._excess, 0) * self._price
        return costs

    def cost(self, domain: int) -> float:
        excess: int = self._excess.item(domain)
        if excess <= 0:
            return 0.0
        return CLOSED if self._price is None else excess * self._price

    def add(self, domain: int) -> bool:
        self._excess[domain] += 1
        return False


class _ApartSide(Check):
    between_workloads = True

    def __init__(self, state: State, entry: Entry, rule: Apart, price: float) -> None:
        super().__init__(state, entry)
        self.rule, self.origin, self.weight, self.price = rule, rule.origin, rule.weight, price
        self.group = state.selectors.group(rule.selector)
        self.domains = state.table.domains(rule.topology)
        self._bars_the_node = self.domains.are_nodes and not rule.at_most

    def _picked(self) -> Ints:
        return self.group.tally.per_domain(self.domains)

    def _by_node(self, by_domain: Numbers) -> Numbers:
        return by_domain[:-1] if self.domains.are_nodes else by_domain[self.domains.of]

    def _limit_to(self, room: Ints, excess: Ints) -> None:
        excess[-1] = -PLENTY
        np.minimum(room, self._by_node(np.maximum(1 - excess, 0)), out=room)


class ApartCheck(_ApartSide):
    def __init__(self, state: State, entry: Entry, rule: Apart, price: float) -> None:
        super().__init__(state, entry, rule, price)
        self.picks_self = entry in self.group.members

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
        return Ramp(self.domains, self._excess(), None if self.weight is None else self.price)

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
        excess: Ints = self._excess()[self.domains.of[nodes]] - self.picks_self
        return np.maximum(excess, 0)

    def misses(self) -> int:
        if self.group.tally.total - self.picks_self <= self.rule.at_most:
            return 0
        tally = self.group.tally
        if self.domains.are_nodes and self.picks_self and tally.total == len(tally.by_node):
            return 0
        own = self.entry.placed.per_domain(self.domains)
        held = own.nonzero()[0]
        own, excess = own[held], self._excess()[held]
        if not self.picks_self:
            return int((own * np.maximum(excess, 0)).sum())
        return int((_pairs(excess) - _pairs(excess - own)).sum())

    def wording(self) -> Wording:
        picked, whom = self._picked(), self.group.describe()

        def why(node: int) -> str:
            count = count_of(int(picked[self.domains.of[node]]), "replica")
            return f"{domain_name(self.state, self.rule.topology, node)} holds {count} of {whom}"

        return why


def _pairs(count: Ints) -> Ints:
    count = np.maximum(count, 0)
    return count * (count - 1) // 2


class AvoidedCheck(_ApartSide):
    """Placed replicas carry an Apart rule that picks this workload."""

    own = False

    def __init__(self, state: State, entry: Entry, claim: Claim, rule: Apart) -> None:
        super().__init__(state, entry, rule, claim.price)
        self.claim = claim

    def _owners(self) -> Ints:
        owners = self.claim.tally.per_domain(self.domains)
        if self.entry in self.claim.owners:
            owners -= self.entry.placed.per_domain(self.domains)
        return owners

    def _pairs_added(self, already_there: int) -> Ints:
        owners = self._owners()
        if not self.rule.at_most:
            return owners
        over = self._picked() - already_there - self.rule.at_most
        return np.clip(over, 0, owners) if self.claim.picks_owners else owners * (over >= 0)

    def _excess(self) -> Ints:
        excess = self._picked() + (1 - self.claim.picks_owners - self.rule.at_most)
        return np.where(self._owners() > 0, excess, -PLENTY)

    def faults(self) -> Numbers:
        return self._by_node(self._pairs_added(0))

    def close(self, nodes: Bools) -> None:
        if self._bars_the_node and self.entry not in self.claim.owners:
            nodes[self.claim.tally.nodes()] = False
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
        owner_in = {
            int(self.domains.of[node]): owner.workload.name
            for owner in self.claim.owners
            if owner is not self.entry
            for node in owner.placed.by_node
        }

        def why(node: int) -> str:
            owner = owner_in[int(self.domains.of[node])]
            where = domain_name(self.state, self.rule.topology, node)
            return f"{where} holds {owner}, whose rule keeps this away"

        return why
