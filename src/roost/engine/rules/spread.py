"""Spread: which nodes and replicas count, and what that admits or costs."""

from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache

import numpy as np

from roost.engine.arrays import Bools, Indexes, Ints, Numbers, sum_by
from roost.engine.program import Sum, combined, total
from roost.engine.rules.check import (
    Check,
    Outlook,
    SharedCheck,
    Tracker,
    Wording,
    checks,
    domain_name,
)
from roost.engine.rules.encoding import Encoding
from roost.engine.rules.penalties import Penalties, Penalty
from roost.engine.rules.skew import (
    MOST_FLOORS,
    Evening,
    Levelling,
    SkewLimit,
    floors,
    moves_to_even,
    over_and_under,
)
from roost.engine.state.compiled import State
from roost.engine.state.nodes import Domains
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Counted, Spread, WorkloadInfo
from roost.model.node import HARD_EFFECTS
from roost.model.wording import count_of


class _Scope:
    """The nodes and the domains that a spread counts."""

    def __init__(self, state: State, workload: WorkloadInfo, rule: Spread) -> None:
        table = state.table
        self.domains = domains = table.domains(*rule.within, rule.topology)
        self.nodes: Bools = table.mask(rule.among) & domains.within
        if rule.counted is Counted.TOLERATED:
            tolerated = table.tolerated(workload.tolerations, HARD_EFFECTS)
            self.nodes &= table.live if tolerated is None else table.live & tolerated
        elif rule.counted is Counted.USABLE:
            self.nodes &= self._domains_with(state.open_to(workload))[domains.of]
        self.counted = self._domains_with(self.nodes)
        self.count = int(np.count_nonzero(self.counted))
        stray = state.open_to(workload) & ~self.nodes
        self.settled = (
            self.nodes if (stray & domains.within if rule.weight is None else stray).any() else None
        )
        outer = np.zeros(domains.count + 1, np.intp)
        if rule.within:
            outer[domains.of] = table.domains(*rule.within).of
        self.outer: Indexes = outer
        self.families = [
            (self.counted & (outer == number)).nonzero()[0]
            for number in np.bincount(outer[self.counted]).nonzero()[0]
        ]
        """The counted domains of each outer domain."""

    def _domains_with(self, nodes: Bools) -> Bools:
        return np.bincount(self.domains.of[nodes], minlength=self.domains.count + 1) > 0


