"""What each rule means, written again plainly: what a hard one refuses and a soft one costs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import TypeAlias, assert_never

from roost.engine.verify.counts import Counts, DomainCounts
from roost.engine.verify.exclusions import Avoiders
from roost.model import Apart, Near, On, Predicate, Rule, Spread, TopologyKey

Check: TypeAlias = Callable[[int], str | None]
Limit: TypeAlias = tuple[Predicate, TopologyKey, int]


def describe(rule: Rule) -> str:
    words = f"the hard {type(rule).__name__} rule"
    return f"{words} `{rule.origin.text}`" if rule.origin.text else words


class HardRules:
    def __init__(self, replicas: Counts) -> None:
        self._replicas = replicas
        self._avoiders = Avoiders(replicas) if replicas.exclusions.by_selector else None
        # Carriers of a hard Apart rule, by how many picked replicas their domain may hold. A
        # carrier that the selector picks is one of those itself.
        carriers: dict[Limit, list[int]] = defaultdict(list)
        self._examples: dict[Limit, Apart] = {}
        for index, workload in enumerate(replicas.workloads):
            for rule in workload.rules:
                if (
                    isinstance(rule, Apart)
                    and rule.weight is None
                    and not replicas.exclusions.of(rule)
                ):
                    most = rule.at_most + (index in replicas.picks(rule.selector))
                    limit = (rule.selector, rule.topology, most)
                    carriers[limit].append(index)
                    self._examples[limit] = rule
        self._carriers = {limit: frozenset(indexes) for limit, indexes in carriers.items()}
        self._limits_on: dict[int, list[Limit]] = defaultdict(list)
        for limit, indexes in self._carriers.items():
            # A picked carrier's own rule refuses it in all the domains that this limit would.
            for index in replicas.picks(limit[0]) - indexes:
                self._limits_on[index].append(limit)

    def checks(self, workload: int, *, yielding: bool = False) -> list[Check]:
        """Its own hard rules, and those of others that pick it.

        With `yielding`, only the ones that make a per-node workload give a node up.
        """
        checks = [self._limit(limit) for limit in self._limits_on.get(workload, ())]
        checks += self._avoiders.checks(workload) if self._avoiders else ()
        for rule in self._replicas.workloads[workload].rules:
            is_wanted = not yielding or rule.binds_picked or rule.attracts_picked
            if (
                rule.weight is None and is_wanted and not isinstance(rule, On)
            ):  # `NodeFacts` has On.
                checks.append(self._check(workload, rule))
        return checks

    def _check(self, workload: int, rule: Rule) -> Check:
        if isinstance(rule, On):
            return self._replicas.node_facts.barriers(
                self._replicas.workloads[workload]
            ).__getitem__
        if isinstance(rule, Near):
            return self._near(workload, rule)
        if isinstance(rule, Apart):
            return self._apart(rule)
        if isinstance(rule, Spread):
            return self._spread(workload, rule)
        assert_never(rule)

    def breach(self, workload: int, rule: Rule) -> set[int]:
        """For an order-dependent rule: a set that grows as it gets more broken."""
        replicas = self._replicas
        if isinstance(rule, Spread):  # Each skew from the first that is too high.
            tally = replicas.spread(workload, rule)
            least = tally.least() if tally.domains.size >= rule.min_domains else 0
            return set(range(rule.max_skew, max(tally.counts.values(), default=0) - least))
        check, refused = self._check(workload, rule), set()
        for node in list(replicas.placed[workload]):  # Those that would not let their replica back.
            for tally in replicas.watching[workload]:
                tally.remove(node)
            refused |= {node} if check(node) else set()
            for tally in replicas.watching[workload]:
                tally.add(node)
        return refused

    def standing(self, workload: int) -> tuple[object, ...]:
        """Equal for two workloads only if these checks treat them alike."""
        rules = [rule for rule in self._replicas.workloads[workload].rules if rule.weight is None]
        picks_itself = [
            workload in self._replicas.picks(rule.selector)
            for rule in rules
            if rule.counts_replicas and rule.is_order_dependent
        ]
        avoiders = self._avoiders.standing(workload) if self._avoiders else ()
        return (*rules, *picks_itself, *self._limits_on.get(workload, ()), *avoiders)

    def _near(self, workload: int, rule: Near) -> Check:
        tallies = [self._replicas.picked(rule.selector, topology) for topology in rule.topologies]
        may_start = rule.may_start and workload in self._replicas.picks(rule.selector)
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
        tally, less = self._replicas.avoided(rule)
        spared = less.counts if less else {}
        domain_of, counts, at_most = tally.domain_of, tally.counts, rule.at_most
        crowded = f"the domain holds too many replicas for {describe(rule)}"

        def check(node: int) -> str | None:
            domain = domain_of[node]
            if domain in counts and counts[domain] - spared.get(domain, 0) > at_most:
                return crowded
            return None

        return check

    def _limit(self, limit: Limit) -> Check:
        selector, topology, most = limit
        picked = self._replicas.picked(selector, topology)
        domain_of, counts = picked.domain_of, picked.counts
        guarded = self._replicas.tally(self._carriers[limit], picked.domains).counts
        unwelcome = f"it would break {describe(self._examples[limit])} of a replica already there"

        def check(node: int) -> str | None:
            domain = domain_of[node]
            return unwelcome if domain in guarded and counts.get(domain, 0) >= most else None

        return check

    def _spread(self, workload: int, rule: Spread) -> Check:
        tally = self._replicas.spread(workload, rule)
        # Not the tally's own domains: a node that isn't counted may still be admitted.
        domain_of = self._replicas.node_facts.domains[rule.topology,].of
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


class SoftRules:
    def __init__(self, replicas: Counts) -> None:
        self._replicas = replicas
        self.moves: dict[tuple[DomainCounts, int], int] = {}
        """Kept because many workloads may share a spread. Clear it when a replica comes or goes."""

    def cost(self, workload: int) -> int:
        placed = self._replicas.placed[workload]
        if not placed:
            return 0
        spec = self._replicas.workloads[workload]
        discouraged = self._replicas.node_facts.discouraged[spec.tolerations]
        cost = (
            sum([placed[node] for node in discouraged.intersection(placed)]) if discouraged else 0
        )
        for rule in spec.rules:
            if rule.weight is not None:
                cost += rule.weight * self._misses(workload, rule)
        return cost

    def _misses(self, workload: int, rule: Rule) -> int:
        if isinstance(rule, On):
            satisfies = self._replicas.node_facts.satisfies[rule.predicate]
            placed = self._replicas.placed[workload]
            return sum([count for node, count in placed.items() if not satisfies[node]])
        if isinstance(rule, Near):
            return self._near(workload, rule)
        if isinstance(rule, Apart):
            return self._apart(workload, rule)
        if isinstance(rule, Spread):
            return self._spread(workload, rule)
        assert_never(rule)

    def _near(self, workload: int, rule: Near) -> int:
        tallies = [self._replicas.picked(rule.selector, topology) for topology in rule.topologies]
        itself = int(workload in self._replicas.picks(rule.selector))
        # This excuses only a replica that is in every topology's domains, so it is the one counted.
        alone = (
            rule.may_start
            and itself
            and all(len(tally.counts) == 1 and 1 in tally.counts.values() for tally in tallies)
        )
        misses = 0
        for node, count in self._replicas.placed[workload].items():
            for tally in tallies:
                domain = tally.domain_of[node]
                if domain is None or (tally.counts.get(domain, 0) == itself and not alone):
                    misses += count
                    break
        return misses

    def _apart(self, workload: int, rule: Apart) -> int:
        picked, less = self._replicas.avoided(rule)
        spared = less.counts if less else {}
        itself = workload in picked.members and not (less and workload in less.members)
        crowded: dict[int, int] = {}
        for node, count in self._replicas.placed[workload].items():
            domain = picked.domain_of[node]
            if domain in picked.counts and picked.counts[domain] - itself > rule.at_most:
                crowded[domain] = crowded.get(domain, 0) + count
        misses = 0
        for domain, own in crowded.items():
            over = picked.counts[domain] - spared.get(domain, 0) - rule.at_most
            if itself:
                misses += sum(range(max(over - own, 0), over))
            else:
                misses += own * over
        return misses

    def _spread(self, workload: int, rule: Spread) -> int:
        tally = self._replicas.spread(workload, rule)
        key = (tally, rule.max_skew)
        if key not in self.moves:
            by_outer: dict[Hashable, list[int]] = defaultdict(list)
            for domain, count in tally.counts.items():
                by_outer[tally.domains.outer[domain]].append(count)
            self.moves[key] = sum(
                _fewest_moves(counts, tally.domains.size_by_outer[outer], rule.max_skew)
                for outer, counts in by_outer.items()
            )
        domain_of = self._replicas.node_facts.domains[*rule.within, rule.topology].of
        placed = self._replicas.placed[workload]
        return self.moves[key] + sum([placed[node] for node in placed if domain_of[node] is None])


def _fewest_moves(occupied: list[int], domains: int, max_skew: int) -> int:
    """To bring the counts, and those of the empty domains, within `max_skew` of each other."""
    empty = domains - len(occupied)
    if max(occupied) - (0 if empty else min(occupied)) <= max_skew:
        return 0
    levels = Counter(occupied)
    levels[0] = empty
    mean = sum(occupied) // domains
    # Counts must end between some `low` and `low + max_skew`. Each move can mend one replica too
    # many and one too few.
    return min(
        max(
            sum(n * (low - count) for count, n in levels.items() if count < low),
            sum(
                n * (count - low - max_skew)
                for count, n in levels.items()
                if count > low + max_skew
            ),
        )
        for low in range(max(mean - max_skew, 0), mean + 1)
    )
