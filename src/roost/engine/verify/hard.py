"""The hard rules that depend on other replicas, each as a function from a node to a refusal."""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

from roost.engine.verify.census import Census
from roost.model import Apart, Near, Predicate, Rule, Spread, Topology

Check: TypeAlias = Callable[[int], str | None]
Limit: TypeAlias = tuple[Predicate, Topology, int]


def describe(rule: Rule) -> str:
    words = f"the hard {type(rule).__name__} rule"
    return f"{words} `{rule.origin.text}`" if rule.origin.text else words


class HardRules:
    def __init__(self, census: Census) -> None:
        self._census = census
        # Carriers of a hard Apart rule, by how many picked replicas their domain may hold. A
        # carrier that the selector picks is one of those itself.
        carriers: dict[Limit, list[int]] = defaultdict(list)
        self._examples: dict[Limit, Apart] = {}
        for index, workload in enumerate(census.workloads):
            for rule in workload.rules:
                if isinstance(rule, Apart) and rule.weight is None:
                    most = rule.at_most + (index in census.picks(rule.selector))
                    limit = (rule.selector, rule.topology, most)
                    carriers[limit].append(index)
                    self._examples[limit] = rule
        self._carriers = {limit: frozenset(indexes) for limit, indexes in carriers.items()}
        self._limits_on: dict[int, list[Limit]] = defaultdict(list)
        for limit, indexes in self._carriers.items():
            # A picked carrier's own rule refuses it in all the domains that this limit would.
            for index in census.picks(limit[0]) - indexes:
                self._limits_on[index].append(limit)

    def neighbour_checks(self, workload: int) -> list[Check]:
        """Its own Near and Apart rules, and the Apart rules of others that pick it."""
        checks = [self._limit(limit) for limit in self._limits_on.get(workload, ())]
        for rule in self._census.workloads[workload].rules:
            if rule.weight is None:
                if isinstance(rule, Near):
                    checks.append(self._near(workload, rule))
                elif isinstance(rule, Apart):
                    checks.append(self._apart(rule))
        return checks

    def spread_checks(self, workload: int) -> list[Check]:
        return [
            self._spread(workload, rule)
            for rule in self._census.workloads[workload].rules
            if isinstance(rule, Spread) and rule.weight is None
        ]

    def standing(self, workload: int) -> tuple[object, ...]:
        """Equal for two workloads only if these checks treat them alike."""
        rules = [rule for rule in self._census.workloads[workload].rules if rule.weight is None]
        picks_itself = [
            workload in self._census.picks(rule.selector)
            for rule in rules
            if isinstance(rule, Near | Spread)
        ]
        return (*rules, *picks_itself, *self._limits_on.get(workload, ()))

    def _near(self, workload: int, rule: Near) -> Check:
        tallies = [self._census.picked(rule.selector, topology) for topology in rule.topologies]
        may_start = rule.may_start and workload in self._census.picks(rule.selector)
        outside = f"the node is in no domain of {describe(rule)}"
        lonely = f"the domain holds no peer for {describe(rule)}"

        def check(node: int) -> str | None:
            for tally in tallies:
                domain = tally.domain_of[node]
                if domain is None:
                    return outside
                if domain not in tally.counts and (not may_start or any(t.counts for t in tallies)):
                    return lonely
            return None

        return check

    def _apart(self, rule: Apart) -> Check:
        tally = self._census.picked(rule.selector, rule.topology)
        domain_of, counts, at_most = tally.domain_of, tally.counts, rule.at_most
        crowded = f"the domain holds too many replicas for {describe(rule)}"

        def check(node: int) -> str | None:
            domain = domain_of[node]
            return crowded if domain in counts and counts[domain] > at_most else None

        return check

    def _limit(self, limit: Limit) -> Check:
        selector, topology, most = limit
        picked = self._census.picked(selector, topology)
        domain_of, counts = picked.domain_of, picked.counts
        guarded = self._census.tally(self._carriers[limit], picked.domains).counts
        unwelcome = f"it would break {describe(self._examples[limit])} of a replica already there"

        def check(node: int) -> str | None:
            domain = domain_of[node]
            return unwelcome if domain in guarded and counts.get(domain, 0) >= most else None

        return check

    def _spread(self, workload: int, rule: Spread) -> Check:
        tally = self._census.spread(workload, rule)
        # Not the tally's own domains: a node that isn't counted may still be admitted.
        domain_of = self._census.sites.domains[rule.topology,].of
        counts, least = tally.counts, tally.least
        allowed = rule.max_skew - (workload in tally.members)
        enough_domains = tally.domains.size >= rule.min_domains
        outside = f"the node is in no domain of {describe(rule)}"
        skewed = f"the skew would be above {rule.max_skew}, against {describe(rule)}"

        def check(node: int) -> str | None:
            domain = domain_of[node]
            if domain is None:
                return outside
            excess = counts.get(domain, 0) - allowed
            return skewed if excess > 0 and not (enough_domains and excess <= least()) else None

        return check
