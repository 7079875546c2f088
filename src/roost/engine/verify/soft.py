"""How often a workload misses each soft rule, as the rules' docstrings define it."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from roost.engine.verify.census import Census, Tally
from roost.model import Apart, Near, On, Rule, Spread


class SoftRules:
    def __init__(self, census: Census) -> None:
        self._census = census
        self.moves: dict[tuple[Tally, int], int] = {}
        """Kept because many workloads may share a spread. Clear it when a replica comes or goes."""

    def cost(self, workload: int) -> int:
        placed = self._census.placed[workload]
        if not placed:
            return 0
        spec = self._census.workloads[workload]
        discouraged = self._census.sites.discouraged[spec.tolerations]
        cost = (
            sum([placed[node] for node in discouraged.intersection(placed)]) if discouraged else 0
        )
        for rule in spec.rules:
            if rule.weight is not None:
                cost += rule.weight * self._misses(workload, rule)
        return cost

    def _misses(self, workload: int, rule: Rule) -> int:
        if isinstance(rule, On):
            satisfies = self._census.sites.satisfies[rule.predicate]
            placed = self._census.placed[workload]
            return sum([count for node, count in placed.items() if not satisfies[node]])
        if isinstance(rule, Near):
            return self._near(workload, rule)
        if isinstance(rule, Apart):
            return self._apart(workload, rule)
        return self._spread(workload, rule)

    def _near(self, workload: int, rule: Near) -> int:
        tallies = [self._census.picked(rule.selector, topology) for topology in rule.topologies]
        itself = int(workload in self._census.picks(rule.selector))
        # This excuses only a replica that is in every topology's domains, so it is the one counted.
        alone = (
            rule.may_start
            and itself
            and all(len(tally.counts) == 1 and 1 in tally.counts.values() for tally in tallies)
        )
        misses = 0
        for node, count in self._census.placed[workload].items():
            for tally in tallies:
                domain = tally.domain_of[node]
                if domain is None or (tally.counts.get(domain, 0) == itself and not alone):
                    misses += count
                    break
        return misses

    def _apart(self, workload: int, rule: Apart) -> int:
        picked = self._census.picked(rule.selector, rule.topology)
        itself = workload in picked.members
        crowded: dict[int, int] = {}
        for node, count in self._census.placed[workload].items():
            domain = picked.domain_of[node]
            if domain in picked.counts and picked.counts[domain] - itself > rule.at_most:
                crowded[domain] = crowded.get(domain, 0) + count
        misses = 0
        for domain, own in crowded.items():
            over = picked.counts[domain] - rule.at_most
            if itself:
                misses += sum(range(max(over - own, 0), over))
            else:
                misses += own * over
        return misses

    def _spread(self, workload: int, rule: Spread) -> int:
        tally = self._census.spread(workload, rule)
        key = (tally, rule.max_skew)
        if key not in self.moves:
            by_outer: dict[Hashable, list[int]] = defaultdict(list)
            for domain, count in tally.counts.items():
                by_outer[tally.domains.outer[domain]].append(count)
            self.moves[key] = sum(
                _fewest_moves(counts, tally.domains.size_by_outer[outer], rule.max_skew)
                for outer, counts in by_outer.items()
            )
        domain_of = self._census.sites.domains[*rule.within, rule.topology].of
        placed = self._census.placed[workload]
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
