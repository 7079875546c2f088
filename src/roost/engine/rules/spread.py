"""Spread: which nodes and replicas count, and what that admits or costs."""

from collections.abc import Callable, Collection, Hashable, Iterator
from functools import lru_cache

import numpy as np

from roost.engine.arrays import Bools, Floats, Indexes, Ints, Numbers, sum_by
from roost.engine.program import Sum, combined, total
from roost.engine.rules.check import (
    CLOSED,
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
from roost.engine.state.compiled import State
from roost.engine.state.nodes import Domains
from roost.engine.state.workloads import CompiledWorkload
from roost.model import Counted, Spread, WorkloadInfo
from roost.model.node import HARD_EFFECTS
from roost.model.wording import count_of

_MOST_FLOORS = 8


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

    def _penalty(self, counts: Ints, floor: int, price: float | None, nodes: Bools) -> Penalty:
        members, misses = self.group.members, _outside(floor, floor + self.rule.max_skew)
        return Penalty(self.domains, members, members, counts, counts, misses, price, counted=nodes)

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
            counts = self.counts()
            penalties.found.append(
                self._penalty(counts, self._least(counts), None, self.scope.nodes)
            )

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
            return Levelling(self.domains, self.counts())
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
            choices = floors(int(present.sum()), len(family), skew)[-_MOST_FLOORS:]
            floor = min((max(over_and_under(present, each, skew)), each) for each in choices)[1]
            nodes = self.scope.nodes & (self.scope.outer[of] == self.scope.outer[family[0]])
            penalties.found.append(self._penalty(counts, floor, self.price, nodes))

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


def floors(total: int, domains: int, max_skew: int) -> range:
    """The values that the lowest count may be held to when all counts are within the skew."""
    return range(max(0, -(-total // domains) - max_skew), total // domains + 1)


def over_and_under(counts: Ints, floor: int, max_skew: int) -> tuple[int, int]:
    over = np.maximum(counts - (floor + max_skew), 0).sum()
    return int(over), int(np.maximum(floor - counts, 0).sum()) if floor else 0


def moves_to_even(counts: Ints, max_skew: int) -> int:
    """The fewest replicas that must change domain to bring the counts within the skew."""
    if len(counts) < 2 or counts.max() - counts.min() <= max_skew:
        return 0
    choices = floors(int(counts.sum()), len(counts), max_skew)
    low, high = choices.start, choices.stop - 1
    while high - low > 1:  # A higher floor leaves fewer over and more under; find where they cross.
        middle = (low + high) // 2
        over, under = over_and_under(counts, middle, max_skew)
        low, high = (middle, high) if over > under else (low, middle)
    return min(max(over_and_under(counts, floor, max_skew)) for floor in {low, high})


class _Threshold(Tracker):
    """A domain is free below some count, and costs `price` from there on."""

    def __init__(self, domains: Domains, counts: Ints, counted: Bools, price: float) -> None:
        self.domains = domains
        self.counts = counts
        self.counted = counted
        self.price = price
        self.free_below = 0

    def costs(self) -> Floats:
        costs = np.where(self.counts < self.free_below, 0.0, self.price)
        costs[-1] = self.price
        return costs

    def cost(self, domain: int) -> float:
        free = self.counts.item(domain) < self.free_below and domain != self.domains.count
        return 0.0 if free else self.price

    def levels(self, domains: Collection[int]) -> list[int] | None:
        counted = self.counted.nonzero()[0]
        return self.counts[counted].tolist() if counted.tolist() == list(domains) else None


class SkewLimit(_Threshold):
    """A hard spread. With `anchored`, the least count is held at zero."""

    def __init__(
        self, domains: Domains, counts: Ints, counted: Bools, max_skew: int, *, anchored: bool
    ) -> None:
        super().__init__(domains, counts, counted, CLOSED)
        self._max_skew = max_skew
        self.free_below = max_skew
        self._at_least = -1
        if not anchored:
            self._find_least()
        self.fills_emptiest = max_skew == 1

    def levels(self, domains: Collection[int]) -> list[int] | None:
        return super().levels(domains) if self._at_least > 0 else None

    def _find_least(self) -> None:
        counts = self.counts[self.counted]
        least = counts.item(counts.argmin())
        self._at_least = int(np.count_nonzero(counts == least))
        self.free_below = least + self._max_skew

    def add(self, domain: int) -> bool:
        count = self.counts.item(domain)
        self.counts[domain] = count + 1
        if count == self.free_below - self._max_skew and self.counted[domain]:
            self._at_least -= 1
            if self._at_least == 0:
                self._find_least()
                return True
        return False


class Evening(_Threshold):
    """A soft spread. A domain is free while the replicas still to come can even things out."""

    def __init__(
        self,
        domains: Domains,
        counts: Ints,
        counted: Bools,
        max_skew: int,
        price: float,
        pending: int,
    ) -> None:
        super().__init__(domains, counts, counted, price)
        self._max_skew = max_skew
        present = counts[counted]
        self._least = int(present.min())
        choices = list(floors(int(present.sum()) + pending, len(present), max_skew)[-_MOST_FLOORS:])
        # For each floor: replicas above its ceiling, and gaps that those to come won't fill.
        self._accounts = []
        for floor in choices:
            over, under = over_and_under(present, floor, max_skew)
            self._accounts.append([floor, over, under - pending])
        self.free_below = self._threshold()

    def _threshold(self) -> int:
        moves = min(max(over, short) for _, over, short in self._accounts)
        return max(
            floor if short == moves else floor + self._max_skew
            for floor, over, short in self._accounts
            if max(over, short) == moves
        )

    def add(self, domain: int) -> bool:
        count = self.counts.item(domain)
        self.counts[domain] = count + 1
        changed = False
        for account in self._accounts:
            if count >= account[0]:
                account[1] += count >= account[0] + self._max_skew
                account[2] += 1
                changed = True
        if not changed:
            return False
        before, self.free_below = self.free_below, self._threshold()
        return before != self.free_below

    def independent(self, domains: Indexes) -> bool:
        return bool(self.counts[domains].max() <= self._least)


class Levelling(Tracker):
    """A nested spread: of nodes that cost the same, those in the emptiest domain come first."""

    breaks_ties = fills_emptiest = True

    def __init__(self, domains: Domains, counts: Ints) -> None:
        self.domains = domains
        self._counts = counts.astype(np.float64)
        self._counts[-1] = 2.0**40

    def costs(self) -> Floats:
        return self._counts

    def cost(self, domain: int) -> float:
        count: float = self._counts.item(domain)
        return count

    def levels(self, domains: Collection[int]) -> list[int]:
        return [int(self._counts.item(domain)) for domain in domains]

    def add(self, domain: int) -> bool:
        self._counts[domain] += 1
        return False
