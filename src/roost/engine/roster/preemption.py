"""Finds the fewest replicas of lower priority whose loss lets another in on their node."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from heapq import heapify, heappop, heappush
from itertools import accumulate, chain, combinations_with_replacement, islice
from typing import Generic

from msgspec import Struct

from roost.engine.arrays import Bools
from roost.engine.checks import admitted, changing_checks
from roost.engine.checks.near import NearCheck
from roost.engine.checks.room import RequestCheck
from roost.engine.roster.cohorts import Cohorts
from roost.engine.verify.arrivals import Key

_MOST_SETS = 20_000


class Tenant(Struct, Generic[Key], frozen=True):
    """Alike replicas on one node that may be evicted, each at the cost of one from `budget`."""

    key: Key
    count: int
    budget: Hashable | None = None


class Preemption(Generic[Key]):
    """For one workload's replicas in turn. The caller books each answer that it acts on."""

    def __init__(
        self,
        cohorts: Cohorts[Key],
        key: Key,
        tenants: Callable[[str], Sequence[Tenant[Key]]],
        allowances: Mapping[Hashable, int],
    ) -> None:
        self._cohorts, self._tenants, self._allowances = cohorts, tenants, allowances
        self._state, self._entry = cohorts.compiled(), cohorts.entries[key]
        self._sizes: dict[Key, list[int]] = {}
        nodes = self._state.open_to(self._entry.workload).nonzero()[0].tolist()
        self._hopes = [hope for node in nodes if (hope := self._hope(node))]
        heapify(self._hopes)

    def find(self, deadline: float) -> tuple[str, Counter[Key]] | None:
        """The fewest victims, and of those the lowest in priority. Past the deadline, any."""
        self._cohorts.compiled()
        checks = changing_checks(self._state, self._entry)
        rules = (check for check in checks if not isinstance(check, RequestCheck))
        lack_only_room = admitted(rules, self._state.table.live)
        best: tuple[tuple[int, int], int, Counter[Key]] | None = None
        judged = []
        while self._hopes:
            if best and (best[0] <= self._hopes[0][:2] or time.monotonic() > deadline):
                break
            node = heappop(self._hopes)[2]
            if victims := self._fewest(node, lack_only_room):
                harm = victims.total(), max(map(self._priority, victims))
                judged.append((*harm, node))
                if best is None or harm < best[0]:
                    best = harm, node, victims
        for hope in judged:
            heappush(self._hopes, (1, -(2**63), hope[2]) if best and hope[2] == best[1] else hope)
        return best and (self._state.table.names[best[1]], best[2])

    def _priority(self, key: Key) -> int:
        return self._cohorts.entries[key].workload.priority

    def _lower(self, node: int) -> list[Tenant[Key]]:
        own, tenants = self._entry.workload.priority, self._tenants(self._state.table.names[node])
        spent = (t for t in tenants if t.budget is None or self._allowances[t.budget] > 0)
        return [tenant for tenant in spent if self._priority(tenant.key) < own]

    def _size(self, key: Key) -> list[int]:
        """What a replica books of each resource that the newcomer asks for."""
        if key not in self._sizes:
            has = {r.resource: r.amount for r in self._cohorts.entries[key].workload.requests}
            self._sizes[key] = [has.get(r.resource, 0) for r in self._entry.workload.requests]
        return self._sizes[key]

    def _shortages(self, node: int) -> list[int]:
        free = self._state.capacity.free
        return [r.amount - free(r.resource).item(node) for r in self._entry.workload.requests]

    def _hope(self, node: int) -> tuple[int, int, int] | None:
        """Bounds on the number of victims and on their highest priority."""
        tenants, least = self._lower(node), 1
        for index, short in enumerate(self._shortages(node)):
            if short > 0:
                sizes = chain(*([self._size(t.key)[index]] * t.count for t in tenants))
                sums = enumerate(accumulate(sorted(sizes, reverse=True)), 1)
                if not (needed := next((n for n, freed in sums if freed >= short), 0)):
                    return None
                least = max(least, needed)
        return (least, min(self._priority(t.key) for t in tenants), node) if tenants else None

    def _fewest(self, node: int, lack_only_room: Bools) -> Counter[Key] | None:
        if (hope := self._hope(node)) is None:
            return None
        tenants = sorted(self._lower(node), key=lambda tenant: self._priority(tenant.key))
        everyone = Counter({tenant.key: tenant.count for tenant in tenants})
        if not self._lets_in(node, everyone):
            everyone -= self._peers_to_keep(tenants)
            if not self._lets_in(node, everyone):
                return None
        forced = Counter[Key]()
        for key in () if lack_only_room[node] else everyone:
            if not self._lets_in(node, everyone - Counter([key])):
                forced[key] = everyone[key]
        others = [key for key in everyone if key not in forced]
        sizes = range(max(hope[0] - forced.total(), 0), (everyone - forced).total() + 1)
        for extra in islice(_sets_of(others, sizes), _MOST_SETS):
            victims = forced + Counter(extra)
            if victims <= everyone and self._will_do(node, victims, tenants):
                return victims
        return self._pared_down(node, everyone, tenants)

    def _peers_to_keep(self, tenants: Sequence[Tenant[Key]]) -> Counter[Key]:
        """One replica for each hard Near rule of the newcomer."""
        checks, entries = changing_checks(self._state, self._entry), self._cohorts.entries
        groups = (c.group for c in checks if isinstance(c, NearCheck) and c.weight is None)
        peers = ([t.key for t in tenants if entries[t.key] in group.members] for group in groups)
        return Counter({each[-1]: 1 for each in peers if each})

    def _pared_down(
        self, node: int, victims: Counter[Key], tenants: Sequence[Tenant[Key]]
    ) -> Counter[Key] | None:
        """Spares each that can be spared: those under a budget first, then the smallest."""
        for tenant in sorted(tenants, key=lambda t: (t.budget is None, self._size(t.key))):
            while tenant.key in victims and self._lets_in(node, victims - Counter([tenant.key])):
                victims -= Counter([tenant.key])
        return victims if self._will_do(node, victims, tenants) else None

    def _will_do(self, node: int, victims: Counter[Key], tenants: Sequence[Tenant[Key]]) -> bool:
        for index, short in enumerate(self._shortages(node)):
            if sum(self._size(key)[index] * count for key, count in victims.items()) < short:
                return False
        spent = Counter[Hashable]()
        for tenant in (each for each in tenants if each.budget is not None):
            spent[tenant.budget] += victims[tenant.key]
        is_allowed = all(count <= self._allowances[budget] for budget, count in spent.items())
        return is_allowed and self._lets_in(node, victims)

    def _lets_in(self, node: int, victims: Mapping[Key, int]) -> bool:
        def book(sign: int) -> None:
            for key, count in victims.items():
                self._state.book([self._cohorts.entries[key]], [{node: sign * count}])

        book(-1)
        try:
            checks = changing_checks(self._state, self._entry)
            return bool(admitted(checks, self._state.table.live)[node])
        finally:
            book(1)


def _sets_of(keys: Sequence[Key], sizes: range) -> Iterator[tuple[Key, ...]]:
    """The smallest first, and of one size those whose last key comes earliest."""
    for size in sizes:
        if not size:
            yield ()
        for index, last in enumerate(keys) if size else ():
            for rest in combinations_with_replacement(keys[: index + 1], size - 1):
                yield *rest, last
