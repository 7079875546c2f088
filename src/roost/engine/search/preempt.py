"""Finds whose eviction lets a replica in: those of the lowest priority, and then the fewest."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from heapq import heapify, heappop, heappush
from itertools import accumulate, chain, combinations_with_replacement, islice
from typing import Generic

from msgspec import Struct

from roost.engine.arrays import Bools
from roost.engine.rules import admitted, changing_checks, order_dependent_checks
from roost.engine.state.capacity import amount_in
from roost.engine.state.compiled import State
from roost.engine.state.workloads import CompiledWorkload
from roost.engine.verify.occupancy import Key
from roost.model import Budget, WorkloadInfo, keys

_MOST_SETS = 20_000


class Budgets:
    def __init__(self, budgets: Iterable[Budget]) -> None:
        self.left = {budget: budget.allowed for budget in budgets}
        self._by_namespace: dict[object, list[Budget]] = {}
        for budget in self.left:
            self._by_namespace.setdefault(budget.namespace, []).append(budget)

    def covering(self, workload: WorkloadInfo) -> list[Budget]:
        nearby = self._by_namespace.get(workload.attributes.get(keys.NAMESPACE), ())
        return [budget for budget in nearby if budget.covers(workload)]

    def spend(self, workload: WorkloadInfo) -> None:
        for budget in self.covering(workload):
            self.left[budget] -= 1


class _Candidate(Struct, Generic[Key], frozen=True):
    """Alike replicas on one node that may be evicted, each at the cost of one from `budget`."""

    key: Key
    count: int
    budget: Budget | None


class Preemption(Generic[Key]):
    """For one workload's replicas in turn. The caller books each answer that it acts on.

    `evictable` counts the replicas on a node that may go, as far as the caller knows. `toll` is
    how many are lost in all with some victims, since a gang goes whole.
    """

    def __init__(
        self,
        state: State,
        entry_of: Callable[[Key], CompiledWorkload],
        key: Key,
        evictable: Callable[[str], Mapping[Key, int]],
        budgets: Budgets,
        toll: Callable[[Counter[Key]], int] = Counter.total,
    ) -> None:
        self._state, self._evictable, self._budgets = state, evictable, budgets
        self._entry_of, self._entry, self._toll = entry_of, entry_of(key), toll
        self._sizes: dict[Key, list[int]] = {}
        nodes = self._state.open_to(self._entry.workload).nonzero()[0].tolist()
        self._bounds = [bound for node in nodes if (bound := self._bound(node))]
        heapify(self._bounds)

    def find(self, deadline: float) -> tuple[str, Counter[Key]] | None:
        """Past the deadline, the best so far will do."""
        checks = changing_checks(self._state, self._entry)
        rules = (check for check in checks if not check.amount)
        lack_only_room = admitted(rules, self._state.table.live)
        best: tuple[tuple[int, int], int, Counter[Key]] | None = None
        judged = []
        while self._bounds:
            if best and (best[0] <= self._bounds[0][:2] or time.monotonic() > deadline):
                break
            node = heappop(self._bounds)[2]
            if victims := self._lowest(node, lack_only_room):
                harm = max(map(self._priority, victims)), self._toll(victims)
                judged.append((*harm, node))
                if best is None or harm < best[0]:
                    best = harm, node, victims
        for bound in judged:
            heappush(
                self._bounds, (-(2**63), 1, bound[2]) if best and bound[2] == best[1] else bound
            )
        return best and (self._state.table.names[best[1]], best[2])

    def _priority(self, key: Key) -> int:
        return self._entry_of(key).workload.priority

    def _lower(self, node: int) -> list[_Candidate[Key]]:
        found = []
        for key, count in self._evictable(self._state.table.names[node]).items():
            if self._priority(key) < self._entry.workload.priority:
                budgets = self._budgets.covering(self._entry_of(key).workload)
                # Nothing is evicted that has two budgets.
                if len(budgets) < 2 and all(self._budgets.left[each] > 0 for each in budgets):
                    found.append(_Candidate(key, count, next(iter(budgets), None)))
        return found

    def _size(self, key: Key) -> list[int]:
        """What a replica books of each resource that the newcomer asks for."""
        if key not in self._sizes:
            has = self._entry_of(key).workload.requests
            self._sizes[key] = [amount_in(has, r.resource) for r in self._entry.workload.requests]
        return self._sizes[key]

    def _shortages(self, node: int) -> list[int]:
        return [self._state.capacity.shortfall(r, node) for r in self._entry.workload.requests]

    def _levels(self, node: int) -> Iterator[tuple[int, int, list[_Candidate[Key]]]]:
        """Each priority up to which victims free enough: a bound on their number, and they."""
        lower = sorted(self._lower(node), key=lambda candidate: self._priority(candidate.key))
        shortages = self._shortages(node) if lower else []
        for level in dict.fromkeys(self._priority(each.key) for each in lower):
            candidates = [each for each in lower if self._priority(each.key) <= level]
            needs = [self._needed(candidates, i, n) for i, n in enumerate(shortages) if n > 0]
            if all(needs):
                yield level, max(needs, default=1), candidates

    def _needed(self, candidates: Sequence[_Candidate[Key]], resource: int, short: int) -> int:
        """Or 0 if all of them are too few."""
        sizes = chain(*([self._size(each.key)[resource]] * each.count for each in candidates))
        sums = enumerate(accumulate(sorted(sizes, reverse=True)), 1)
        return next((count for count, freed in sums if freed >= short), 0)

    def _bound(self, node: int) -> tuple[int, int, int] | None:
        return next(((level, least, node) for level, least, _ in self._levels(node)), None)

    def _lowest(self, node: int, lack_only_room: Bools) -> Counter[Key] | None:
        found = (self._fewest(node, lack_only_room, *each[1:]) for each in self._levels(node))
        return next(filter(None, found), None)

    def _fewest(
        self, node: int, lack_only_room: Bools, least: int, candidates: list[_Candidate[Key]]
    ) -> Counter[Key] | None:
        everyone = Counter({candidate.key: candidate.count for candidate in candidates})
        if not self._lets_in(node, everyone):
            everyone -= self._peers_to_keep(candidates)
            if not self._lets_in(node, everyone):
                return None
        forced = Counter[Key]()
        for key in () if lack_only_room[node] else everyone:
            if not self._lets_in(node, everyone - Counter([key])):
                forced[key] = everyone[key]
        others = [key for key in everyone if key not in forced]
        sizes = range(max(least - forced.total(), 0), (everyone - forced).total() + 1)
        for extra in islice(_sets_of(others, sizes), _MOST_SETS):
            victims = forced + Counter(extra)
            if victims <= everyone and self._will_do(node, victims, candidates):
                return victims
        return self._pared_down(node, everyone, candidates)

    def _peers_to_keep(self, candidates: Sequence[_Candidate[Key]]) -> Counter[Key]:
        """One replica for each hard Near rule of the newcomer."""
        checks, entry_of = order_dependent_checks(self._state, self._entry), self._entry_of
        groups = (check.group for check in checks if check.needs_peers and check.group)
        peers = (
            [t.key for t in candidates if entry_of(t.key) in group.members] for group in groups
        )
        return Counter({each[-1]: 1 for each in peers if each})

    def _pared_down(
        self, node: int, victims: Counter[Key], candidates: Sequence[_Candidate[Key]]
    ) -> Counter[Key] | None:
        """Spares each that can be spared: those under a budget first, then the smallest."""
        for candidate in sorted(candidates, key=lambda t: (t.budget is None, self._size(t.key))):
            while candidate.key in victims and self._lets_in(
                node, victims - Counter([candidate.key])
            ):
                victims -= Counter([candidate.key])
        return victims if self._will_do(node, victims, candidates) else None

    def _will_do(
        self, node: int, victims: Counter[Key], candidates: Sequence[_Candidate[Key]]
    ) -> bool:
        for index, short in enumerate(self._shortages(node)):
            if sum(self._size(key)[index] * count for key, count in victims.items()) < short:
                return False
        spent = Counter[Budget]()
        for candidate in candidates:
            if candidate.budget is not None:
                spent[candidate.budget] += victims[candidate.key]
        is_allowed = all(count <= self._budgets.left[budget] for budget, count in spent.items())
        return is_allowed and self._lets_in(node, victims)

    def _lets_in(self, node: int, victims: Mapping[Key, int]) -> bool:
        state = self._state
        with state.trial():
            state.add_all({self._entry_of(key): {node: n} for key, n in victims.items()}, -1)
            return bool(admitted(changing_checks(state, self._entry), state.table.live)[node])


def _sets_of(keys: Sequence[Key], sizes: range) -> Iterator[tuple[Key, ...]]:
    """The smallest first, and of one size those whose last key comes earliest."""
    for size in sizes:
        if not size:
            yield ()
        for index, last in enumerate(keys) if size else ():
            for rest in combinations_with_replacement(keys[: index + 1], size - 1):
                yield *rest, last