class SpreadCheck(SharedCheck[Spread]):
    def __init__(self, state: State, entry: CompiledWorkload, rule: Spread, price: float) -> None:
        super().__init__(state, entry, rule, price)
        self.counts_mover_elsewhere = self.picks_self
        workload = entry.workload
        shape = (rule.topology, rule.within, rule.among, rule.counted, rule.weight is None)
        key = (shape, id(state.open_to(workload)))
        self.scope = state.remember(key, lambda: _Scope(state, workload, rule))
        self.domains = self.scope.domains
        self.divisions, self.identity = (self.domains,), (rule, self.scope)

    def counts(self) -> Ints:
        counts = np.zeros(self.domains.count + 1, np.int64)
        for tally, sign in ((self.group.tally, 1), (self.group.leaving, -1)):
            if tally.total:
                nodes, held = tally.held()
                held = held * self.scope.nodes[nodes]
                counts += sign * sum_by(self.domains.of[nodes], held, len(counts))
        return counts

    def crowding(self) -> Ints:
        return np.where(self.scope.nodes, self.counts()[self.domains.of], -1)

    def growth(self) -> Ints:
        counts = self.counts()
        if self.weight is None and self.scope.count < self.rule.min_domains:
            change = (counts >= self.rule.max_skew).astype(np.int64)
        else:
            change = self._change(counts, 1)
        growth: Ints = change[self.domains.of] * self.scope.nodes
        return growth

    def excess_skew(self) -> int:
        counts = self.counts()
        return max(int(counts.max()) - self._least(counts) - self.rule.max_skew, 0)

    def _change(self, counts: Ints, step: int) -> Ints:
        """How the misses change if each domain's count changes by `step`."""
        change = np.zeros(len(counts), np.int64)
        for family in self.scope.families:
            present = counts[family]
            before = moves_to_even(present, self.rule.max_skew)
            values, firsts, kinds = np.unique(present, return_index=True, return_inverse=True)
            after = np.full(len(values), before, np.int64)
            for kind, first in enumerate(firsts):
                if values[kind] + step >= 0:
                    present[first] += step
                    after[kind] = moves_to_even(present, self.rule.max_skew)
                    present[first] -= step
            change[family] = after[kinds] - before
        return change

    def settled(self) -> Bools | None:
        return self.scope.settled if self.picks_self else None

    def wording(self) -> Wording:
        counts = self.counts()
        least = self._least(counts)

        def why(node: int) -> str:
            if not self.domains.within[node]:
                return f"{self.rule.topology.key} is not set"
            held = count_of(int(counts[self.domains.of[node]]), "replica")
            where = domain_name(self.state, self.rule.topology, node)
            if self.scope.count < self.rule.min_domains:
                found = count_of(self.scope.count, "domain")
                return f"{where} holds {held}, and {found} of {self.rule.min_domains} exist"
            return f"{where} holds {held} while another holds {least}"

        return why

    def outlook(self, sources: Indexes, misses: int) -> Outlook:
        return Outlook(~self.domains.within[sources] if misses else None, None)

    def movers_faults(self) -> Bools:
        return ~self.domains.within

    def _counts_in(self, encoding: Encoding) -> Iterator[tuple[dict[int, Sum], list[int], float]]:
        """For each outer domain: the counts that can change, the others, and the highest."""
        members, fixed = encoding.among(self.group.members), self.counts()
        new = encoding.by_domain(members, self.domains, self.scope.nodes)
        for family in self.scope.families:
            counts = {d: total([new[d]], fixed.item(d)) for d in family.tolist() if d in new}
            others = [fixed.item(d) for d in family.tolist() if d not in counts]
            yield counts, others, max([*(each.most for each in counts.values()), *others])

    def _penalty(self, floor: int, price: float | None, nodes: Bools) -> Penalty:
        members, misses = self.group.members, _outside(floor, floor + self.rule.max_skew)

        def count(_: Domains) -> Ints:
            return self.counts()

        return Penalty(self.domains, members, members, count, count, misses, price, counted=nodes)

    def _least(self, counts: Ints) -> int:
        if self.scope.count < max(self.rule.min_domains, 1):
            return 0
        return int(counts[self.scope.counted].min())


class HardSpreadCheck(SpreadCheck):
    def faults(self) -> Bools:
        counts = self.counts()
        closed = counts > self._least(counts) + self.rule.max_skew - self.picks_self
        closed[-1] = True
        return closed[self.domains.of]

    def tracker(self, pending: int) -> Tracker | None:
        if not self.picks_self or pending == 1:
            return None
        anchored = self.scope.count < max(self.rule.min_domains, 1)
        return SkewLimit(
            self.domains, self.counts(), self.scope.counted, self.rule.max_skew, anchored=anchored
        )

    def limit(self, room: Ints) -> None:
        room[~self.domains.within] = 0

    def most(self, room: Ints) -> int:
        if list(self.group.members) != [self.entry] or self.scope.settled is not None:
            return super().most(room)
        counts = self.counts()
        by_domain = sum_by(self.domains.of, room, len(counts))
        ceiling = self._least(counts + by_domain) + self.rule.max_skew
        return int(np.minimum(by_domain, np.maximum(ceiling - counts, 0)).sum())

    def relief(self, nodes: Indexes) -> Ints:
        counts = self.counts()
        least, skew = self._least(counts), self.rule.max_skew
        here = counts[self.domains.of[nodes]]
        counted = self.scope.nodes[nodes] & self.picks_self
        over = (counted & (here > least + skew)) | ~self.domains.within[nodes]
        widens = counted & (here == least) & (counts.max() >= least + skew)
        if len(self.group.members) > 1:  # Others' replicas stay, so take from the top at once.
            widens = counted & (here < here[counted].max(initial=0))
        # A plan may leave other rules broken as it found them, but must not widen a skew.
        relief: Ints = over - widens * np.int64(2**12)
        return relief

    def misses(self) -> int:
        nodes, held = self.entry.placed.held()
        strays = int(held[~self.domains.within[nodes]].sum())
        counts = self.counts()[self.scope.counted]
        if self.scope.count < self.rule.min_domains:
            return strays + int(np.maximum(counts - self.rule.max_skew, 0).sum())
        return strays + moves_to_even(counts, self.rule.max_skew)

    def lasting_faults(self) -> Bools:
        return ~self.scope.nodes

    def penalise(self, penalties: Penalties) -> None:
        if not self.picks_self:
            super().penalise(penalties)
        elif penalties.is_new(self.identity):
            floor = self._least(self.counts())
            penalties.found.append(self._penalty(floor, None, self.scope.nodes))

    def breaches(self) -> set[int]:
        return set(range(self.excess_skew()))

    def has_an_order_for_each_end(self) -> bool:
        return self.picks_self and len(self.group.members) == 1

    def holds_after_each_order(self) -> bool:
        return self.has_an_order_for_each_end() and not self.entry.workload.running

    def count_read(self, node: int) -> Hashable:
        return self.group, self.domains, self.domains.of.item(node)

    def encode(self, encoding: Encoding) -> None:
        program, skew = encoding.program, self.rule.max_skew
        own = encoding.by_domain([self.entry], self.domains)
        is_anchored = self.scope.count < max(self.rule.min_domains, 1)
        for counts, others, highest in self._counts_in(encoding):
            # Of the domains that can't change, only the lowest binds.
            most = 0 if is_anchored else min(others, default=highest)
            least = program.variable(most, whole=False)
            for domain, count in counts.items():
                program.at_most(combined((1, least), (-1, count)), 0)
                # A domain that is over already may stay so, if it gets none of these.
                used, slack = program.any_of(own[domain]), max(count.most - skew, 0)
                program.at_most(combined((1, count), (-1, least), (slack, used)), skew + slack)


