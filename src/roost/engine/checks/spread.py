"""Spread: which nodes and replicas count, and what that admits or costs."""

import numpy as np

from roost.engine.arrays import Bools, Indexes, Ints, Numbers, sum_by
from roost.engine.checks.base import Check, Tracker, Wording, domain_name
from roost.engine.checks.evenness import Evening, Levelling, SkewLimit, moves_to_even
from roost.engine.compile.entries import Entry
from roost.engine.compile.state import State
from roost.model import Counted, Spread, Workload
from roost.model.node import HARD_EFFECTS
from roost.model.wording import count_of


class _Scope:
    """The nodes and the domains that a spread counts."""

    def __init__(self, state: State, workload: Workload, rule: Spread) -> None:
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


class SpreadCheck(Check):
    def __init__(self, state: State, entry: Entry, rule: Spread, price: float) -> None:
        super().__init__(state, entry)
        self.rule, self.origin, self.weight, self.price = rule, rule.origin, rule.weight, price
        self.group = state.selectors.group(rule.selector)
        self.picks_self = entry in self.group.members
        workload = entry.workload
        shape = (rule.topology, rule.within, rule.among, rule.counted, rule.weight is None)
        key = (shape, id(state.open_to(workload)))
        self.scope = state.remember(key, lambda: _Scope(state, workload, rule))
        self.domains = self.scope.domains

    def counts(self) -> Ints:
        counts = np.zeros(self.domains.count + 1, np.int64)
        for tally, sign in ((self.group.tally, 1), (self.group.leaving, -1)):
            if tally.total:
                nodes, held = tally.held()
                held = held * self.scope.nodes[nodes]
                counts += sign * sum_by(self.domains.of[nodes], held, len(counts))
        return counts

    def crowding(self) -> Ints:
        """For each node, the picked replicas in its domain, or -1 if it is not counted."""
        return np.where(self.scope.nodes, self.counts()[self.domains.of], -1)

    def growth(self) -> Ints:
        """The misses that one more picked replica, of any workload, adds on each node."""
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
