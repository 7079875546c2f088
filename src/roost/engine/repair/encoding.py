"""The four rules, resources and ports as an integer programme over the end state.

It covers the replicas that may be placed on a few nodes; all that is booked in the state is fixed.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from roost.engine.arrays import Bools
from roost.engine.checks import changing_checks, own_rules
from roost.engine.checks.on import OnCheck, TaintCheck
from roost.engine.checks.spread import SpreadCheck
from roost.engine.compile.entries import Claim, Entry
from roost.engine.compile.nodes import Domains
from roost.engine.compile.state import State
from roost.engine.repair.program import Program, Sum, combined, total
from roost.model import Apart, Near, Port


class Encoding:
    """`wanted` says how many more replicas each workload may get. `cost` is the soft rules'."""

    def __init__(
        self, state: State, wanted: Mapping[Entry, int], nodes: Sequence[int], *, wishful: bool
    ) -> None:
        self.program, self.cost = Program(), Sum()
        self.replicas: dict[Entry, dict[int, Sum]] = {}
        self._state, self._wishful = state, wishful
        for entry, count in wanted.items():
            self._add_variables(entry, count, nodes)
        self._keep_capacity()
        groups = dict.fromkeys(group for entry in self.replicas for group in entry.groups)
        claims = [claim for entry in self.replicas for claim in entry.claims]
        for claim in dict.fromkeys([*claims, *(c for g in groups for c in g.claims.values())]):
            if wishful or claim.rule.weight is None:
                self._add_claim(claim)
        for entry in self.replicas:
            for check in own_rules(state, entry):
                if isinstance(check, SpreadCheck) and (wishful or check.weight is None):
                    self._add_spread(entry, check)

    def _add_variables(self, entry: Entry, count: int, nodes: Sequence[int]) -> None:
        state, program = self._state, self.program
        room = state.open_to(entry.workload) * np.int64(count)
        price = np.zeros(state.table.size)
        for check in changing_checks(state, entry):
            if check.weight is None:
                check.limit(room)
            elif isinstance(check, OnCheck | TaintCheck) and (faults := check.faults()) is not None:
                price += faults * check.price
        variables = {node: program.variable(room.item(node)) for node in nodes if room[node] > 0}
        if variables:
            self.replicas[entry] = variables
            program.at_most(total(variables.values()), count)
            for node, variable in variables.items() if self._wishful else ():
                self.cost.add(variable, price.item(node))

    def _keep_capacity(self) -> None:
        shares: dict[tuple[int, str], Sum] = defaultdict(Sum)
        holders: dict[tuple[int, int, str], list[tuple[Port, Sum]]] = defaultdict(list)
        for entry, variables in self.replicas.items():
            for request in entry.workload.requests:
                free = self._state.capacity.free(request.resource)
                for node, variable in variables.items():
                    shares[node, request.resource].add(variable, request.amount / free.item(node))
            for port in entry.workload.ports:
                for node, variable in variables.items():
                    holders[node, port.number, port.protocol].append((port, variable))
        for share in shares.values():
            if share.most > 1:
                self.program.at_most(share, 1)
        for rivals in holders.values():
            for address in dict.fromkeys(port.address for port, _ in rivals):
                clashing = {id(v): v for port, v in rivals if port.address in ("", address)}
                self.program.at_most(total(clashing.values()), 1)

    def _by_domain(
        self, entries: Iterable[Entry], domains: Domains, counted: Bools | None = None
    ) -> dict[int, Sum]:
        """The new replicas of those workloads."""
        sums: dict[int, Sum] = defaultdict(Sum)
        for entry in entries:
            for node, variable in self.replicas.get(entry, {}).items():
                if counted is None or counted[node]:
                    sums[domains.of.item(node)].add(variable)
        return sums

    def _among(self, entries: Mapping[Entry, None]) -> list[Entry]:
        return [entry for entry in self.replicas if entry in entries]

    def _add_claim(self, claim: Claim) -> None:
        rule = claim.rule
        if isinstance(rule, Near):
            self._add_near(claim, rule)
        elif rule.weight is None:
            self._keep_apart(claim, rule)
        else:
            for owner in claim.owners:
                self._wish_apart(claim, rule, owner)

    def _keep_apart(self, claim: Claim, rule: Apart) -> None:
        domains = self._state.table.domains(rule.topology)
        owners = self._by_domain(self._among(claim.owners), domains)
        picked = self._by_domain(self._among(claim.group.members), domains)
        fixed_owners, fixed = claim.tally.per_domain(domains), claim.group.tally.per_domain(domains)
        limit = rule.at_most + claim.picks_owners
        for domain in sorted(picked.keys() - {domains.count}):
            there = total([picked[domain]], fixed.item(domain))
            if there.most <= limit:
                continue
            present = self.program.any_of(total([owners[domain]], fixed_owners.item(domain)))
            if present.terms:
                slack = there.most - limit
                self.program.at_most(combined((1, there), (slack, present)), limit + slack)
            elif present.constant:  # A breach that is there already may stay, but not grow.
                self.program.at_most(there, max(limit, there.constant))

    def _wish_apart(self, claim: Claim, rule: Apart, owner: Entry) -> None:
        """The nth replica in a domain pays for the picked ones before it."""
        program, domains = self.program, self._state.table.domains(rule.topology)
        own, fixed_own = self._by_domain([owner], domains), owner.placed.per_domain(domains)
        members = [entry for entry in self._among(claim.group.members) if entry is not owner]
        others = self._by_domain(members, domains)
        fixed = claim.group.tally.per_domain(domains) - fixed_own * claim.picks_owners
        for domain in sorted({*own, *others} - {domains.count}):
            most = int(min(own[domain].most, owner.workload.replicas))
            steps = [program.variable(1) for _ in range(most)]
            program.at_most(combined((1, own[domain]), (-1, total(steps))), 0)
            for earlier, later in pairwise(steps):
                program.at_most(combined((1, later), (-1, earlier)), 0)
            for nth, step in enumerate([*[Sum(1)] * fixed_own.item(domain), *steps]):
                before = fixed.item(domain) + nth * claim.picks_owners - rule.at_most
                over = total([others[domain]], before)
                if over.most > 0:
                    paid = program.variable(over.most, whole=False)
                    program.at_most(combined((1, over), (over.most, step), (-1, paid)), over.most)
                    self.cost.add(paid, claim.price)

    def _add_near(self, claim: Claim, rule: Near) -> None:
        program, table, group = self.program, self._state.table, claim.group
        members, owners = self._among(group.members), self._among(claim.owners)
        divisions = [table.domains(topology) for topology in rule.topologies]
        new_peers = [self._by_domain(members, domains) for domains in divisions]
        peers = [group.tally.per_domain(domains) for domains in divisions]
        # The one replica that starts a group needs no peer.
        starts, founders = Sum(), Sum()
        may_start = rule.may_start and claim.picks_owners
        # Under a hard rule that is whichever comes first, wherever the others go afterwards.
        has_founder = may_start and rule.weight is None and not group.tally.total
        if may_start and not has_founder and group.tally.total <= 1:
            everyone = total(
                (v for e in members for v in self.replicas[e].values()), group.tally.total
            )
            starts = program.variable(1)
            program.at_most(combined((1, everyone), (everyone.most, starts)), everyone.most + 1)
        by_node: dict[int, Sum] = defaultdict(Sum)
        for owner in owners:
            for node, variable in self.replicas[owner].items():
                by_node[node].add(variable)
        for node in sorted({*by_node, *claim.tally.by_node}):
            fixed = claim.tally.by_node.get(node, 0)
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
                program.at_most(combined((1 + claim.picks_owners, met), (-inside, near)), 0)
            missed = program.variable(here.most if rule.weight else 0, whole=False)
            program.at_most(combined((1, here), (-here.most, met), (-1, missed)), 0)
            self.cost.add(missed, claim.price if rule.weight else 0)
        program.at_most(founders, 1)

    def _add_spread(self, entry: Entry, check: SpreadCheck) -> None:
        program, scope, rule, domains = self.program, check.scope, check.rule, check.domains
        new = self._by_domain(self._among(check.group.members), domains, scope.nodes)
        fixed, own = check.counts(), self._by_domain([entry], domains)
        if rule.weight is not None:
            self.cost.add(own[domains.count], check.price)
        for family in scope.families:
            # Of the domains that can't change, only the lowest and the highest bind a hard rule.
            counts = {d: total([new[d]], fixed.item(d)) for d in family.tolist() if d in new}
            others = [fixed.item(d) for d in family.tolist() if d not in counts]
            highest = max([*(each.most for each in counts.values()), *others])
            if rule.weight is None:
                is_anchored = scope.count < max(rule.min_domains, 1)
                least = program.variable(
                    0 if is_anchored else min(others, default=highest), whole=False
                )
                for domain, count in counts.items():
                    program.at_most(combined((1, least), (-1, count)), 0)
                    # A domain that is over already may stay so, if it gets none of these.
                    used = program.any_of(own[domain])
                    slack = max(count.most - rule.max_skew, 0)
                    over = combined((1, count), (-1, least), (slack, used))
                    program.at_most(over, rule.max_skew + slack)
                continue
            floor, moves = program.variable(highest), program.variable(float("inf"), whole=False)
            above, below = Sum(), Sum()
            for count in (*counts.values(), *map(Sum, others)):
                over, under = (program.variable(highest, whole=False) for _ in range(2))
                program.at_most(combined((1, count), (-1, floor), (-1, over)), rule.max_skew)
                program.at_most(combined((1, floor), (-1, count), (-1, under)), 0)
                above.add(over)
                below.add(under)
            program.at_most(combined((1, above), (-1, moves)), 0)
            program.at_most(combined((1, below), (-1, moves)), 0)
            self.cost.add(moves, check.price)
