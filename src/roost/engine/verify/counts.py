"""Where the replicas are, by workload and by domain."""

from collections import Counter

from roost.engine.verify.nodes import Division, Memo, NodeFacts
from roost.engine.verify.selectors import Selectors
from roost.model import Apart, Predicate, Problem, Spread, TopologyKey
from roost.model.exclusions import Exclusion, Exclusions


class DomainCounts:
    """The replicas of some workloads in each domain. `counts` holds no zeros."""

    __slots__ = ("_least", "_levels", "counts", "domain_of", "domains", "members")

    def __init__(self, members: frozenset[int], domains: Division, counts: dict[int, int]) -> None:
        self.members = members
        self.domains = domains
        self.domain_of = domains.of
        self.counts = counts
        # How many domains have each count. It is kept only while no domain is empty, since until
        # then the least count is plainly 0.
        self._levels: Counter[int] | None = None
        self._least = 0

    def least(self) -> int:
        """The lowest count of any domain."""
        if self._levels is None and 0 < len(self.counts) == self.domains.size:
            self._levels = Counter(self.counts.values())
            self._least = min(self._levels)
        return self._least

    def skew(self) -> int:
        return max(self.counts.values(), default=0) - self.least()

    def add(self, node: int) -> None:
        domain = self.domain_of[node]
        if domain is None:
            return
        before = self.counts.get(domain, 0)
        self.counts[domain] = before + 1
        levels = self._levels
        if levels is not None:
            levels[before] -= 1
            levels[before + 1] = levels.get(before + 1, 0) + 1
            if before == self._least and not levels[before]:
                self._least += 1

    def remove(self, node: int) -> None:
        domain = self.domain_of[node]
        if domain is None:
            return
        after = self.counts[domain] = self.counts[domain] - 1
        if not after:
            del self.counts[domain]
            self._levels, self._least = None, 0
        elif self._levels is not None:
            self._levels[after + 1] -= 1
            self._levels[after] += 1
            self._least = min(self._least, after)


class Counts:
    """Starts from what runs on live nodes.

    A tally is made when a rule first asks for it. From then on it is listed in `watching` under
    each of its members, and whoever changes `placed` keeps those up to date.
    """

    def __init__(self, problem: Problem) -> None:
        self.workloads = problem.workloads
        self.node_facts = NodeFacts(problem.nodes)
        self.picks = Selectors(problem.workloads).picks
        picks = self.picks
        self.exclusions = Exclusions(problem.workloads)
        self.left_out = Memo[Exclusion, frozenset[int]](lambda e: picks(e.among) & picks(e.but))
        live = {node.name: n for n, node in enumerate(problem.nodes) if node.state.is_live}
        self.placed: list[dict[int, int]] = [
            {live[name]: count for name, count in w.running.items() if count and name in live}
            for w in problem.workloads
        ]
        self.watching: list[list[DomainCounts]] = [[] for _ in problem.workloads]
        self._tallies: dict[tuple[frozenset[int], Division], DomainCounts] = {}
        leaving = frozenset(i for i, w in enumerate(problem.workloads) if w.terminating)
        self._staying: Memo[frozenset[int], frozenset[int]] = Memo(
            lambda picked: picked if picked.isdisjoint(leaving) else picked - leaving
        )

    def picked(self, selector: Predicate, topology: TopologyKey) -> DomainCounts:
        """What a Near or Apart rule counts."""
        return self.tally(self.picks(selector), self.node_facts.domains[topology,])

    def avoided(self, rule: Apart) -> tuple[DomainCounts, DomainCounts | None]:
        """What an Apart rule counts: the first, less any second."""
        exclusion = self.exclusions.of(rule)
        if exclusion is None:
            return self.picked(rule.selector, rule.topology), None
        whole = self.picked(exclusion.among, rule.topology)
        return whole, self.tally(self.left_out[exclusion], whole.domains)

    def spread(self, workload: int, rule: Spread) -> DomainCounts:
        """What one workload's Spread rule counts."""
        members = self._staying[self.picks(rule.selector)]
        return self.tally(members, self.node_facts.counted(self.workloads[workload], rule))

    def tally(self, members: frozenset[int], domains: Division) -> DomainCounts:
        tally = self._tallies.get((members, domains))
        if tally is None:
            counts: dict[int, int] = {}
            tally = self._tallies[members, domains] = DomainCounts(members, domains, counts)
            domain_of = domains.of
            for member in members:
                self.watching[member].append(tally)
                for node, count in self.placed[member].items():
                    domain = domain_of[node]
                    if domain is not None:
                        counts[domain] = counts.get(domain, 0) + count
        return tally