class SoftSpreadCheck(SpreadCheck):
    def faults(self) -> Numbers:
        if not self.picks_self or not self.scope.count:
            return ~self.domains.within
        return self.growth() + ~self.domains.within

    def relief(self, nodes: Indexes) -> Numbers:
        strays = ~self.domains.within[nodes]
        if not self.picks_self:
            return strays
        saved = -self._change(self.counts(), -1)[self.domains.of[nodes]]
        relief: Ints = saved * self.scope.nodes[nodes] + strays
        return relief

    def tracker(self, pending: int) -> Tracker | None:
        if not self.picks_self or not self.scope.count:
            return None
        if self.rule.within:
            return Levelling(self.domains, self.counts().tolist())
        counts, counted = self.counts(), self.scope.counted
        return Evening(self.domains, counts, counted, self.rule.max_skew, self.price, pending)

    def misses(self) -> int:
        nodes, held = self.entry.placed.held()
        counts = self.counts()
        moves = sum(moves_to_even(counts[each], self.rule.max_skew) for each in self.scope.families)
        return moves + int(held[~self.domains.within[nodes]].sum())

    def lasting_faults(self) -> Bools:
        return ~self.domains.within

    def penalise(self, penalties: Penalties) -> None:
        counts, skew, of = self.counts(), self.rule.max_skew, self.domains.of
        for family in self.scope.families:
            present = counts[family]
            choices = floors(int(present.sum()), len(family), skew)[-MOST_FLOORS:]
            floor = min((max(over_and_under(present, each, skew)), each) for each in choices)[1]
            nodes = self.scope.nodes & (self.scope.outer[of] == self.scope.outer[family[0]])
            penalties.found.append(self._penalty(floor, self.price, nodes))

    def encode(self, encoding: Encoding) -> None:
        program, own = encoding.program, encoding.by_domain([self.entry], self.domains)
        encoding.cost.add(own[self.domains.count], self.price)
        for counts, others, highest in self._counts_in(encoding):
            floor, moves = program.variable(highest), program.variable(float("inf"), whole=False)
            above, below = Sum(), Sum()
            for count in (*counts.values(), *map(Sum, others)):
                over, under = (program.variable(highest, whole=False) for _ in range(2))
                program.at_most(combined((1, count), (-1, floor), (-1, over)), self.rule.max_skew)
                program.at_most(combined((1, floor), (-1, count), (-1, under)), 0)
                above.add(over)
                below.add(under)
            program.at_most(combined((1, above), (-1, moves)), 0)
            program.at_most(combined((1, below), (-1, moves)), 0)
            encoding.cost.add(moves, self.price)


@checks(Spread)
def _spread(state: State, entry: CompiledWorkload, rule: Spread, price: float) -> Check:
    return (HardSpreadCheck if rule.weight is None else SoftSpreadCheck)(state, entry, rule, price)


@lru_cache(maxsize=1024)
def _outside(floor: int, ceiling: int) -> Callable[[int, int], int]:
    return lambda _, count: max(floor - count, count - ceiling, 0)
