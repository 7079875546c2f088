"""Hard Apart rules that pick all of a set but a few, as those whom they pick must heed them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from roost.engine.verify.counts import Counts
from roost.model import Apart, Predicate, TopologyKey
from roost.model.exclusions import Exclusion


class RuleFamily(NamedTuple):
    among: Predicate
    topology: TopologyKey
    repeat: int
    """A carrier is counted once in a family, so its further rules on the set go in others."""


class Avoiders:
    """A domain is closed if it has more carriers than those whose rule leaves the newcomer out."""

    def __init__(self, replicas: Counts) -> None:
        self._replicas = replicas
        carriers: dict[RuleFamily, dict[Predicate, set[int]]] = defaultdict(
            lambda: defaultdict(set)
        )
        for index, workload in enumerate(replicas.workloads):
            repeats = Counter[Hashable]()
            for rule in workload.rules:
                found = replicas.exclusions.of(rule)
                if found and isinstance(rule, Apart) and rule.weight is None:
                    key = found.among, rule.topology
                    carriers[RuleFamily(*key, repeats[key])][found.but].add(index)
                    repeats[key] += 1
        self._all: dict[RuleFamily, frozenset[int]] = {}
        self._lenient: dict[int, dict[RuleFamily, list[frozenset[int]]]] = defaultdict(dict)
        """For each workload of a family's set, the carriers whose rule leaves it out."""
        for family, by_exception in carriers.items():
            self._all[family] = frozenset().union(*by_exception.values())
            for index in replicas.picks(family.among):
                self._lenient[index][family] = []
            for but, indexes in by_exception.items():
                lenient = frozenset(indexes)
                for index in replicas.left_out[Exclusion(family.among, but)]:
                    self._lenient[index][family].append(lenient)

    def checks(self, workload: int) -> list[Callable[[int], str | None]]:
        return [self._check(*each) for each in self._lenient.get(workload, {}).items()]

    def standing(self, workload: int) -> list[Hashable]:
        return [(family, *lenient) for family, lenient in self._lenient.get(workload, {}).items()]

    def _check(
        self, family: RuleFamily, lenient: list[frozenset[int]]
    ) -> Callable[[int], str | None]:
        domains = self._replicas.node_facts.domains[family.topology,]
        carriers = self._replicas.tally(self._all[family], domains).counts
        spared = [self._replicas.tally(each, domains).counts for each in lenient]

        def check(node: int) -> str | None:
            domain = domains.of[node]
            if domain in carriers and carriers[domain] > sum([s.get(domain, 0) for s in spared]):
                return "it would break the hard Apart rule of a replica already there"
            return None

        return check
