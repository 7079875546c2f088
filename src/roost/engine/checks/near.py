"""Near, from both sides: the workload that carries the rule, and the one that it waits for."""

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes, Ints
from roost.engine.checks.base import Check, Tracker, Wording, domain_name
from roost.engine.compile.entries import Claim, Entry
from roost.engine.compile.nodes import Domains
from roost.engine.compile.state import State
from roost.model import Near


class NearCheck(Check):
    between_workloads = True

    def __init__(self, state: State, entry: Entry, rule: Near, price: float) -> None:
        super().__init__(state, entry)
        self.rule, self.origin, self.weight, self.price = rule, rule.origin, rule.weight, price
        self.group = state.selectors.group(rule.selector)
        self.picks_self = entry in self.group.members
        self.divisions = [state.table.domains(topology) for topology in rule.topologies]

    def _met(self, own: int, nodes: Indexes | slice = slice(None)) -> Bools:
        """Where the rule holds, not counting `own` picked replicas on the node itself."""
        peers = [self.group.tally.per_domain(domains) for domains in self.divisions]
        starts = self.rule.may_start and self.picks_self and all(p.sum() <= own for p in peers)
        met = np.ones(self.state.table.size, np.bool_)[nodes]
        for domains, counts in zip(self.divisions, peers, strict=True):
            met &= domains.within[nodes] if starts else (counts > own)[domains.of[nodes]]
        return met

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
            super().limit(room)

    def settled(self) -> Bools | None:
        if not self.picks_self:
            return None
        settled = np.ones(self.state.table.size, np.bool_)
        for domains in self.divisions:
            settled &= (self.group.tally.per_domain(domains) > 0)[domains.of] | ~domains.within
        return settled

    def wording(self) -> Wording:
        peers = [self.group.tally.per_domain(domains) for domains in self.divisions]
        whom = self.group.describe()
        waits_too = not self.group.tally.total and any(
            isinstance(claim.rule, Near)
            and claim.rule.weight is None
            and self.entry in claim.group.members
            for member in self.group.members
            if member is not self.entry
            for claim in member.claims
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


class AwaitedCheck(Check):
    """Placed replicas carry a Near rule that picks this workload. It never refuses a node."""

    own = False

    def __init__(self, state: State, entry: Entry, claim: Claim, domains: Domains) -> None:
        super().__init__(state, entry)
        self.claim, self.domains = claim, domains
        self.origin, self.price = claim.rule.origin, claim.price
        self.weight = claim.rule.weight or 0

    def _lonely(self, without: int) -> Ints:
        """The owners in each domain that have no peer once `without` picked replicas have gone."""
        peers = self.claim.group.tally.per_domain(self.domains) - self.claim.picks_owners
        owners = self.claim.tally.per_domain(self.domains)
        if without and self.entry in self.claim.owners:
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
